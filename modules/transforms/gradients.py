"""Identity functions that change the gradient on its way back."""

import functools
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from .. import errors
from .._core.hints import Scalar, TensorLike
from .._core.private_tf import tf_functions, tf_graphs, tf_tapes

_Change = Callable[[tf.Tensor], tf.Tensor]


def owned_by_graph(gradient: Callable[..., Any]) -> Callable[..., Any]:
    """For `tf.custom_gradient`: a gradient function that refers to tensors of the current graph.

    TensorFlow registers such a function for good, which would keep a traced function, and all the
    variables that it uses, alive. So the graph holds it, and the registry gets a weak reference.
    """
    if not tf.inside_function():
        return gradient
    tf_graphs.notes(tf_graphs.default_graph()).setdefault("gradients", []).append(gradient)
    weak = weakref.proxy(gradient)
    return lambda *upstream: weak(*upstream)


def with_gradient(
    value: tf.Tensor,
    change: Callable[[tf.Tensor], tf.Tensor],
    *operands: TensorLike,
    identity: Callable[[tf.Tensor], tf.Tensor] = tf.identity,
) -> tf.Tensor:
    """`value`, whose gradient goes through `change`. `operands` are the values `change` uses.

    Forward mode, and a gradient from outside a `vectorized_map`, ignore `change`. They go by the
    ops of `identity`.
    """
    if any(map(tf.is_tensor, operands)):
        change = owned_by_graph(change)

    @tf.custom_gradient
    def changed(inner: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        return identity(inner), change

    return changed(value)


def _surviving_maps(change: _Change, operands: Sequence[TensorLike], value: tf.Tensor) -> tf.Tensor:
    """`value`, whose gradient goes through `change` even if the function is vectorized later.

    `tf.vectorized_map` drops `tf.custom_gradient` from a function that has already been traced, but
    it keeps the gradient that is set on an elementwise op, such as the second of two negations.
    """
    if not tf.inside_function():
        return tf.identity(value)

    # TensorFlow registers a gradient for good, so this one must not refer to the graph's tensors.
    lasting = None if any(map(tf.is_tensor, operands)) else change
    graph = weakref.ref(tf_graphs.default_graph())

    def gradient(op: tf.Operation | None, upstream: tf.Tensor) -> tf.Tensor:
        if lasting is not None:
            return tf.negative(lasting(tf.convert_to_tensor(upstream)))
        if op is None or op.graph is graph():
            return tf.negative(upstream)  # The custom gradient around this op does the work.
        raise errors.NotSupportedError(
            "tf.vectorized_map got a traced function in which snt.clip_gradient or "
            "snt.scale_gradient has a tensor for a bound or a scale. The gradient cannot reach "
            "that tensor. Pass Python numbers, or take the gradient inside the map."
        )

    name = f"SestetGradient{uuid.uuid4().hex}"
    tf.RegisterGradient(name)(gradient)
    negated = tf.negative(value)
    with tf_graphs.default_graph().gradient_override_map({"Neg": name}):
        return tf.negative(negated)


def _with_slope(factor: Scalar, value: tf.Tensor) -> tf.Tensor:
    """`value`, in plain ops whose derivative is `factor` wherever it is finite."""
    if tf_graphs.outermost_graph() is not None and not tf_graphs.here().mapped_indices:
        # Old programs keep their graphs.
        return _surviving_maps(lambda gradient: gradient * factor, [factor], value)
    constant = tf.stop_gradient(value)
    zeros = tf.where(tf.math.is_finite(constant), value - constant, tf.zeros_like(constant))
    return constant + zeros * factor


def _refusing_maps(change: _Change, operands: Sequence[TensorLike], value: tf.Tensor) -> tf.Tensor:
    if not tf_graphs.here().mapped_indices:
        return _surviving_maps(change, operands, value)
    message = "tf.vectorized_map would skip snt.clip_gradient. Take the gradient inside the map."
    return tf.raw_ops.PreventGradient(input=value, message=message)


def _floating(net: TensorLike, owner: str) -> tf.Tensor:
    tensor = tf.convert_to_tensor(net)
    if not tensor.dtype.is_floating:
        raise ValueError(
            f"{owner}: only floating-point tensors have gradients, but got {tensor.dtype.name}."
        )
    return tensor


def _operand(value: TensorLike, like: tf.Tensor) -> TensorLike:
    """`value` for use in a gradient. A number stays one, so that SavedModel can trace its use."""
    return tf.cast(value, like.dtype.base_dtype) if tf.is_tensor(value) else value


@tf_functions.hidden_from_autograph
def clip_gradient(
    net: TensorLike, clip_value_min: TensorLike, clip_value_max: TensorLike, name: str | None = None
) -> tf.Tensor:
    """Returns `net`, and clips each element of the gradient that flows back through it.

    A sparse gradient, as from `tf.gather`, is made dense first, so the bounds hold for the sum over
    repeated indices.

    With `tf.vectorized_map`, take the gradient inside the map. Taking it outside is an error,
    because the map would skip the clipping. The exception is a `tf.function` that was traced before
    the map got it, if its bounds are Python numbers and it does not come from a SavedModel.
    Forward-mode differentiation is an error too.

    >>> x = tf.Variable([1.0, 5.0])
    >>> with tf.GradientTape() as tape:
    ...     y = snt.clip_gradient(x, -3.0, 3.0) ** 2
    >>> tape.gradient(y, x).numpy().tolist()
    [2.0, 3.0]
    """
    return with_clipped_gradient(net, clip_value_min, clip_value_max, name, sums_slices=True)


def with_clipped_gradient(
    net: TensorLike, low: TensorLike, high: TensorLike, name: str | None, sums_slices: bool
) -> tf.Tensor:
    """`clip_gradient`. Without `sums_slices`, each slice of a sparse gradient is clipped alone."""
    with tf.name_scope(name or "clip_gradient"):
        net = _floating(net, "clip_gradient")
        if tf_tapes.have_tangents([net]):
            raise errors.NotSupportedError(
                "clip_gradient has no meaning in forward mode, where no gradient flows back. Use a "
                "GradientTape."
            )
        bounds = _operand(low, net), _operand(high, net)

        def clip(gradient: tf.Tensor) -> tf.Tensor:
            summed = tf.convert_to_tensor(gradient) if sums_slices else gradient
            return tf.clip_by_value(summed, *bounds)

        identity = functools.partial(_refusing_maps, clip, bounds)
        return with_gradient(net, clip, *bounds, identity=identity)


@tf_functions.hidden_from_autograph
def scale_gradient(net: TensorLike, scale: Scalar, name: str = "scale_gradient") -> tf.Tensor:
    """Returns `net`, and multiplies the gradient that flows back through it by `scale`.

    `scale` is a number or a tensor. The number 0 stops the gradient, which is then None.

    >>> x = tf.Variable(3.0)
    >>> with tf.GradientTape() as tape:
    ...     y = snt.scale_gradient(x, -0.5) ** 2
    >>> float(y), float(tape.gradient(y, x))
    (9.0, -3.0)
    """
    if isinstance(scale, (int, float)) and scale in (0, 1):
        return (tf.identity if scale else tf.stop_gradient)(tf.convert_to_tensor(net), name=name)
    with tf.name_scope(name or "scale_gradient"):
        net = _floating(net, "scale_gradient")
        factor = _operand(scale, net)
        slope = tf.stop_gradient(factor) if tf.is_tensor(factor) else factor
        return with_gradient(
            net,
            lambda gradient: tf.convert_to_tensor(gradient) * factor,
            factor,
            identity=functools.partial(_with_slope, slope),
        )


def convert_gradient_to_tensor(x: TensorLike) -> tf.Tensor:
    """Returns `x`, and makes the gradient that flows back through it dense."""
    return with_gradient(tf.convert_to_tensor(x), tf.convert_to_tensor)
