"""Identity functions that change the gradient on its way back."""

import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .._core.hints import Scalar, TensorLike
from .._core.private_tf import tf_functions, tf_graphs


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
    value: tf.Tensor, change: Callable[[tf.Tensor], tf.Tensor], *operands: TensorLike
) -> tf.Tensor:
    """`value`, whose gradient goes through `change`. `operands` are the values `change` uses."""
    if any(map(tf.is_tensor, operands)):
        change = owned_by_graph(change)

    @tf.custom_gradient
    def identity(inner: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        return tf.identity(inner), change

    return identity(value)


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
        low, high = _operand(clip_value_min, net), _operand(clip_value_max, net)
        return with_gradient(net, lambda gradient: tf.clip_by_value(gradient, low, high), low, high)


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
        return with_gradient(net, lambda gradient: tf.convert_to_tensor(gradient) * factor, factor)


def convert_gradient_to_tensor(x: TensorLike) -> tf.Tensor:
    """Returns `x`, and makes the gradient that flows back through it dense."""
    return with_gradient(tf.convert_to_tensor(x), tf.convert_to_tensor)
