"""Sestet: neural network modules for TensorFlow."""

import importlib as _importlib
import typing as _typing

from . import batched, custom_getters, nest
from ._core.connections import SONNET_COLLECTION_NAME, observe_connections
from ._core.pickling import _unpickle as _unpickle
from ._core.seeds import next_seed, use_seed
from ._core.state import set_state
from ._getters.selection import select
from .adapting.adapt import adapt
from .adapting.merging import merged
from .adapting.stored_adapters import stored_adapters
from .base import AbstractModule, Module, Transposable
from .custom_getters.averaging import update_averages
from .custom_getters.pruning import renew_masks
from .custom_getters.spectral import spectral_norm
from .errors import (
    DifferentGraphError,
    Error,
    IncompatibleShapeError,
    ModuleInfoError,
    NotConnectedError,
    NotInitializedError,
    NotSupportedError,
    ParentNotBuiltError,
    UnderspecifiedError,
)
from .initializers import restore_initializer
from .interop.keras_layer import as_keras_layer
from .interop.optimizers import shard_optimizer
from .layers.attention import AttentiveRead
from .layers.bias import AddBias
from .layers.block_matrix import BlockDiagonalMatrix, BlockTriangularMatrix
from .layers.checks import check_initializers, check_partitioners, check_regularizers
from .layers.concat_linear import ConcatLinear
from .layers.constraints import OptimizationConstraints, get_lagrange_multiplier
from .layers.conv import (
    CAUSAL,
    CONSTANT_PADDING,
    FULL,
    REFLECT_PADDING,
    REVERSE_CAUSAL,
    SAME,
    SYMMETRIC_PADDING,
    VALID,
    CausalConv1D,
    Conv1D,
    Conv1DTranspose,
    Conv2D,
    Conv2DTranspose,
    Conv3D,
    Conv3DTranspose,
    DepthwiseConv2D,
    InPlaneConv2D,
    SeparableConv1D,
    SeparableConv2D,
)
from .layers.dense_features import DenseFeatures
from .layers.dropout import Dropout
from .layers.embed import Embed
from .layers.keywords import remove_unsupported_kwargs, supports_kwargs
from .layers.linear import Linear
from .layers.multi_head import AttentionCache, MultiHeadAttention
from .layers.normalization import (
    BatchNorm,
    BatchNormV2,
    GroupNorm,
    InstanceNorm,
    LayerNorm,
    MovingAverage,
    RMSNorm,
)
from .layers.pooling import AvgPool, MaxPool
from .layers.reshape import BatchFlatten, BatchReshape, FlattenTrailingDimensions
from .layers.sequential import Sequential
from .layers.spatial import AffineGridWarper, AffineWarpConstraints, GridWarper, resampler
from .layers.spectral_norm import SpectralNormWrapper, wrap_with_spectral_norm
from .layers.structure import (
    BatchApply,
    MergeDims,
    Residual,
    SelectInput,
    SliceByDim,
    TileByDim,
    merge_leading_dims,
    split_leading_dim,
)
from .layers.trainable_variable import TrainableVariable
from .rnn import (
    GRU,
    LSTM,
    ACTCore,
    BatchNormLSTM,
    BidirectionalRNN,
    Conv1DLSTM,
    Conv2DLSTM,
    DeepRNN,
    HighwayCore,
    LSTMBlockCell,
    LSTMState,
    ModelRNN,
    RelationalMemory,
    ResidualCore,
    RNNCellWrapper,
    RNNCore,
    SkipConnectionCore,
    TrainableInitialState,
    VanillaRNN,
    dynamic_unroll,
    highway_core_with_recurrent_dropout,
    lstm_with_recurrent_dropout,
    lstm_with_zoneout,
    static_unroll,
    trainable_initial_state,
)
from .template import Template, make_template
from .transforms.call_with import call_with
from .transforms.dry_run import build
from .transforms.each_weight import effective_weights
from .transforms.gradients import clip_gradient, scale_gradient
from .transforms.interception import collect_activations, intercept
from .transforms.layer_stack import LayerStack
from .transforms.pure import transform
from .transforms.remat import remat
from .transforms.specs import variable_specs
from .transforms.use_getter import read_once, use_getter
from .util import (
    auto_reuse_variables,
    custom_getter_router,
    deprecation_warning,
    get_normalized_variable_map,
    get_saver,
    get_variables_in_module,
    get_variables_in_scope,
    has_variable_scope,
    parse_string_to_constructor,
    regularization_losses,
    reopen_variable_scope,
    reuse_variables,
    root_variable_scope,
    scope_of,
    variable_map_items,
    variables_by_path,
)

__version__ = "0.2.0"

# Many programs need none of these, so each is imported at its first use.
_LAZY_PACKAGES = ("checkpoints", "compat", "nets", "report", "sonnet1")
_LAZY_NAMES = {
    "copy_variables": "checkpoints",
    "count_variables_by_type": "report",
    "format_variable_map": "report",
    "format_variables": "report",
    "load_weights": "checkpoints",
    "log_variables": "report",
    "save_weights": "checkpoints",
    "summarize_variables": "report",
    "summary": "report",
    "to_dot": "report",
}

