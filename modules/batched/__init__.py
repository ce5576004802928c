"""Variables with one value, or one stack, for each example in a batch."""

from .numpy_backend import NumpyBackend
from .tensorflow_backend import TensorFlowBackend
from .variables import Variable, VariableAllocation

__all__ = ["NumpyBackend", "TensorFlowBackend", "Variable", "VariableAllocation"]
