"""Root mean square normalisation."""

import tensorflow as tf

from ... import initializers
from ..._core import meshes
from ..._core.hints import CustomGetter, Scalar, TensorLike
from .. import checks, unused
from ..shapes import last_size
from ..weighted import ByKey, WeightedModule
from .statistics import cast, statistics_dtype


class RMSNorm(WeightedModule):
    """Computes `inputs / sqrt(mean(inputs ** 2) + eps) * gamma`, with the mean over the last axis.

    `gamma` starts at one. For half-precision inputs it is float32, and so is the arithmetic.

    Args:
        scale: Whether there is a `gamma`.
        eps: Added to the mean square.

    >>> snt.RMSNorm()(tf.constant([[1.0, 7.0]])).numpy().round(3)
    array([[0.2, 1.4]], dtype=float32)
    """

    POSSIBLE_INITIALIZER_KEYS = frozenset({"gamma"})

    def __init__(
        self,
        scale: bool = True,
        eps: Scalar = 1e-6,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        custom_getter: CustomGetter = None,
        name: str = "rms_norm",
    ) -> None:
        super().__init__(
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            custom_getter=custom_getter,
            name=name,
        )
        if scale not in (True, False):  # Other libraries take the size first.
            raise TypeError(
                f"{self.scope_name}: scale must be True or False, but got {scale!r}. The size "
                "comes from the input: write snt.RMSNorm()."
            )
        unused.refuse_absent_weights(self, has_gamma=scale, has_beta=False)
        self._scale = scale
        self._eps = eps

    def _build(self, inputs: TensorLike) -> tf.Tensor:
        """Normalises each vector along the last axis."""
        inputs = checks.as_tensor(inputs)
        dtype, size = statistics_dtype(inputs, self.scope_name), last_size(inputs, self.scope_name)
        x = cast(meshes.whole_examples(inputs), dtype)
        x *= tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + self._eps)
        if self._scale:
            gamma = self._weight("gamma", "scale", [size], dtype, initializers.ones)
            x *= cast(meshes.replicated(gamma), dtype)
        return cast(x, inputs.dtype.base_dtype)