if _typing.TYPE_CHECKING:
    from . import nets
    from .checkpoints import copy_variables, load_weights, save_weights
    from .report import (
        count_variables_by_type,
        format_variable_map,
        format_variables,
        log_variables,
        summarize_variables,
        summary,
        to_dot,
    )
else:  # A type checker that saw `__getattr__` would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name in _LAZY_PACKAGES:
            return _importlib.import_module(f".{name}", __name__)
        if name in _LAZY_NAMES:
            return getattr(__getattr__(_LAZY_NAMES[name]), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext sestet` runs: `compat.install()`, for a notebook written for Sonnet 1."""
    _importlib.import_module(".compat", __name__).install()
    _importlib.import_module(".compat.notebooks", __name__).extend(shell)


__all__ = [
    "ACTCore",
    "AbstractModule",
    "AddBias",
    "AffineGridWarper",
    "AffineWarpConstraints",
    "AttentionCache",
    "AttentiveRead",
    "AvgPool",
    "BatchApply",
    "BatchFlatten",
    "BatchNorm",
    "BatchNormLSTM",
    "BatchNormV2",
    "BatchReshape",
    "BidirectionalRNN",
    "BlockDiagonalMatrix",
    "BlockTriangularMatrix",
    "CAUSAL",
    "CONSTANT_PADDING",
    "CausalConv1D",
    "ConcatLinear",
    "Conv1D",
    "Conv1DLSTM",
    "Conv1DTranspose",
    "Conv2D",
    "Conv2DLSTM",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "DeepRNN",
    "DenseFeatures",
    "DepthwiseConv2D",
    "DifferentGraphError",
    "Dropout",
    "Embed",
    "Error",
    "FULL",
    "FlattenTrailingDimensions",
    "GRU",
    "GridWarper",
    "GroupNorm",
    "HighwayCore",
    "InPlaneConv2D",
    "IncompatibleShapeError",
    "InstanceNorm",
    "LSTM",
    "LSTMBlockCell",
    "LSTMState",
    "LayerNorm",
    "LayerStack",
    "Linear",
    "MaxPool",
    "MergeDims",
    "ModelRNN",
    "Module",
    "ModuleInfoError",
    "MovingAverage",
    "MultiHeadAttention",
    "NotConnectedError",
    "NotInitializedError",
    "NotSupportedError",
    "OptimizationConstraints",
    "ParentNotBuiltError",
    "REFLECT_PADDING",
    "REVERSE_CAUSAL",
    "RMSNorm",
    "RNNCellWrapper",
    "RNNCore",
    "RelationalMemory",
    "Residual",
    "ResidualCore",
    "SAME",
    "SONNET_COLLECTION_NAME",
    "SYMMETRIC_PADDING",
    "SelectInput",
    "SeparableConv1D",
    "SeparableConv2D",
    "Sequential",
    "SkipConnectionCore",
    "SliceByDim",
    "SpectralNormWrapper",
    "Template",
    "TileByDim",
    "TrainableInitialState",
    "TrainableVariable",
    "Transposable",
    "UnderspecifiedError",
    "VALID",
    "VanillaRNN",
    "adapt",
    "as_keras_layer",
    "auto_reuse_variables",
    "batched",
    "build",
    "call_with",
    "check_initializers",
    "check_partitioners",
    "check_regularizers",
    "clip_gradient",
    "collect_activations",
    "copy_variables",
    "count_variables_by_type",
    "custom_getter_router",
    "custom_getters",
    "deprecation_warning",
    "dynamic_unroll",
    "effective_weights",
    "format_variable_map",
    "format_variables",
    "get_lagrange_multiplier",
    "get_normalized_variable_map",
    "get_saver",
    "get_variables_in_module",
    "get_variables_in_scope",
    "has_variable_scope",
    "highway_core_with_recurrent_dropout",
    "intercept",
    "load_weights",
    "log_variables",
    "lstm_with_recurrent_dropout",
    "lstm_with_zoneout",
    "make_template",
    "merge_leading_dims",
    "merged",
    "nest",
    "nets",
    "next_seed",
    "observe_connections",
    "parse_string_to_constructor",
    "read_once",
    "regularization_losses",
    "remat",
    "remove_unsupported_kwargs",
    "renew_masks",
    "reopen_variable_scope",
    "resampler",
    "restore_initializer",
    "reuse_variables",
    "root_variable_scope",
    "save_weights",
    "scale_gradient",
    "scope_of",
    "select",
    "set_state",
    "shard_optimizer",
    "spectral_norm",
    "split_leading_dim",
    "static_unroll",
    "stored_adapters",
    "summarize_variables",
    "summary",
    "supports_kwargs",
    "to_dot",
    "trainable_initial_state",
    "transform",
    "update_averages",
    "use_getter",
    "use_seed",
    "variable_map_items",
    "variable_specs",
    "variables_by_path",
    "wrap_with_spectral_norm",
]
