"""Identity functions that change the gradient on its way back."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .. import errors
from .._core.hints import Scalar, TensorLike
from .._core.private_tf import tf_functions, tf_graphs, tf_tapes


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


def _with_slope(factor: Scalar, value: tf.Tensor) -> tf.Tensor:
    """`value`, in plain ops whose derivative is `factor` wherever it is finite."""
    if tf_graphs.outermost_graph() is not None and not tf_graphs.here().mapped_indices:
        return tf.identity(value)  # Old programs keep their graphs.
    constant = tf.stop_gradient(value)
    zeros = tf.where(tf.math.is_finite(constant), value - constant, tf.zeros_like(constant))
    return constant + zeros * factor


def _refusing_maps(value: tf.Tensor) -> tf.Tensor:
    if not tf_graphs.here().mapped_indices:
        return tf.identity(value)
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

    >>> x = tf.Variable([1.0, 5.0])
    >>> with tf.GradientTape() as tape:
    ...     y = snt.clip_gradient(x, -3.0, 3.0) ** 2
    >>> tape.gradient(y, x).numpy().tolist()
    [2.0, 3.0]
    """
    with tf.name_scope(name or "clip_gradient"):
        net = _floating(net, "clip_gradient")
        if tf_tapes.have_tangents([net]):
            raise errors.NotSupportedError(
                "clip_gradient has no meaning in forward mode, where no gradient flows back. Use a "
                "GradientTape."
            )
        low, high = _operand(clip_value_min, net), _operand(clip_value_max, net)
        return with_gradient(
            net,
            lambda gradient: tf.clip_by_value(gradient, low, high),
            low,
            high,
            identity=_refusing_maps,
        )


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
