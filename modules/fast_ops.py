"""Short cuts for eager calls, where the Python around small ops takes longer than they do.

A class may define `_eager_short_cut(inputs)`, which its subclasses do not inherit. Where
`may_cut_short` holds, it is called in place of `_build` and without the module's scope. It returns
what `_build` would, or None to leave the call to `_build`.
"""

from typing import Any

import tensorflow as tf

from . import _tf_internals


def may_cut_short(module: Any, args: tuple[Any, ...]) -> bool:
    """Whether this is a later, eager call of an untouched module on one float32 tensor."""
    return (
        len(args) == 1
        and type(args[0]) is _tf_internals.EagerTensor
        and args[0].dtype is tf.float32
        and module._is_connected
        and module._graph is None
        and tf.executing_eagerly()
        and is_untouched(module)
    )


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


def activate(activation: Any, inputs: tf.Tensor) -> tf.Tensor:
    """`activation(inputs)`, for any function."""
    return _tf_internals.relu(inputs) if activation is tf.nn.relu else activation(inputs)
