"""What a convolutional network has to know about its normalization modules."""

import inspect

from ..._core.hints import Layer
from ...layers import keywords
from ...layers.normalization import BatchNorm, BatchNormV2, GroupNorm, InstanceNorm, RMSNorm


def is_batch_norm(normalizer: Layer) -> bool:
    """Whether `normalizer` is one of the two batch norms, or of a subclass."""
    return isinstance(normalizer, BatchNorm | BatchNormV2)


def requires_is_training(normalizer: Layer) -> bool:
    """Whether `normalizer` is a batch norm that cannot be called without `is_training`."""
    if not isinstance(normalizer, BatchNorm | BatchNormV2):
        return False
    flag = inspect.signature(normalizer._build).parameters.get("is_training")
    return flag is not None and flag.default is flag.empty


def takes_channels_last(normalizer: Layer) -> bool:
    """Whether a newly constructed `normalizer` is known to take its last axis for the channels."""
    if isinstance(normalizer, BatchNorm):
        return normalizer._axis is None
    if isinstance(normalizer, BatchNormV2):
        return normalizer._data_format is None
    if keywords.is_keras(normalizer):
        return getattr(normalizer, "axis", None) in (-1, [-1])
    return isinstance(normalizer, GroupNorm | InstanceNorm | RMSNorm)


def says_training(normalizer: Layer) -> bool:
    """Whether `normalizer` is a Keras layer, whose word for `is_training` is `training`."""
    return keywords.is_keras(normalizer) and keywords.says_training(normalizer)


def has_variables(normalizer: Layer) -> bool:
    """Whether `normalizer`, which has been called, made any variable."""
    return bool(getattr(normalizer, "variables", ()))
