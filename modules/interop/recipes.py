"""A module's construction as JSON, for Keras files. It names code, and holds none.

Numbers, strings, None and lists stand as they are. Anything else is a dict whose first key says
what it is: `{"tuple": [1, 2]}`. That is a stored format.
"""

import functools
import re
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from .._core import holdings, pickling
from .._core.function_getters import FunctionGetter
from .._core.hints import Argument
from .._getters import selection
from .._getters.routing import PrefixRoutes
from ..base import AbstractModule
from ..custom_getters import WeightGetter
from ..transforms import remat
from . import known_names

Json: TypeAlias = bool | int | float | str | list[Any] | dict[str, Any] | None

_SCALARS = (bool, int, float, str)
_SPECS = {tf.TensorSpec: "spec", tf.SparseTensorSpec: "sparse spec"}
_KERAS_OBJECTS = (
    *(keras.Layer, keras.initializers.Initializer),
    *(keras.regularizers.Regularizer, keras.constraints.Constraint),
)

# How to make a value of each kind from its parts.
_MAKERS: dict[str, Callable[..., Argument]] = {
    "tuple": lambda *items: items,
    "set": lambda *items: set(items),
    "dict": lambda *pairs: dict(pairs),
    "prefix routes": lambda *pairs: PrefixRoutes(pairs),
    "slice": slice,
    "range": range,
    "ellipsis": lambda: ...,
    "pattern": re.compile,
    "dtype": tf.as_dtype,
    "shape": tf.TensorShape,
    "array": lambda values, dtype, shape: np.array(values, dtype).reshape(shape),
    "tensor": tf.constant,
    "spec": tf.TensorSpec,
    "sparse spec": tf.SparseTensorSpec,
    "partial": lambda function, args, kwargs: functools.partial(function, *args, **kwargs),
    "remat": remat.remat,
    "name": known_names.find,
    "configured": lambda cls, config: cls.from_config(config),
    "getter": lambda cls, fields: _users_getter(cls, fields),
    "keras": keras.saving.deserialize_keras_object,
}


def refusal(owner: str, reason: str, cure: str) -> NotImplementedError:
    """The error for a module that has no recipe."""
    return NotImplementedError(
        f"{owner} cannot be stored in a Keras file, or cloned: {reason}. {cure} "
        "model.save_weights and model.export work with any module."
    )


def write(value: Argument, owner: str) -> dict[str, Json]:
    """The recipe for `value`, which belongs to the module called `owner`."""
    recipe = _Writer(owner).write(value)
    # Keras shows the config in its error for a layer that it does not know, and so the cure.
    return {"needs": "import sestet.keras", "version": pickling.VERSION, "recipe": recipe}


def read(stored: Mapping[str, Any], made: dict[Hashable, Any]) -> Argument:
    """A new value from its recipe. It shares what the original did with the values in `made`."""
    pickling.check_version(stored["version"])
    return _read(stored["recipe"], made, stored["version"])


def _read(recipe: Json, made: dict[Hashable, Any], version: int) -> Argument:
    if isinstance(recipe, list):
        return [_read(item, made, version) for item in recipe]
    if not isinstance(recipe, dict):
        return recipe
    (kind,) = recipe.keys() - {"id"}
    key = __name__, recipe.get("id")
    if key in made:
        return made[key]
    parts = recipe[kind] if kind == "keras" else _read(recipe[kind], made, version)
    if version == 1 and kind == "configured":
        pickling.upgrading().upgrade_arguments(parts[1])
    value = _record(version, *parts) if kind == "record" else _MAKERS[kind](*parts)
    if version == 1 and kind == "configured":
        pickling.upgrading().upgrade_constructed(value)
    if version == 1 and kind == "name":
        value = pickling.upgrading().as_it_was(value)
    if "id" in recipe:
        made[key] = value
    return value


def _record(version: int, kind: str, fields: dict[str, Argument]) -> pickling.Picklable:
    record = pickling._unpickle(kind, version)
    if not _is_storable_record(record):
        raise ValueError(f"A Keras file may not use {kind!r}.")
    record.__setstate__(fields)
    return record


def _users_getter(cls: type, fields: dict[str, Argument]) -> WeightGetter:
    if not (isinstance(cls, type) and issubclass(cls, WeightGetter)):
        raise ValueError(f"A Keras file may not use {cls!r} as a getter.")
    getter = object.__new__(cls)
    getter.__setstate__(fields)
    return getter


