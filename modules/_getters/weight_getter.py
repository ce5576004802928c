"""The base class of getters, and the view of a request that it gives to `transform`."""

import copyreg
import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .. import initializers
from .._core import context, function_getters, lookup, roles, state, training
from .._core.dtensors import Mesh
from .._core.fingerprints import Comparable
from .._core.half_precision import wide_type
from .._core.hints import (
    Argument,
    DTypeLike,
    Flag,
    Getter,
    Initializer,
    ShapeLike,
    TensorLike,
    Weight,
)
from .._core.pickling import Picklable
from .._core.private_tf import tf_functions
from .._core.request import Request, stored_variable
from .._core.rules import EVALUATING
from .._core.store import StoredVariable
from .companions import STATE_OPTIONS, start_from, type_to_train


class WeightRequest:
    """A module's request for one weight, as a `WeightGetter` sees it.

    Attributes:
        name: The weight's full name.
        role: `"kernel"`, `"embedding"`, `"bias"` or `"scale"`.
        output_axes: The axes of a kernel that count its output units.
    """

    def __init__(self, request: Request, kind: str) -> None:
        self._request, self._kind = request, kind
        self.name, self.role = request.name, request.role.kind
        self.output_axes = request.role.output_axes
        self._weight: Weight = None
        self._companions: list[str] = []
        self._writes: dict[StoredVariable, tf.Tensor] = {}

    @property
    def is_matrix(self) -> bool:
        """Whether it is a module's kernel or embedding, with two axes or more."""
        return self._request.may_be_matrix

    @property
    def is_training(self) -> Flag | None:
        """Whether the call trains: True, False, a boolean tensor, or None if nobody has said.

        It comes from the nearest `is_training` argument, Keras's `training`, or a block of
        `custom_getters.training()`. Inside `custom_getters.evaluating()` it is False.
        """
        return training.getters_train()

    @property
    def is_evaluating(self) -> bool:
        """Whether the call is inside `custom_getters.evaluating()`, which asks for averages too."""
        return context.is_switched_on(EVALUATING)

    @tf_functions.hidden_from_autograph
    def add_variable(
        self,
        suffix: str,
        shape: ShapeLike,
        initializer: Initializer | TensorLike = None,
        *,
        from_weight: Callable[[tf.Tensor], tf.Tensor] | None = None,
        dtype: DTypeLike | None = None,
        is_state: bool = False,
    ) -> Weight:
        """Creates or returns the getter's own variable `<weight's name>_<suffix>`.

        Args:
            suffix: The end of its name.
            shape: Its shape.
            initializer: A function of `(shape, dtype)` or a value; by default zeros.
            from_weight: In place of that, a function from the weight to the initial value. It runs
                again if a `tf.train.Checkpoint` restores the weight without this variable.
            dtype: Its type; by default the weight's. A half-precision variable that is not state is
                stored in float32, so that optimizers can train it, and is returned in this type.
            is_state: Whether `set_state` writes it. If not, it trains where the weight would have.
        """
        name = f"{self.name}_{suffix}"
        if self._weight is None:
            raise ValueError(f"{self._kind}: {name!r} can only be made in transform.")
        if self._kind in self._request.effects:
            raise ValueError(f"{self.name!r} gets {self._kind} twice. Route one getter past it.")
        if from_weight is not None and initializer is not None:
            raise ValueError(
                f"{self._kind}: {name!r} has both an initializer and from_weight. Give one of them."
            )
        sizes = tf.TensorShape(shape).as_list()
        wanted = tf.as_dtype(dtype or self._weight.dtype).base_dtype
        dtype = wanted if is_state else type_to_train(name, wanted)
        options = {"shape": sizes, "initializer": initializer}
        if from_weight is not None:
            options = start_from(self._request, self._weight, from_weight, name, sizes, dtype)
        elif initializer is None:
            options["initializer"] = initializers.zeros
        elif not callable(initializer):
            options["shape"], _, options["initializer"] = lookup.from_value(
                initializer, sizes, dtype
            )
        self._companions += [name] * (name not in self._companions)
        if is_state:
            return self._request.companion(
                name, roles.STATE, dtype=dtype, **STATE_OPTIONS, **options
            )
        role = roles.Role("kernel" if len(sizes) > 1 else "scale")
        variable = self._request.companion(name, role, dtype=dtype, **options)
        return variable if dtype == wanted else tf.cast(tf.convert_to_tensor(variable), wanted)

    @tf_functions.hidden_from_autograph
    def set_state(self, suffix: str, value: TensorLike) -> None:
        """Assigns to a variable made with `is_state=True`, once the weight has been computed."""
        name = f"{self.name}_{suffix}"
        stored = stored_variable(name) if name in self._companions else None
        if stored is None:
            raise ValueError(
                f"{self._kind} cannot set {name!r}. Get it with request.add_variable first, in a "
                "module or template."
            )
        target = context.current().rules.policy.target(stored)
        if isinstance(value, tf.Tensor) and wide_type(value.dtype) == target.dtype:
            value = tf.cast(value, target.dtype)
        self._writes[stored] = target.as_value(value, f"{self._kind}: {name!r}")


