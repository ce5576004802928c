"""What a module holds in its attributes. They are only ever searched, never wrapped or watched."""

import collections
import dataclasses
import functools
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import tensorflow as tf
import wrapt

from .private_tf import keras_state, tf_functions, tf_variables
from .store import ModuleRecord

ATOMS = frozenset({type(None), bool, int, float, str})
_OWN_ATTRIBUTES = ("_AbstractModule__", "_module_scope", "_awaited_keys")


class HasScope:
    """A module or template, as far as the walker has to know it."""

    _module_scope: Any = None  # Its `ModuleScope`, once it has one.
    _graph: tf.Graph | None = None

    def _getter_is_meant_for(self, path: str) -> bool:
        """False for a weight that a module which chooses its own getter is content to miss."""
        return True


def record_of(value: object) -> ModuleRecord | None:
    """The record of a module, or of a template that has a scope."""
    scope = value._module_scope if isinstance(value, HasScope) else None
    return scope and scope.record


class Held(NamedTuple):
    """A module, layer, variable or other trackable object, and how the attributes lead to it."""

    path: str  # As in `layers[0].inner`.
    value: Any
    # The path passes an object or function. Checkpoints number such a module if it is called, as
    # they do one that is not held at all.
    is_indirect: bool


def held_by(
    owner: object,
    enter: Callable[[ModuleRecord], bool] = lambda _: False,
    in_functions: bool = False,
) -> Iterator[Held]:
    """All that `owner` holds, nearest first, and indirect paths last.

    Args:
        owner: The module.
        enter: Chooses the modules whose attributes are searched in their stead.
        in_functions: Whether to look into closures, and yield the functions too.
    """
    visited = {id(owner)}
    direct: collections.deque[tuple[str, Any]] = collections.deque()
    indirect: collections.deque[tuple[str, Any]] = collections.deque()

    def add_attributes(holder: object, prefix: str, queue: collections.deque[Any]) -> None:
        names = fields_of(holder)
        for name, value in list(names.items()):
            if not (
                type(value) in ATOMS
                or name.startswith(_OWN_ATTRIBUTES)
                or name in tf_variables.TRACKING_ATTRIBUTES
            ):
                short = name.lstrip("_")
                path = prefix + (name if short in names else short)
                (indirect if name.startswith("_self_") else queue).append((path, value))

    add_attributes(owner, "", direct)
    while queue := direct or indirect:
        path, value = queue.popleft()
        while isinstance(value, wrapt.FunctionWrapper):  # As `remat` gives.
            value = value.__wrapped__
        if id(value) in visited or isinstance(value, tf_variables.StandIn):
            continue
        visited.add(id(value))
        if isinstance(value, (list, tuple, Mapping, collections.deque)):
            items = value.items() if isinstance(value, Mapping) else enumerate(value)
            below = indirect if isinstance(value, collections.deque) else queue
            below.extend((f"{path}[{key}]", x) for key, x in items if type(x) not in ATOMS)
        elif (record := record_of(value)) and enter(record):
            add_attributes(value, path + ".", queue)
        elif isinstance(value, tf_variables.Trackable) and not isinstance(
            value, tf.types.experimental.Callable
        ):
            yield Held(path, value, queue is indirect)
        elif is_record(value):
            add_attributes(value, path + ".", indirect)
        elif in_functions:
            if isinstance(value, types.FunctionType):
                yield Held(path, value, True)
            indirect.extend((path, part) for part in parts_of_function(value))


def records_held_by(owner: object) -> list[ModuleRecord]:
    """The records of all modules that `owner` holds, in closures too, nearest first."""
    held: list[ModuleRecord] = []

    def note(record: ModuleRecord) -> bool:
        held.append(record)
        return True

    list(held_by(owner, note, in_functions=True))
    return held


def is_record(value: object) -> bool:
    """Whether `value` only groups its fields. Any other object may lead to a whole program."""
    kind = type(value)
    is_users = not kind.__module__.startswith(__name__.partition(".")[0] + ".")
    is_data = dataclasses.is_dataclass(kind) or hasattr(kind, "__attrs_attrs__")
    return kind is types.SimpleNamespace or (is_data and is_users)


def fields_of(holder: object) -> dict[str, Any]:
    """An object's attributes, whether it has a dict or slots."""
    if hasattr(holder, "__dict__"):
        return vars(holder)
    slots = (name for kind in type(holder).__mro__ for name in vars(kind).get("__slots__", ()))
    return {name: getattr(holder, name, None) for name in slots if name != "__weakref__"}


def parts_of_function(value: object) -> Iterable[Any]:
    """What a callable has with it when it is called."""
    if isinstance(value, wrapt.FunctionWrapper):
        return (value.__wrapped__,)
    if isinstance(value, types.FunctionType):
        return value.__closure__, value.__defaults__, value.__kwdefaults__
    if isinstance(value, types.CellType):
        return () if value == types.CellType() else (value.cell_contents,)
    if isinstance(value, types.MethodType):
        return (value.__self__,)
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    is_traced = isinstance(value, tf_functions.TracedFunction)
    return (tf_functions.python_function(value),) if is_traced else ()


def is_foreign_layer(value: object) -> bool:
    """Whether `value` is a Keras layer, or a `tf.Module` that is not one of ours."""
    return not isinstance(value, HasScope) and hasattr(type(value), "non_trainable_variables")


def note_running_keras_layer(record: ModuleRecord) -> None:
    """Remembers the Keras layer, if any, that has just made a variable in the module's call."""
    if (layer := keras_state.running_layer()) is not None:
        record.keras_layers += (weakref.ref(layer),)


def keras_layers_built_in(record: ModuleRecord) -> list[Any]:
    """The Keras layers whose variables a module has adopted. No attribute need lead to them."""
    alive = (layer for each in record.keras_layers if (layer := each()) is not None)
    return list({id(layer): layer for layer in alive}.values())


def plain(variable: Any) -> tf.Variable:
    """The `tf.Variable` of a variable that may be a Keras one."""
    return variable if isinstance(variable, tf.Variable) else variable.value


def variables_in(value: Any) -> list[tf.Variable]:
    """The variables of a held object that is no module of ours."""
    if isinstance(value, tf.Variable):
        return [value]
    return [plain(each) for each in variables_of_layer(value)] if is_foreign_layer(value) else []


def variables_of_layer(layer: Any) -> list[Any]:
    """Those of a Keras layer or `tf.Module`, without the stand-ins of an adapted child."""
    return [each for each in layer.variables if not isinstance(each, tf_variables.StandIn)]
