"""Variables without storage, which transforms hand to modules: tensors that assignments replace."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from .. import errors
from . import context
from .hints import Argument, Nest, TensorLike, Weight
from .private_tf import tf_graphs, tf_scopes, tf_tapes, tf_variables
from .store import StoredVariable


@dataclasses.dataclass(frozen=True)
class Description:
    """All about a variable but its value."""

    name: str
    shape: tf.TensorShape
    dtype: tf.DType
    trainable: bool
    synchronization: tf.VariableSynchronization = tf.VariableSynchronization.AUTO
    aggregation: tf.VariableAggregation = tf.VariableAggregation.NONE
    constraint: Callable[[tf.Tensor], tf.Tensor] | None = None
    device: str = ""

    @classmethod
    def of(cls, variable: tf.Variable, shape: Sequence[int]) -> "Description":
        """That of a variable like `variable`, in another shape."""
        kept = variable.trainable, variable.synchronization, variable.aggregation
        return cls(variable.name, tf.TensorShape(shape), variable.dtype.base_dtype, *kept)

    @classmethod
    def of_stored(cls, stored: StoredVariable, shape: Sequence[int]) -> "Description":
        """The same for a variable as the modules that use this record see it."""
        return dataclasses.replace(cls.of(stored.parts[0], shape), trainable=stored.is_trainable)


class Virtual(tf_variables.StandIn):
    """Looks like a variable to a module or getter, and holds a tensor.

    Args:
        description: What it looks like.
        start: Its value before any assignment.
        home: Where that tensor was made. One that is assigned in a loop or branch further in could
            not be used outside it.
        owner: The transform, for error messages.
    """

    _save_slice_info = None
    ref = tf.Variable.ref
    initial_value = property(lambda self: self._start)

    def __init__(
        self, description: Description, start: tf.Tensor, home: tf_graphs.Place, owner: str
    ) -> None:
        self._variable, self.home, self._owner = description, home, owner
        self._start = self.tensor = start
        self.is_written = False

    def value(self) -> tf.Tensor:
        """The tensor that was assigned last."""
        return self.tensor

    read_value = value

    def assign(self, value: TensorLike, *args: Argument, **kwargs: Argument) -> tf.Tensor:
        """Replaces the tensor. Unlike a real assignment in a graph, it needs no running."""
        if tf_graphs.here() != self.home:
            raise errors.NotSupportedError(
                f"Under {self._owner}, {self.name!r} cannot be assigned inside a loop, branch, map "
                "or inner tf.function, which its new value could not leave. Use snt.dynamic_unroll "
                "or snt.static_unroll for a loop, and tf.where for a branch."
            )
        tensor = tf.ensure_shape(tf.convert_to_tensor(value, self.dtype), self.shape)
        self.tensor, self.is_written = tf.stop_gradient(tensor), True
        return self.tensor

    def assign_add(self, delta: TensorLike, *args: Argument, **kwargs: Argument) -> tf.Tensor:
        """Assigns the sum."""
        return self.assign(self.tensor + delta)

    def assign_sub(self, delta: TensorLike, *args: Argument, **kwargs: Argument) -> tf.Tensor:
        """Assigns the difference."""
        return self.assign(self.tensor - delta)

    def _refuse_scatter(self, *args: Argument, **kwargs: Argument) -> None:
        raise errors.NotSupportedError(
            f"Under {self._owner}, {self.name!r} can only be assigned whole. Compute its new value "
            "with tf.tensor_scatter_nd_update, and give that to snt.set_state."
        )

    scatter_update = scatter_add = scatter_sub = _refuse_scatter
    scatter_nd_update = scatter_nd_add = scatter_nd_sub = _refuse_scatter


Start = Callable[[], tf.Tensor]  # Computes a variable's initial value.


def creator(make: Callable[[Description, Start], tf.Variable]) -> Callable[..., tf.Variable]:
    """A variable creator that has `make` answer in place of TensorFlow."""

    def create(next_creator: object, **options: Any) -> tf.Variable:
        given, shape, dtype = options["initial_value"], options.get("shape"), options.get("dtype")

        def start() -> tf.Tensor:
            return tf.convert_to_tensor(given() if callable(given) else given, dtype)

        if dtype is None or not tf.TensorShape(shape).is_fully_defined():
            given = start()
            shape, dtype = given.shape, given.dtype
        synchronization = options.get("synchronization") or tf.VariableSynchronization.AUTO
        trainable = options.get("trainable")
        description = Description(
            f"{options.get('name') or 'Variable'}:0",
            tf.TensorShape(shape),
            tf.as_dtype(dtype).base_dtype,
            synchronization != type(synchronization).ON_READ if trainable is None else trainable,
            synchronization,
            options.get("aggregation") or tf.VariableAggregation.NONE,
            options.get("constraint"),
        )
        return make(description, start)

    return create


def get_variable(
    name: str, request: dict[str, Any], make: Callable[[Description, Start], tf.Variable]
) -> Weight:
    """What `get_variable` would make of a request, with a `creator` in TensorFlow's place."""
    options = {**request, "regularizer": None, "caching_device": None}
    with tf.variable_creator_scope(creator(make)):
        return tf_scopes.get_from_new_store(name, reuse=False, **options)