class WeightGetter(Comparable, Picklable):
    """The base of a getter that computes a weight from the stored one and its own variables.

    A subclass defines `transform`. The getter then works in every mode and under every transform,
    with `adapt`, in weight files and in summaries. If the getter has arguments that change what its
    variables mean, return them from `settings`, so that a weight file with other values is refused.

    `transform` gets a partitioned weight as one whole tensor. The getter's own variables are read
    through the getters that act before it, as the weight is. If the getter neither draws random
    numbers nor sets state, `dynamic_unroll` runs it once for the whole sequence.

    Attributes:
        freezes: Whether the weights that it applies to stop being trainable.

    >>> class Gain(snt.custom_getters.WeightGetter):
    ...     freezes = True
    ...
    ...     def transform(self, weight, request):
    ...         return weight * request.add_variable("gain", weight.shape[-1:], initializer=1.0)
    >>> linear = snt.Linear(2, custom_getter=Gain())
    >>> _ = linear(tf.ones([1, 3]))
    >>> [v.name for v in linear.trainable_variables]
    ['linear/b:0', 'linear/w_gain:0']
    """

    freezes = False
    # The library's getters give a `kind` in their class statement, by which reports and files know
    # them. Those that change the request itself define `_answer` in place of `transform`.
    _is_the_librarys = False
    _kind_of_class = ""  # Kept apart, since `kind` may be one of a user's settings.
    _slot_names: tuple[str, ...] = ()
    _takes_requests = True

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__(kind)
        if "steadiness" in vars(cls):  # It would be ignored, and a random weight drawn only once.
            raise TypeError(f"{cls.__name__}: rename its method steadiness to is_deterministic.")
        is_users_setting = getattr(cls, "kind", "") != cls._kind_of_class
        cls._kind_of_class, cls._is_the_librarys = kind or cls.__name__, bool(kind)
        if not is_users_setting:
            cls.kind = cls._kind_of_class
        cls._takes_requests = cls.__call__ is WeightGetter.__call__  # Else it is just a function.
        members = (member for base in cls.__mro__ for member in vars(base).items())
        cls._slot_names = tuple(name for name, each in members if inspect.ismemberdescriptor(each))

    @property
    def _reported_kind(self) -> str:
        return vars(self).get("kind", self._kind_of_class)

    def _compared_fields(self) -> dict[str, object]:
        return WeightGetter.__getstate__(self)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in self._compared_fields().items())
        return f"{self._reported_kind}({arguments})"

    def __getstate__(self) -> dict[str, Any]:
        slots = {name: getattr(self, name) for name in self._slot_names if hasattr(self, name)}
        return {**vars(self), **slots}

    def _set_fields(self, fields: dict[str, Any]) -> None:
        for name, value in fields.items():
            if name in self._slot_names:
                object.__setattr__(self, name, value)
            else:
                vars(self)[name] = value

    def applies_to(self, request: WeightRequest) -> bool:
        """Whether to change this weight; by default a matrix or kernel. State is never offered."""
        return request.is_matrix

    def transform(self, weight: tf.Tensor, request: WeightRequest) -> tf.Tensor:
        """What the module is to use in place of `weight`, which is floating-point."""
        raise NotImplementedError(f"{type(self).__name__} has to define transform.")

    def settings(self) -> dict[str, Any]:
        """The numbers and strings that a weight file has to agree on; by default none."""
        return {}

    def get_config(self) -> dict[str, Any]:
        """The attributes that a Keras file stores, if the class is registered with Keras."""
        return self.__getstate__()

    def is_deterministic(self) -> bool | None:
        """Whether one answer can serve all steps of an unroll.

        With None, the first step shows whether it draws or sets state. Return False if it varies in
        another way, as by drawing with NumPy.
        """
        return None

    def __call__(self, getter: Getter, *args: Argument, **kwargs: Argument) -> Weight:
        """Answers one request for a variable, when it is called as a function getter is."""
        return self._answer(function_getters.request_to(getter, args, kwargs))

    def _answer(self, request: Request) -> Weight:
        view = WeightRequest(request, self._reported_kind)
        if not (request.is_parameter and request.dtype.is_floating and self.applies_to(view)):
            return request.pass_on()
        changes: dict[str, Argument] = {"trainable": False} if self.freezes else {}
        view._weight = request.read(self._reported_kind, **changes)
        with request.name_scope(self._reported_kind):
            result = self._compute(view._weight, view)
            request.note(self._reported_kind, self.settings(), view._companions, **self._details())
            writes = view._writes
            if not writes:
                return result
            values = lambda: [state.agreed(*pair) for pair in writes.items()]  # noqa: E731
            result = tf.convert_to_tensor(result)
            # A session would otherwise be free to write before `transform` is done reading.
            with tf.control_dependencies([result]):
                return state.update(list(writes), values, result)

    def _compute(self, weight: Weight, request: WeightRequest) -> Weight:
        transform = tf_functions.autographed(self.transform)
        return transform(tf.convert_to_tensor(weight), request)

    def _shards(self) -> list[Any]:
        """The getters of `shard` that this one consists of, in their order."""
        return []

    def _details(self) -> dict[str, Any]:
        """What `applied.py` has to know of one of the library's own, beyond its settings."""
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        if self._is_the_librarys:
            return super().__reduce__()
        return copyreg.__newobj__, (type(self),), self.__getstate__()  # type: ignore[attr-defined]


def shards_in(*getters: object) -> list[Any]:
    """The getters of `shard` among these, and in those that are chains or routers."""
    return [x for each in getters if isinstance(each, WeightGetter) for x in each._shards()]


def mesh_of(getter: object, owner: str) -> Mesh | None:
    """The mesh that a getter puts weights on, if it does."""
    found = [each.mesh for each in shards_in(getter)]
    if any(each != found[0] for each in found):
        raise ValueError(f"{owner} is given more than one mesh. Pass the same to each shard().")
    return found[0] if found else None
