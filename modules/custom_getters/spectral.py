"""Spectral normalisation: dividing a weight by its largest singular value."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from .. import initializers
from .._core import context, meshes, naming, roles, state, store_scope, training
from .._core.hints import DTypeLike, Flag, ShapeLike, TensorLike, Weight
from .._core.private_tf import tf_scopes
from .._core.request import stored_variable
from .._core.rules import EVALUATING
from .._core.store import StoredVariable
from ..initializers import PartitionInfo
from .matrices import MatrixView, widened

START_ITERS = 30


def spectral_norm(
    weight: TensorLike,
    num_iters: int = 1,
    update_collection: str | None = None,
    eps: float | None = None,
    update: bool | None = None,
    start_iters: int = START_ITERS,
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
        update: Whether `u0` moves. By default it does unless a call around this one has
            `is_training=False`. Inside `custom_getters.evaluating()` it never does.
        start_iters: The number of further iterations in a call that finds `u0` still at zero. With
            0, it starts as a random vector instead, and the first estimates are too low.

    Returns:
        A dict of the normalised weight `"w_bar"`, the estimate `"sigma"` and the vector `"u0"`.
        The gradient flows through `sigma`. A weight of zeros stays zeros.

    >>> normalise = snt.Module(lambda w: snt.spectral_norm(w)["sigma"])
    >>> round(float(normalise(tf.linalg.diag([3.0, 1.0]))), 3)
    3.0
    """
    check_options(num_iters, eps, update, start_iters)
    name = naming.join(tf_scopes.current_scope().name, "u0")
    weight, view = as_matrix(weight, [-1], name)
    # The weight may depend on the module's inputs, so an initializer cannot iterate on it.
    start = initializers.zeros if start_iters else random_start
    given = {"shape": (1, view.columns), "dtype": tf.float32, "initializer": start}
    given["trainable"] = False
    vector = store_scope.get_variable("u0", roles.STATE, given, is_companion=True)
    options = num_iters, eps, moves(update), update_collection, start_iters
    return normalise(weight, view, vector, name, *options)


def check_options(num_iters: int, eps: float | None, update: bool | None, start_iters: int) -> None:
    """Refuses settings with which power iteration cannot work."""
    if not hasattr(num_iters, "__index__") or num_iters < 1:
        raise ValueError(f"Spectral norm: num_iters must be 1 or more, but got {num_iters!r}.")
    if isinstance(eps, (int, float)) and eps < 0:
        raise ValueError(f"Spectral norm: eps must not be negative, but got {eps!r}.")
    if tf.is_symbolic_tensor(update):
        raise TypeError(
            "Spectral norm: update must be True, False or None, but got a symbolic tensor. Leave "
            "it out, and give the tensor to the model as is_training."
        )
    if not hasattr(start_iters, "__index__") or start_iters < 0:
        raise ValueError(f"Spectral norm: start_iters must be 0 or more, but got {start_iters!r}.")


def moves(update: bool | None) -> Flag:
    """Whether the running call moves a vector that has this setting of `update`."""
    if context.is_switched_on(EVALUATING):
        return False
    if update is not None:
        return bool(update)
    is_training = training.is_training()
    return True if is_training is None else is_training


def as_matrix(
    weight: TensorLike, column_axes: Sequence[int], vector_name: str
) -> tuple[tf.Tensor, MatrixView]:
    """The weight as a tensor, and the view in which it is a matrix."""
    weight = tf.convert_to_tensor(weight)
    dtype = weight.dtype.base_dtype
    if not (dtype.is_floating and weight.shape.rank and weight.shape.is_fully_defined()):
        raise ValueError(
            f"Spectral norm ({vector_name}) needs a floating-point weight with at least one axis "
            f"and a known shape, but got {dtype.name} of shape {weight.shape}."
        )
    return weight, MatrixView(weight.shape, column_axes)


def random_start(
    shape: ShapeLike, dtype: DTypeLike, partition_info: PartitionInfo | None = None
) -> tf.Tensor:
    """The initializer of a vector that has had no iteration."""
    return initializers.truncated_normal(1.0)(shape, dtype)


def iterated_start(weight: tf.Tensor, view: MatrixView, num_iters: int) -> tf.Tensor:
    """A random vector after so many iterations on `weight`."""
    matrix = view.to_matrix(widened(weight))
    vector = tf.cast(random_start((1, view.columns), tf.float32), matrix.dtype)
    return _iterated(matrix, vector, num_iters)


def normalise(
    weight: tf.Tensor,
    view: MatrixView,
    vector: Weight,
    vector_name: str,
    num_iters: int,
    eps: float | None,
    update: Flag,
    update_collection: str | None,
    iters_from_zero: int = 0,
) -> dict[str, tf.Tensor]:
    """`spectral_norm`, for the vector that was read under the name `vector_name`."""
    dtype, wide = weight.dtype.base_dtype, widened(weight)
    matrix = view.to_matrix(wide)
    constant, start = tf.stop_gradient(matrix), tf.cast(vector, wide.dtype)
    u = start
    if iters_from_zero:
        u = _iterated(constant, u, tf.where(tf.reduce_all(tf.equal(u, 0)), iters_from_zero, 0))
    u, v = _power_iteration(constant, u, num_iters, eps)
    sigma = tf.reduce_sum(tf.matmul(v, matrix) * u)
    w_bar = wide / tf.where(sigma > 0, sigma, tf.ones_like(sigma))
    results = {"w_bar": w_bar, "sigma": sigma, "u0": u}
    results = {key: tf.cast(value, dtype) for key, value in results.items()}
    if update is False:
        return results

    def new_vector() -> list[tf.Tensor]:
        return [tf.cast(u if update is True else meshes.where(update, u, start), tf.float32)]

    return state.update([_stored(vector_name, vector)], new_vector, results, update_collection)


def _stored(name: str, vector: Weight) -> StoredVariable:
    """Finds the vector's record.

    In graph mode the vector may lie outside all modules, and a getter may have renamed it.
    """
    stored = stored_variable(name)
    if stored is None and isinstance(vector, tf.Variable):
        stored = stored_variable(naming.without_index(vector.name)) or StoredVariable(name, vector)
    return stored or state.find(naming.leaf(name))


def _iterated(matrix: tf.Tensor, u: tf.Tensor, num_iters: int | tf.Tensor) -> tf.Tensor:
    """`u` after many iterations, which a loop keeps from making the graph large."""
    matrix = tf.stop_gradient(matrix)

    def step(done: tf.Tensor, u: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return done + 1, _power_iteration(matrix, u, 1, None)[0]

    start = 0, tf.stop_gradient(u)
    return tf.stop_gradient(tf.while_loop(lambda done, _: done < num_iters, step, start)[1])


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
    restart = meshes.constant(tf.constant(restart / np.linalg.norm(restart), vector.dtype))
    return meshes.where(
        tf.equal(squared_length, 0), restart, vector * tf.math.rsqrt(squared_length)
    )
