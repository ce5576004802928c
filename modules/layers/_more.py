"""Exports of the layers that have a file each."""

from ..gradients import clip_gradient, scale_gradient
from .attention import AttentiveRead
from .bias import AddBias
from .block_matrix import BlockDiagonalMatrix, BlockTriangularMatrix
from .concat_linear import ConcatLinear
from .constraints import OptimizationConstraints, get_lagrange_multiplier
from .embed import Embed

__all__ = [
    "AddBias",
    "AttentiveRead",
    "BlockDiagonalMatrix",
    "BlockTriangularMatrix",
    "ConcatLinear",
    "Embed",
    "OptimizationConstraints",
    "clip_gradient",
    "get_lagrange_multiplier",
    "scale_gradient",
]
