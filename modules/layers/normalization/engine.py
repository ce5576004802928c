"""The batch normalisation behind `BatchNorm` and `BatchNormV2`."""

import abc
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ... import errors, initializers
from ..._core import flags, meshes, replicas, state
from ..._core.hints import CustomGetter, Flag, Nest, Scalar, Weight
from ..._core.private_tf import tf_ops
from ..._core.roles import STATE
from ..._core.store import StoredVariable
from .. import checks, unused
from ..tied_weights import WeightAttribute
from ..weighted import ByKey, WeightedModule
from . import across_replicas, fused, statistics
from .statistics import cast

_KEYS = tf.compat.v1.GraphKeys
_MOVING = {
    **statistics.PER_REPLICA,
    "collections": (_KEYS.GLOBAL_VARIABLES, _KEYS.MOVING_AVERAGE_VARIABLES),
}


class BatchNormEngine(WeightedModule):
    """Normalises over the axes that a subclass picks, and keeps moving statistics."""

    GAMMA = "gamma"
    BETA = "beta"
    MOVING_MEAN = "moving_mean"
    MOVING_VARIANCE = "moving_variance"
    POSSIBLE_INITIALIZER_KEYS = frozenset({GAMMA, BETA, MOVING_MEAN, MOVING_VARIANCE})
    POSSIBLE_PARTITIONER_KEYS = frozenset({GAMMA, BETA})
    POSSIBLE_REGULARIZER_KEYS = frozenset({GAMMA, BETA})

    _gamma = WeightAttribute(GAMMA)
    _beta = WeightAttribute(BETA)
    _moving_mean = WeightAttribute(MOVING_MEAN)
    _moving_variance = WeightAttribute(MOVING_VARIANCE)
    _mixes_examples = True
    _cross_replica = False  # Also for a module from a pickle that has no such field.

    def __init__(
        self,
        offset: bool,
        scale: bool,
        decay_rate: Scalar,
        eps: Scalar,
        initializers: ByKey,
        partitioners: ByKey,
        regularizers: ByKey,
        update_ops_collection: str | None,
        fused: bool,
        name: str,
        custom_getter: CustomGetter = None,
        cross_replica: bool = False,
    ) -> None:
        super().__init__(initializers=initializers, name=name, custom_getter=custom_getter)
        self._partitioners = checks.check_callables(
            "partitioners", partitioners, self.POSSIBLE_PARTITIONER_KEYS, self.scope_name
        )
        self._regularizers = checks.check_callables(
            "regularizers", regularizers, self.POSSIBLE_REGULARIZER_KEYS, self.scope_name
        )
        unused.refuse_absent_weights(self, has_gamma=scale or fused, has_beta=offset or fused)
        self._offset = offset
        self._scale = scale
        self._decay_rate = decay_rate
        self._eps = eps
        self._update_ops_collection = update_ops_collection
        self._fused = fused
        self._cross_replica = cross_replica

    @abc.abstractmethod
    def _variable_shape(self, inputs: tf.Tensor, axis: tuple[int, ...]) -> list[int]:
        """The shape in which each of the variables is stored."""

    @abc.abstractmethod
    def _statistics_hook(
        self, inputs: tf.Tensor, axis: tuple[int, ...], use_batch_stats: Flag, dtype: tf.DType
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Calls `_build_statistics`, whose arguments differ between the two classes."""

    def _normalize(
        self, inputs: tf.Tensor, axis: tuple[int, ...], is_training: Flag, test_local_stats: Flag
    ) -> tf.Tensor:
        owner = self.scope_name
        dtype = statistics.statistics_dtype(inputs, owner)
        is_training = flags.as_flag(is_training, "is_training", owner)
        test_local_stats = flags.as_flag(test_local_stats, "test_local_stats", owner)
        use_batch_stats = flags.either(is_training, test_local_stats)
        eps = self._eps
        if self._fused:
            eps = (tf.maximum if tf_ops.is_tensor(eps) else max)(eps, fused.MIN_EPS)

        is_real = statistics.real_elements(self, inputs, axis)
        if is_real is None and self._has_kernel_for(inputs):
            moving = self._moving_statistics(inputs, axis, dtype)
            weights = [*self._scale_and_offset(inputs, axis, dtype), *moving]
            (channel_axis,) = set(range(inputs.shape.rank)).difference(axis)
            outputs, mean, variance = fused.normalize(
                inputs, channel_axis, weights, eps, use_batch_stats
            )
        else:
            mean, variance = self._statistics_hook(inputs, axis, use_batch_stats, dtype)
            gamma, beta = self._scale_and_offset(inputs, axis, dtype)
            shape = broadcast_shape(inputs, axis)
            mean, variance, beta, gamma = (
                _shaped(_whole(cast(each, dtype)), shape) for each in (mean, variance, beta, gamma)
            )
            outputs = statistics.standardize(cast(inputs, dtype), mean, variance, beta, gamma, eps)
            outputs = cast(outputs, inputs.dtype.base_dtype)
            if self._fused and is_training is not False:  # The fused kernel's variance is unbiased.
                count = statistics.count(inputs, axis, dtype, is_real)
                count = across_replicas.total(count, owner) if self._is_shared() else count
                variance *= count / tf.maximum(count - 1, 1)

        if is_training is False:
            return outputs
        stored = [state.find(key) for key in (self.MOVING_MEAN, self.MOVING_VARIANCE)]

        def steps() -> list[tf.Tensor]:
            moves = self._where_statistics_move(inputs, axis, is_training, is_real)
            return self._steps(stored, [mean, variance], moves)

        return state.update(stored, steps, outputs, self._update_ops_collection, subtract=True)

    def _is_shared(self) -> bool:
        """Whether the batch is spread over several replicas."""
        return self._cross_replica and across_replicas.are_several()

    def _has_kernel_for(self, inputs: tf.Tensor) -> bool:
        if not self._fused or self._is_shared() or inputs.dtype.base_dtype not in fused.DTYPES:
            return False
        if meshes.current() is not None:  # DTensor cannot run it on a batch that is split.
            return False
        # The kernel takes its own statistics, so it would bypass a subclass that overrides them.
        hook = self._build_statistics
        return hook.__module__.startswith(f"{__package__}.") and not tf_ops.is_tensor(self._eps)

    def _moving_statistics(
        self, inputs: tf.Tensor, axis: tuple[int, ...], dtype: tf.DType
    ) -> tuple[Weight, Weight]:
        shape = self._variable_shape(inputs, axis)
        mean = self._weight(self.MOVING_MEAN, STATE, shape, dtype, initializers.zeros, **_MOVING)
        variance = self._weight(
            self.MOVING_VARIANCE, STATE, shape, dtype, initializers.ones, **_MOVING
        )
        return mean, variance

    def _batch_or_moving_statistics(
        self, inputs: tf.Tensor, axis: tuple[int, ...], use_batch_stats: Flag, dtype: tf.DType
    ) -> tuple[tf.Tensor, tf.Tensor]:
        moving = self._moving_statistics(inputs, axis, dtype)
        shape = broadcast_shape(inputs, axis)
        use_batch_stats = flags.as_flag(use_batch_stats, "use_batch_stats", self.scope_name)
        is_real, shared = statistics.real_elements(self, inputs, axis), None
        if use_batch_stats is not False and self._is_shared():  # Replicas cannot meet in a branch.
            shared = across_replicas.moments(cast(inputs, dtype), axis, self.scope_name, is_real)
        choose = flags.choose if meshes.current() is None else _choose_without_branch
        mean, variance = choose(
            use_batch_stats,
            lambda: shared or statistics.moments(cast(inputs, dtype), axis, is_real),
            lambda: tuple(tf.reshape(_whole(each), shape) for each in moving),
        )
        return mean, variance

    def _scale_and_offset(
        self, inputs: tf.Tensor, axis: tuple[int, ...], dtype: tf.DType
    ) -> tuple[Weight | None, Weight | None]:
        """Gamma and beta. In fused mode both exist, and those that were not wanted are frozen."""
        shape = self._variable_shape(inputs, axis)
        dtype = dtype if self._fused else inputs.dtype.base_dtype
        gamma = beta = None
        if self._offset or self._fused:
            beta = self._weight(
                self.BETA, "bias", shape, dtype, initializers.zeros, trainable=self._offset
            )
        if self._scale or self._fused:
            gamma = self._weight(
                self.GAMMA, "scale", shape, dtype, initializers.ones, trainable=self._scale
            )
        return gamma, beta

    def _where_statistics_move(
        self, inputs: tf.Tensor, axis: tuple[int, ...], is_training: Flag, is_real: tf.Tensor | None
    ) -> Flag:
        """`is_training`, but false for a statistic that the batch has no elements for."""
        # A batch may be all padding, or empty, as a replica's is at the end of an epoch.
        if is_real is None and inputs.shape.num_elements() and not self._is_shared():
            return is_training
        size = statistics.count(inputs, axis, tf.float32, is_real)
        size = across_replicas.total(size, self.scope_name) if self._is_shared() else size
        if is_real is not None:
            size = tf.reshape(size, self._variable_shape(inputs, axis))
        return tf.logical_and(is_training, size > 0)

    def _steps(
        self, moving: list[StoredVariable], of_batch: list[tf.Tensor], moves: Flag
    ) -> list[tf.Tensor]:
        """What to subtract from the moving statistics, to move them towards the batch's."""
        steps = []
        for stored, target in zip(moving, of_batch, strict=True):
            value = state.value_of(stored)
            target = _shaped(cast(target, value.dtype), value.shape.as_list())
            step = statistics.decay_step(value, target, self._decay_rate)
            steps.append(step if moves is True else _zero_unless(moves, step))
        return replicas.mean_where_they_meet(steps)

    def _present(self, variable: Weight) -> Weight:
        """A variable as the properties give it."""
        return variable

    def _optional(self, key: str, option: str) -> Weight:
        if (variable := self._present_weight(key)) is None:
            raise errors.Error(f"{self.scope_name} has no {key}. Construct it with {option}=True.")
        return self._present(variable)

    @property
    def moving_mean(self) -> Weight:
        """The moving mean, in a shape that broadcasts against the input."""
        return self._present(self._present_weight(self.MOVING_MEAN))

    @property
    def moving_variance(self) -> Weight:
        """The moving variance, in a shape that broadcasts against the input."""
        return self._present(self._present_weight(self.MOVING_VARIANCE))

    @property
    def beta(self) -> Weight:
        """The offset, in a shape that broadcasts against the input."""
        return self._optional(self.BETA, "offset")

    @property
    def gamma(self) -> Weight:
        """The scale, in a shape that broadcasts against the input."""
        return self._optional(self.GAMMA, "scale")


def broadcast_shape(inputs: tf.Tensor, axis: tuple[int, ...]) -> list[int]:
    """The shape of `inputs`, with 1 for each of `axis`."""
    return [1 if index in axis else size for index, size in enumerate(inputs.shape.as_list())]


def _whole(value: Weight | None) -> Any:
    return value if value is None else meshes.replicated(value)


def _shaped(value: Weight | None, shape: list[int]) -> Any:
    return value if value is None or value.shape.rank == len(shape) else tf.reshape(value, shape)


def _choose_without_branch(
    flag: Flag, if_true: Callable[[], Nest], if_false: Callable[[], Nest]
) -> Nest:
    """`flags.choose` for a mesh, where `tf.cond` has no gradient."""
    if isinstance(flag, bool):
        return flags.choose(flag, if_true, if_false)
    return tuple(meshes.where(flag, *pair) for pair in zip(if_true(), if_false(), strict=True))


def _zero_unless(flag: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    return meshes.where(flag, value, tf.zeros_like(value))
