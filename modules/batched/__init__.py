"""Variables with one value, or one stack, for each example in a batch."""

from typing import TYPE_CHECKING

from .. import _on_demand

if TYPE_CHECKING:
    from .numpy_backend import NumpyBackend
    from .tensorflow_backend import TensorFlowBackend
    from .variables import Variable, VariableAllocation

_on_demand.defer_imports()

__all__ = ["NumpyBackend", "TensorFlowBackend", "Variable", "VariableAllocation"]
