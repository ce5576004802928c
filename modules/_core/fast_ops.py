"""Short cuts for eager calls, where the Python around small ops takes longer than they do.

A class may define `_eager_short_cut(inputs)`, which its subclasses do not inherit. Where
`short_cut_input` gives a tensor, it is called with that in place of `_build`, and without the
module's scope. It returns what `_build` would, or None to leave the call to `_build`.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from . import _tf_internals


def short_cut_input(module: Any, inputs: Any) -> tf.Tensor | None:
    """`inputs` as a tensor, if it is float32 and the call is a later, eager and untouched one."""
    if not (module._is_connected and module._graph is None and tf.executing_eagerly()):
        return None
    if type(inputs) is np.ndarray and inputs.dtype == np.float32:
        inputs = tf.constant(inputs)
    suits = type(inputs) is _tf_internals.EagerTensor and inputs.dtype is tf.float32
    return inputs if suits and is_untouched(module) else None


def is_untouched(module: Any) -> bool:
    """Whether a call made now would run the class's own `_build`, with no getter or observer."""
    unpatched = getattr(module._build, "__func__", None) is type(module)._original_build
    return unpatched and not module._shared_scope.is_watched()


def are_plain(module: Any, *weights: Any) -> bool:
    """Whether these weights of the running call are whole variables, straight from the store."""
    whole = all(each is None or isinstance(each, tf.Variable) for each in weights)
    return whole and not module._shared_scope.is_watched()


def affine(inputs: tf.Tensor, w: Any, b: Any) -> tf.Tensor:
    """`inputs @ w + b` for a matrix of inputs, where `b` is a vector or None."""
    outputs = _tf_internals.mat_mul(inputs, w)
    return outputs if b is None else _tf_internals.bias_add(outputs, b)


def add(x: tf.Tensor, y: Any) -> tf.Tensor:
    """`x + y`, where `y` is usually a variable."""
    if tf.executing_eagerly() and isinstance(y, tf.Variable) and x.dtype is y.dtype:
        return _tf_internals.add_v2(x, y)
    return x + y


def activate(activation: Any, inputs: tf.Tensor) -> tf.Tensor:
    """`activation(inputs)`, for any function."""
    return _tf_internals.relu(inputs) if activation is tf.nn.relu else activation(inputs)