def _is_users_getter(value: object) -> bool:
    return isinstance(value, WeightGetter) and not value._is_the_librarys


def _is_storable_record(value: object) -> bool:
    """True for a built-in getter, unless loading it would read other files."""
    if _is_users_getter(value):
        return False
    is_ours = isinstance(value, WeightGetter | FunctionGetter | selection.Selector)
    return is_ours and getattr(value, "kind", None) != "restore_initializer"


class _Writer:
    def __init__(self, owner: str) -> None:
        self._owner = owner
        self._shared: dict[int, object] = {}  # The values keep their ids from being used again.

    def write(self, value: Argument) -> Json:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or type(value) in _SCALARS:
            return value
        if type(value) is list:
            return [self.write(item) for item in value]
        if id(value) in self._shared:
            return {"same": [], "id": id(value)}
        owner = self._owner
        kind, parts = self._parts(value)
        recipe: dict[str, Json] = {kind: parts if kind == "keras" else self.write(parts)}
        self._owner = owner
        if kind in ("configured", "keras", "record"):
            self._shared[id(value)], recipe["id"] = value, id(value)
        return recipe

    def _parts(self, value: Argument) -> tuple[str, list[Argument]]:
        kind = type(value)
        if inner := remat.recomputed_by(value):
            return "remat", [inner]
        if name := known_names.name_of(value):
            return "name", [name]
        if kind in (tuple, set, frozenset):
            return "tuple" if kind is tuple else "set", [*value]
        if isinstance(value, Mapping):
            pairs = [[key, item] for key, item in value.items()]
            return "prefix routes" if kind is PrefixRoutes else "dict", pairs
        if kind in (slice, range):
            return kind.__name__, [value.start, value.stop, value.step]
        if value is ...:
            return "ellipsis", []
        if kind is re.Pattern:
            return "pattern", [value.pattern, value.flags]
        if kind is functools.partial:
            return "partial", [value.func, value.args, value.keywords]
        return _parts_of_array(value) or self._parts_of_object(value)

    def _parts_of_object(self, value: Argument) -> tuple[str, list[Argument]]:
        cls = type(value)
        if _is_storable_record(value):
            return "record", [value.kind, value.__getstate__()]
        if _is_users_getter(value) and known_names.name_of(cls):
            return "getter", [cls, value.get_config()]
        is_keras = cls.__module__.startswith("keras.") or known_names.name_of(cls)
        if is_keras and isinstance(value, _KERAS_OBJECTS):
            return "keras", [keras.saving.serialize_keras_object(value)]
        if known_names.name_of(cls) and hasattr(cls, "from_config"):
            if isinstance(value, AbstractModule):
                self._owner = value.scope_name
                self._check_unchanged(value)
            return "configured", [cls, value.get_config()]
        if isinstance(value, tf.Variable):
            raise refusal(self._owner, "it was given a variable", "Make it with add_variable.")
        name = getattr(value, "__qualname__", cls.__qualname__)
        raise refusal(
            self._owner,
            f"it needs {name}, which a file cannot name",
            "Use a function or class with @keras.saving.register_keras_serializable(), or a "
            "functools.partial of one.",
        )

    def _check_unchanged(self, module: AbstractModule) -> None:
        """Refuses a module whose attribute is no longer the argument of the same name."""
        for name, given in module.get_config().items():
            now = vars(module).get(name, given)
            is_plain = type(now) is type(given) and type(now) in _SCALARS and name != "name"
            is_module = holdings.record_of(now) and holdings.record_of(given)
            if now != given if is_plain else is_module and now is not given:
                raise refusal(
                    self._owner,
                    f"it was constructed with {name}={given!r}, and now has {now!r}",
                    "Define get_config to return its present arguments.",
                )


def _parts_of_array(value: Argument) -> tuple[str, list[Argument]] | None:
    """The same for arrays, and for their types and shapes."""
    if isinstance(value, tf.DType | np.dtype):
        return "dtype", [value.name]
    if isinstance(value, tf.TensorShape):
        return "shape", [None if value.rank is None else value.as_list()]
    if type(value) in _SPECS:
        return _SPECS[type(value)], [value.shape, value.dtype]
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return "array", [value.tolist(), value.dtype.name, list(value.shape)]
    if isinstance(value, tf.Tensor) and not tf.is_symbolic_tensor(value):
        return "tensor", [np.asarray(value)]
    return None
