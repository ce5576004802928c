"""The module that turns `tf.feature_column`s into one dense tensor."""

from typing import TYPE_CHECKING

from ... import _on_demand

if TYPE_CHECKING:
    from .module import DenseFeatures

_on_demand.defer_imports()

__all__ = ["DenseFeatures"]
