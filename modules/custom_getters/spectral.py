"""Spectral normalisation: dividing a weight by its largest singular value."""

import functools
import weakref
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from .. import initializers
from .._core import context, getters, naming, roles, state, unmoved, warning
from .._core.context import Reading
from .._core.hints import DTypeLike, ShapeLike, TensorLike, Weight
from .._core.private_tf import tf_scopes
from .._core.store import StoredVariable
from ..initializers import PartitionInfo
from .request import MatrixView, stored_variable

_TOPIC = "power iteration"
# The random start of each vector, until an evaluation has been able to compare the two.
_starts: weakref.WeakKeyDictionary[StoredVariable, np.ndarray] = weakref.WeakKeyDictionary()


def spectral_norm(
    weight: TensorLike,
    num_iters: int = 1,
    update_collection: str | None = None,
    eps: float | None = None,
) -> dict[str, tf.Tensor]:
    """Divides `weight` by its largest singular value, as power iteration estimates it.

    The weight is seen as a matrix with its last axis as the columns. The iteration starts from
    a variable `u0` in the current scope, and leaves its result there for the next call.

    Args:
        weight: A tensor or variable of known shape.
        num_iters: The number of iterations in each call.
        update_collection: In graph mode, a collection that gets the op which updates `u0`. By
            default, and outside graph mode, the update is part of the call.
        eps: Added to each squared length in the iteration, which then goes wrong for small
            weights. It is only for reproducing Sonnet 1, whose default is `1e-4`.

    Returns:
        A dict of the normalised weight `"w_bar"`, the estimate `"sigma"` and the vector `"u0"`.
        The gradient flows through `sigma`. A weight of zeros stays zeros.

    >>> normalise = snt.Module(lambda w: snt.spectral_norm(w, num_iters=20)["sigma"])
    >>> round(float(normalise(tf.linalg.diag([3.0, 1.0]))), 3)
    3.0
    """
    name = naming.join(tf_scopes.current_scope().name, "u0")
    reading = Reading(name, roles.STATE, is_companion=True)
    get_vector = functools.partial(getters.read_as, reading, tf.compat.v1.get_variable, "u0")
    return normalise(weight, [-1], get_vector, name, num_iters, eps, True, update_collection)


def check_options(num_iters: int = 1, eps: float | None = None) -> None:
    """Refuses settings with which power iteration cannot work."""
    if not hasattr(num_iters, "__index__") or num_iters < 1:
        raise ValueError(f"Spectral norm: num_iters must be 1 or more, but got {num_iters!r}.")
    if isinstance(eps, (int, float)) and eps < 0:
        raise ValueError(f"Spectral norm: eps must not be negative, but got {eps!r}.")


def normalise(
    weight: TensorLike,
    column_axes: Sequence[int],
    get_vector: Callable[..., Weight],
    vector_name: str,
    num_iters: int,
    eps: float | None,
    update: bool,
    update_collection: str | None,
) -> dict[str, tf.Tensor]:
    """`spectral_norm`, for a vector that `get_vector` makes under the name `vector_name`."""
    check_options(num_iters, eps)
    weight = tf.convert_to_tensor(weight)
    dtype = weight.dtype.base_dtype
    if not (dtype.is_floating and weight.shape.rank and weight.shape.is_fully_defined()):
        raise ValueError(
            f"Spectral norm ({vector_name}) needs a floating-point weight with at least one axis "
            f"and a known shape, but got {dtype.name} of shape {weight.shape}."
        )
    view = MatrixView(weight.shape, column_axes)
    vector = _vector(get_vector, vector_name, view.columns)
    if not update:
        _warn_if_unmoved(vector_name, vector)
    wide = tf.cast(weight, tf.float64 if dtype == tf.float64 else tf.float32)
    matrix = view.to_matrix(wide)
    u, v = _power_iteration(tf.stop_gradient(matrix), tf.cast(vector, wide.dtype), num_iters, eps)
    sigma = tf.reduce_sum(tf.matmul(v, matrix) * u)
    w_bar = wide / tf.where(sigma > 0, sigma, tf.ones_like(sigma))
    results = {"w_bar": w_bar, "sigma": sigma, "u0": u}
    results = {key: tf.cast(value, dtype) for key, value in results.items()}
    if not update:
        return results
    target = _stored(vector_name, vector)
    return state.update([target], lambda: [tf.cast(u, tf.float32)], results, update_collection)


def _vector(get_vector: Callable[..., Weight], name: str, size: int) -> Weight:
    """Gets the vector, and notes its start if it is new."""
    drawn: list[tf.Tensor] = []

    def draw(
        shape: ShapeLike, dtype: DTypeLike, partition_info: PartitionInfo | None = None
    ) -> tf.Tensor:
        drawn.append(initializers.truncated_normal(1.0)(shape, dtype))
        return drawn[-1]

    vector = get_vector(shape=(1, size), dtype=tf.float32, initializer=draw, trainable=False)
    if len(drawn) == 1 and not tf.is_symbolic_tensor(drawn[0]) and (new := stored_variable(name)):
        _starts[new] = drawn[0].numpy()
    return vector


def _warn_if_unmoved(name: str, vector: Weight) -> None:
    stored = stored_variable(name)
    start = None if stored is None else _starts.get(stored)
    if stored is None or start is None:
        return
    is_initial = unmoved.has_values([vector], [start])
    if is_initial is not None:
        _starts.pop(stored, None)
    if not is_initial:
        return
    calls = list(context.current().stack())
    wrappers = [call for call in calls if hasattr(type(call.owner), "_warns_for_its_vectors")]
    scope = (wrappers or calls)[0].scope
    if scope is not None and not unmoved.is_settled(scope.usage, _TOPIC):
        unmoved.settle(scope.usage, _TOPIC)
        option = "enable_power_iteration" if wrappers else "update"
        warning.warn(
            f"{scope.name} is evaluated before any power iteration has moved {name!r} from its "
            "random start, so the weight's norm may be well above 1. First restore a checkpoint, "
            f"or call it a few times with {option}=True."
        )


def _stored(name: str, vector: Weight) -> StoredVariable:
    """Finds the vector's record.

    In graph mode the vector may lie outside all modules, and a getter may have renamed it.
    """
    stored = stored_variable(name)
    if stored is None and isinstance(vector, tf.Variable):
        stored = stored_variable(naming.without_index(vector.name)) or StoredVariable(name, vector)
    return stored or state.find(naming.leaf(name))


def _power_iteration(
    matrix: tf.Tensor, u: tf.Tensor, num_iters: int, eps: float | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Estimates of the first right and left singular vectors, as rows."""
    for _ in range(num_iters):
        v = _unit(tf.matmul(u, matrix, transpose_b=True), eps)
        u = _unit(tf.matmul(v, matrix), eps)
    return tf.stop_gradient(u), tf.stop_gradient(v)


def _unit(vector: tf.Tensor, eps: float | None) -> tf.Tensor:
    squared_length = tf.reduce_sum(tf.square(vector))
    if eps is not None:
        return vector * tf.math.rsqrt(squared_length + eps)
    # A zero vector would stay zero for ever, so restart from a fixed vector without symmetries.
    size = vector.shape.as_list()[-1]
    restart = np.cos(np.arange(size))[None]
    restart = tf.constant(restart / np.linalg.norm(restart), vector.dtype)
    return tf.where(tf.equal(squared_length, 0), restart, vector * tf.math.rsqrt(squared_length))