def initial_value(name: str, request: dict[str, Any]) -> tf.Tensor:
    """The value at which `get_variable` would start the variable of a request."""

    def make(description: Description, start: Start) -> Virtual:
        return Virtual(description, start(), tf_graphs.here(), "")

    return get_variable(name, request, make).tensor


@contextlib.contextmanager
def at(home: tf_graphs.Place) -> Iterator[None]:
    """Makes ops at `home`, where gradient tapes see them whatever is running now."""
    with home.revisited(), tf_tapes.resumed():
        yield


def while_loop(
    condition: Callable[..., tf.Tensor],
    body: Callable[..., Nest],
    values: tuple[Nest, ...],
    **options: Argument,
) -> Nest:
    """`tf.while_loop` in a graph, for the steps after a first one that has run ahead of it.

    The body may go on assigning the virtual variables that the first step assigned.
    """
    home, known = tf_graphs.here(), context.current().rules.policy.virtuals()
    carried = [each for each in known if each.is_written and each.home == home]

    def move(tensors: Sequence[tf.Tensor]) -> None:
        for variable, tensor in zip(carried, tensors, strict=True):
            variable.tensor, variable.home = tensor, tf_graphs.here()

    def step(tensors: list[tf.Tensor], own: tuple[Nest, ...]) -> Nest:
        move(tensors)
        with tf_graphs.numbering_random_ops_as(home.graph):
            results = tuple(body(*own))
        return [each.tensor for each in carried], results

    start = [each.tensor for each in carried], values
    tensors, results = tf.while_loop(lambda _, own: condition(*own), step, start, **options)
    move([tf.stop_gradient(tensor) for tensor in tensors])
    return results


def switch_case(index: tf.Tensor, branches: Sequence[Callable[[], tf.Tensor]]) -> tf.Tensor:
    """`tf.switch_case`, for branches that may assign the running module's variables.

    A virtual one could not leave a branch, so then all branches run, and one's results are kept.
    """
    call = context.current()
    policy, name = call.rules.policy, f"{call.scope and call.scope.name}/any"
    if tf.executing_eagerly() or not (policy.virtual_run or policy.is_stacked(name)):
        return tf.switch_case(index, branches)
    last = len(branches) - 1
    chosen, results = tf.where((index < 0) | (index > last), last, index), []
    for number, branch in enumerate(branches):
        before = {id(each): each.tensor for each in policy.virtuals()}
        results.append(branch())
        for each in policy.virtuals():
            if each.tensor is not (old := before.get(id(each), each.initial_value)):
                each.tensor = tf.where(tf.equal(chosen, number), each.tensor, old)
    return tf.gather(results, chosen)
