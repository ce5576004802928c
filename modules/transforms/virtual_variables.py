"""Making `Virtual` variables in place of real ones, and carrying them through control flow."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from .._core import context, meshes
from .._core.hints import Argument, Nest, Weight
from .._core.private_tf import tf_graphs, tf_scopes
from .._core.virtual import Description, Virtual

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
                each.tensor = meshes.where(tf.equal(chosen, number), each.tensor, old)
    return tf.gather(results, chosen)
