"""The module that turns `tf.feature_column`s into one dense tensor."""

from .module import DenseFeatures

__all__ = ["DenseFeatures"]
