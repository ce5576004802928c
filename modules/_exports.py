"""The names of `sestet` that are imported at their first use: a program pays for what it uses."""

from . import _on_demand

FOLDERS = (
    *("batched", "checkpoints", "compat", "custom_getters", "interop", "layers", "nets"),
    *("report", "rnn", "transforms"),
)

# Each file, and the names that the package takes from it.
FILES = {
    "checkpoints": "load_weights save_weights",
    "checkpoints.copying": "copy_variables",
    "custom_getters.averaging": "update_averages",
    "custom_getters.lora_getter": "merge_lora",
    "custom_getters.pruning": "renew_masks",
    "custom_getters.spectral": "spectral_norm",
    "interop.keras_layer": "as_keras_layer",
    "layers.attention": "AttentiveRead",
    "layers.bias": "AddBias",
    "layers.block_matrix": "BlockDiagonalMatrix BlockTriangularMatrix",
    "layers.checks": "check_initializers check_partitioners check_regularizers",
    "layers.concat_linear": "ConcatLinear",
    "layers.constraints": "OptimizationConstraints get_lagrange_multiplier",
    "layers.conv": (
        "CAUSAL CONSTANT_PADDING FULL REFLECT_PADDING REVERSE_CAUSAL SAME SYMMETRIC_PADDING VALID "
        "CausalConv1D Conv1D Conv1DTranspose Conv2D Conv2DTranspose Conv3D Conv3DTranspose "
        "DepthwiseConv2D InPlaneConv2D SeparableConv1D SeparableConv2D"
    ),
    "layers.dense_features": "DenseFeatures",
    "layers.dropout": "Dropout",
    "layers.embed": "Embed",
    "layers.keywords": "remove_unsupported_kwargs supports_kwargs",
    "layers.linear": "Linear",
    "layers.multi_head": "AttentionCache MultiHeadAttention",
    "layers.normalization": (
        "BatchNorm BatchNormV2 GroupNorm InstanceNorm LayerNorm MovingAverage RMSNorm"
    ),
    "layers.pooling": "AvgPool MaxPool",
    "layers.reshape": "BatchFlatten BatchReshape FlattenTrailingDimensions",
    "layers.sequential": "Sequential",
    "layers.spatial": "AffineGridWarper AffineWarpConstraints GridWarper resampler",
    "layers.spectral_norm": "SpectralNormWrapper wrap_with_spectral_norm",
    "layers.structure": (
        "BatchApply MergeDims Residual SelectInput SliceByDim TileByDim merge_leading_dims "
        "split_leading_dim"
    ),
    "layers.trainable_variable": "TrainableVariable",
    "report": "summary to_dot",
    "report.variable_tables": (
        "count_variables_by_type format_variable_map format_variables log_variables "
        "summarize_variables"
    ),
    "rnn": (
        "GRU LSTM ACTCore BatchNormLSTM BidirectionalRNN Conv1DLSTM Conv2DLSTM DeepRNN "
        "HighwayCore LSTMBlockCell LSTMState ModelRNN RelationalMemory ResidualCore "
        "RNNCellWrapper RNNCore SkipConnectionCore TrainableInitialState VanillaRNN "
        "dynamic_unroll highway_core_with_recurrent_dropout lstm_with_recurrent_dropout "
        "lstm_with_zoneout static_unroll trainable_initial_state"
    ),
    "transforms.attaching": "AttachedGetter add_getter attached_getters switch_getter",
    "transforms.call_with": "call_with",
    "transforms.dry_run": "build",
    "transforms.each_weight": "effective_weights",
    "transforms.gradients": "clip_gradient scale_gradient",
    "transforms.interception": "collect_activations intercept",
    "transforms.layer_stack": "LayerStack",
    "transforms.pure": "transform",
    "transforms.remat": "remat",
    "transforms.specs": "variable_specs",
    "transforms.use_getter": "read_once use_getter",
}

_FILE_OF = {name: file for file, names in FILES.items() for name in names.split()}


def load(name: str) -> object:
    """The attribute `name` of the package."""
    if name in FOLDERS:
        return _on_demand.load(name)
    if name in _FILE_OF:
        return getattr(_on_demand.load(_FILE_OF[name]), name)
    raise AttributeError(f"module {__package__!r} has no attribute {name!r}")
