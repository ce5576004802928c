"""Batch normalisation, over given axes or by data format."""

from collections.abc import Sequence

import tensorflow as tf

from ... import errors
from ..._core.hints import CustomGetter, Flag, Scalar, TensorLike, Weight
from .. import checks
from ..shapes import known_rank
from ..weighted import ByKey
from .engine import BatchNormEngine, broadcast_shape

_CHANNELS_LAST = {2: "NC", 3: "NWC", 4: "NHWC", 5: "NDHWC"}


class BatchNorm(BatchNormEngine):
    """Batch normalisation (Ioffe and Szegedy, 2015) over any axes.

    Training normalises with the batch's statistics, and updates the moving ones as part of the
    call. Evaluation normalises with the moving ones, so each example's output is its own. Steps
    that a Keras mask hides count in neither the batch's statistics nor the moving ones.

    The variables have the rank of the input. `gamma` and `moving_variance` start at one, `beta` and
    `moving_mean` at zero. Only `gamma` and `beta` take partitioners and regularizers.

    After `n` training steps, the starting values of the moving statistics still have the weight
    `decay_rate ** n`. That falls below 1% after 44 steps at the default, and after 4,603 steps at
    0.999.

    In a graph the update runs whenever the call's outputs do, once in each `session.run`. By
    default it is not in `UPDATE_OPS`, so a program that also runs that collection does not update
    twice. To run the updates separately, pass `update_ops_collection`.

    Args:
        axis: The axes to take statistics over; by default all but the last.
        offset: Whether to add a learned `beta`.
        scale: Whether to multiply by a learned `gamma`.
        decay_rate: The share of a moving statistic that an update keeps.
        eps: Added to the variance.
        update_ops_collection: A collection in which a graph's update ops wait for you to run them.
            Eagerly, and inside functions, loops and branches, they still run with the call.
        fused: Whether to use the fused kernel, on NHWC or NCHW images. Then `gamma` and `beta`
            both exist, frozen unless wanted, the moving variance follows the unbiased estimate,
            and `eps` is at least 1.001e-5.
        cross_replica: Whether the batch is that of all replicas of a `tf.distribute` strategy
            together. They cannot meet inside a loop, a branch or an inner `tf.function`.

    >>> norm = snt.BatchNorm(decay_rate=0.5, eps=0.0)
    >>> norm(tf.constant([[1.0], [3.0]]), is_training=True).numpy().round(3).tolist()
    [[-1.0], [1.0]]
    >>> norm.moving_mean.numpy().tolist()
    [[1.0]]
    """

    def __init__(
        self,
        axis: Sequence[int] | None = None,
        offset: bool = True,
        scale: bool = False,
        decay_rate: Scalar = 0.9,
        eps: Scalar = 1e-3,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        update_ops_collection: str | None = None,
        fused: bool = False,
        name: str = "batch_norm",
        custom_getter: CustomGetter = None,
        cross_replica: bool = False,
    ) -> None:
        weights = initializers, partitioners, regularizers
        super().__init__(
            offset,
            scale,
            decay_rate,
            eps,
            *weights,
            update_ops_collection,
            fused,
            name,
            custom_getter=custom_getter,
            cross_replica=cross_replica,
        )
        if axis is not None and not hasattr(axis, "__len__"):
            raise TypeError(f"{self.scope_name}: axis must be a list of axes, but got {axis!r}.")
        self._axis = None if axis is None else tuple(axis)

    def _build(
        self, input_batch: TensorLike, is_training: Flag, test_local_stats: Flag = False
    ) -> tf.Tensor:
        """Normalises a batch. Each flag is a `bool` or a boolean tensor.

        Args:
            input_batch: The batch.
            is_training: Whether to use the batch's statistics and update the moving ones.
            test_local_stats: Whether to use the batch's statistics outside training too.
        """
        inputs = checks.as_tensor(input_batch)
        return self._normalize(inputs, self._axes_of(inputs), is_training, test_local_stats)

    def _axes_of(self, inputs: tf.Tensor) -> tuple[int, ...]:
        owner, rank = self.scope_name, known_rank(inputs, self.scope_name)
        axis = tuple(range(rank - 1)) if self._axis is None else self._axis
        if self._axis == ():
            raise ValueError(f"{owner}: axis is empty. Name at least one, or pass None.")
        if len(axis) > rank or not all(0 <= each < rank for each in axis):
            raise errors.IncompatibleShapeError(
                f"{owner}: axis is {list(axis)}, but the input of shape {inputs.shape} has the "
                f"axes 0 to {rank - 1}."
            )
        if self._fused and rank != 4:
            raise NotImplementedError(
                f"{owner}: fused=True needs an input of rank 4, but got shape {inputs.shape}. "
                "BatchNormV2 fuses ranks 2 to 5."
            )
        if self._fused and axis not in ((0, 1, 2), (0, 2, 3)):
            raise ValueError(
                f"{owner}: fused=True needs axis [0, 1, 2] or [0, 2, 3], but got {list(axis)}."
            )
        if None in broadcast_shape(inputs, axis):
            raise ValueError(
                f"{owner}: only the axes {list(axis)} may have an unknown size, but the input has "
                f"shape {inputs.shape}. Give the others with tf.ensure_shape."
            )
        return axis

    def _build_statistics(
        self,
        input_batch: tf.Tensor,
        axis: Sequence[int],
        use_batch_stats: Flag,
        stat_dtype: tf.DType,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean and variance to normalise with. Subclasses may override it."""
        return self._batch_or_moving_statistics(
            input_batch, tuple(axis), use_batch_stats, stat_dtype
        )

    def _statistics_hook(
        self, inputs: tf.Tensor, axis: tuple[int, ...], use_batch_stats: Flag, dtype: tf.DType
    ) -> tuple[tf.Tensor, tf.Tensor]:
        self._mean_shape = broadcast_shape(inputs, axis)  # For overrides that make the variables.
        return self._build_statistics(inputs, axis, use_batch_stats, dtype)

    def _variable_shape(self, inputs: tf.Tensor, axis: tuple[int, ...]) -> list[int]:
        return broadcast_shape(inputs, axis)


class BatchNormV2(BatchNormEngine):
    """Batch normalisation (Ioffe and Szegedy, 2015) of each channel.

    It takes a data format where `BatchNorm` takes axes, and its variables are vectors. `BatchNorm`
    describes their keys and the other arguments.

    Args:
        data_format: One of `SUPPORTED_DATA_FORMATS`; by default the channels come last.
        fused: As for `BatchNorm`, but for every data format.

    >>> norm = snt.BatchNormV2(decay_rate=0.0, eps=2.0)
    >>> _ = norm(tf.constant([[1.0], [3.0]]), is_training=True)
    >>> norm(tf.constant([[8.0]]), is_training=False).numpy().round(3).tolist()
    [[3.0]]
    """

    SUPPORTED_DATA_FORMATS = frozenset({*_CHANNELS_LAST.values(), "NCW", "NCHW", "NCDHW"})

    def __init__(
        self,
        data_format: str | None = None,
        offset: bool = True,
        scale: bool = False,
        decay_rate: Scalar = 0.9,
        eps: Scalar = 1e-3,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        update_ops_collection: str | None = None,
        fused: bool = True,
        name: str = "batch_norm",
        custom_getter: CustomGetter = None,
        cross_replica: bool = False,
    ) -> None:
        weights = initializers, partitioners, regularizers
        super().__init__(
            offset,
            scale,
            decay_rate,
            eps,
            *weights,
            update_ops_collection,
            fused,
            name,
            custom_getter=custom_getter,
            cross_replica=cross_replica,
        )
        if data_format is not None and data_format not in self.SUPPORTED_DATA_FORMATS:
            raise ValueError(
                f"{self.scope_name}: data_format must be None or one of "
                f"{sorted(self.SUPPORTED_DATA_FORMATS)}, but got {data_format!r}."
            )
        self._data_format = data_format

    def _build(
        self, input_batch: TensorLike, is_training: Flag, test_local_stats: Flag = False
    ) -> tf.Tensor:
        """Normalises a batch. The arguments are those of `BatchNorm`."""
        inputs = checks.as_tensor(input_batch)
        data_format = self._format_of(inputs)
        self._axis = axis = tuple(i for i, letter in enumerate(data_format) if letter != "C")
        outputs = self._normalize(inputs, axis, is_training, test_local_stats)
        self._data_format, self._expanded_mean_shape = data_format, broadcast_shape(inputs, axis)
        return outputs

    def _format_of(self, inputs: tf.Tensor) -> str:
        owner, rank = self.scope_name, known_rank(inputs, self.scope_name)
        data_format = self._data_format or _CHANNELS_LAST.get(rank, "")
        if not data_format or len(data_format) != rank:
            wanted = f"{len(data_format)}, for {data_format}" if data_format else "2 to 5"
            raise errors.IncompatibleShapeError(
                f"{owner}: the input must have rank {wanted}, but has shape {inputs.shape}."
            )
        if inputs.shape.as_list()[data_format.index("C")] is None:
            raise TypeError(
                f"{owner}: the number of channels is unknown in the {data_format} input of shape "
                f"{inputs.shape}. Give it with tf.ensure_shape."
            )
        return data_format

    def _build_statistics(
        self, input_batch: tf.Tensor, use_batch_stats: Flag, stat_dtype: tf.DType
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean and variance to normalise with. Subclasses may override it."""
        return self._batch_or_moving_statistics(
            input_batch, self._axis, use_batch_stats, stat_dtype
        )

    def _statistics_hook(
        self, inputs: tf.Tensor, axis: tuple[int, ...], use_batch_stats: Flag, dtype: tf.DType
    ) -> tuple[tf.Tensor, tf.Tensor]:
        return self._build_statistics(inputs, use_batch_stats, dtype)

    def _variable_shape(self, inputs: tf.Tensor, axis: tuple[int, ...]) -> list[int]:
        return [size for index, size in enumerate(inputs.shape.as_list()) if index not in axis]

    def _present(self, variable: Weight) -> tf.Tensor:
        return tf.reshape(variable, self._expanded_mean_shape)


# Sonnet 1 programs get the default initializers by calling these.
create_beta_initializer = create_mean_initializer = tf.compat.v1.zeros_initializer
create_gamma_initializer = create_variance_initializer = tf.compat.v1.ones_initializer
