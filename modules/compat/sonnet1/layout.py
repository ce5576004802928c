"""The files of `sonnet.python` in 1.36, and where each of their public names lives in Sestet.

A file maps each of Sestet's modules (`""` is the top level) to the names that it supplies.
"""

_HELPERS = "compat.sonnet1.helpers"
_ERRORS = (
    "DifferentGraphError Error IncompatibleShapeError ModuleInfoError NotConnectedError "
    "NotInitializedError NotSupportedError ParentNotBuiltError UnderspecifiedError"
)
_AFFINE = "create_beta_initializer create_gamma_initializer"
_STATISTICS = f"{_AFFINE} create_mean_initializer create_variance_initializer"
_IMAGE_FORMATS = "DATA_FORMAT_NCHW DATA_FORMAT_NHWC SUPPORTED_2D_DATA_FORMATS"

FILES: dict[str, dict[str, str]] = {
    "custom_getters": {
        "custom_getters": "Context non_trainable override_args override_default_args "
        "restore_initializer stop_gradient"
    },
    "custom_getters.bayes_by_backprop": {
        "custom_getters.bayes_by_backprop": "EstimatorModes adaptive_gaussian_prior_builder "
        "analytic_kl_builder bayes_by_backprop_getter diagonal_gaussian_posterior_builder "
        "fixed_gaussian_prior_builder get_total_kl_cost get_variable_metadata inverse_softplus "
        "scale_variable_initializer stochastic_kl_builder"
    },
    "custom_getters.context": {"custom_getters": "Context"},
    "custom_getters.non_trainable": {"custom_getters": "non_trainable"},
    "custom_getters.override_args": {"custom_getters": "override_args override_default_args"},
    "custom_getters.restore_initializer": {"custom_getters": "restore_initializer"},
    "custom_getters.stop_gradient": {"custom_getters": "stop_gradient"},
    "modules": {},
    "modules.attention": {"layers.attention": "AttentionOutput AttentiveRead"},
    "modules.base": {
        "": f"AbstractModule Module Transposable observe_connections {_ERRORS}",
        _HELPERS: "get_connection_stack get_module_stack",
    },
    "modules.base_errors": {"": _ERRORS},
    "modules.base_info": {
        "_core.connections": "ConnectedSubGraph ModuleInfo SONNET_COLLECTION_NAME"
    },
    "modules.basic": {
        "": "AddBias BatchApply BatchFlatten BatchReshape ConcatLinear FlattenTrailingDimensions "
        "Linear MergeDims SelectInput SliceByDim TileByDim TrainableVariable merge_leading_dims "
        "split_leading_dim",
        "layers.bias": "calculate_bias_shape",
        _HELPERS: "create_bias_initializer create_linear_initializer",
    },
    "modules.basic_rnn": {"": "BidirectionalRNN DeepRNN ModelRNN VanillaRNN"},
    "modules.batch_norm": {"": "BatchNorm", _HELPERS: _STATISTICS},
    "modules.batch_norm_v2": {"": "BatchNormV2", _HELPERS: _STATISTICS},
    "modules.block_matrix": {"layers.block_matrix": "BlockDiagonalMatrix BlockTriangularMatrix"},
    "modules.clip_gradient": {"": "clip_gradient"},
    "modules.conv": {
        "": "CAUSAL CONSTANT_PADDING FULL REFLECT_PADDING REVERSE_CAUSAL SAME SYMMETRIC_PADDING "
        "VALID CausalConv1D Conv1D Conv1DTranspose Conv2D Conv2DTranspose Conv3D Conv3DTranspose "
        "DepthwiseConv2D InPlaneConv2D SeparableConv1D SeparableConv2D",
        "layers.conv.padding": "ALLOWED_PADDINGS ALLOWED_PADDING_VALUES CONV_OP_ALLOWED_PADDINGS",
        _HELPERS: "create_bias_initializer create_weight_initializer DATA_FORMAT_NCW "
        "DATA_FORMAT_NWC DATA_FORMAT_NCDHW DATA_FORMAT_NDHWC SUPPORTED_1D_DATA_FORMATS "
        f"SUPPORTED_3D_DATA_FORMATS {_IMAGE_FORMATS}",
    },
    "modules.embed": {"": "Embed"},
    "modules.gated_rnn": {
        "": "BatchNormLSTM Conv1DLSTM Conv2DLSTM GRU HighwayCore LSTM LSTMBlockCell LSTMState "
        "highway_core_with_recurrent_dropout lstm_with_recurrent_dropout lstm_with_zoneout",
        "rnn.conv_lstm": "ConvLSTM",
        "rnn.dropout": "RecurrentDropoutWrapper ZoneoutWrapper",
    },
    "modules.layer_norm": {"": "LayerNorm", _HELPERS: _AFFINE},
    "modules.moving_average": {"": "MovingAverage"},
    "modules.nets": {
        "nets": "AlexNet AlexNetFull AlexNetMini CompressiveTransformer ConvNet2D "
        "ConvNet2DTranspose Dilation MLP TransformerTower TransformerXL VectorQuantizer "
        "VectorQuantizerEMA future_mask identity_kernel_initializer "
        "noisy_identity_kernel_initializer"
    },
    "modules.nets.alexnet": {"nets": "AlexNet AlexNetFull AlexNetMini"},
    "modules.nets.convnet": {"nets": "ConvNet2D ConvNet2DTranspose", _HELPERS: _IMAGE_FORMATS},
    "modules.nets.dilation": {
        "nets": "Dilation identity_kernel_initializer noisy_identity_kernel_initializer"
    },
    "modules.nets.mlp": {"nets": "MLP"},
    "modules.nets.transformer": {
        "nets": "CompressiveTransformer TransformerTower TransformerXL future_mask",
        "nets.transformer.attention": "MultiheadAttention simple_attention",
        "nets.transformer.blocks": "ResidualDropoutWrapper default_mlp",
        "nets.transformer.compressors": "ConvCompressor PoolCompressor",
        "nets.transformer.positions": "create_mask get_position_encodings rel_shift",
        "nets.transformer.state": "AttentionState CompressedMemoryState",
    },
    "modules.nets.vqvae": {"nets": "VectorQuantizer VectorQuantizerEMA"},
    "modules.optimization_constraints": {
        "layers.constraints": "LAGRANGE_MULTIPLIERS OptimizationConstraints get_lagrange_multiplier"
    },
    "modules.pondering_rnn": {"": "ACTCore"},
    "modules.relational_memory": {"": "RelationalMemory"},
    "modules.residual": {"": "Residual ResidualCore SkipConnectionCore"},
    "modules.rnn_core": {
        "": "RNNCellWrapper RNNCore TrainableInitialState trainable_initial_state",
        "rnn.wrappers": "wrap_rnn_cell_class",
        _HELPERS: "with_doc",
    },
    "modules.scale_gradient": {"": "scale_gradient"},
    "modules.sequential": {"": "Sequential"},
    "modules.spatial_transformer": {"": "AffineGridWarper AffineWarpConstraints GridWarper"},
    "modules.spectral_normalization": {
        "": "SpectralNormWrapper spectral_norm wrap_with_spectral_norm"
    },
    "modules.util": {
        "": "check_initializers check_partitioners check_regularizers count_variables_by_type "
        "custom_getter_router deprecation_warning format_variable_map format_variables "
        "get_normalized_variable_map get_saver get_variables_in_module get_variables_in_scope "
        "has_variable_scope log_variables parse_string_to_constructor remove_unsupported_kwargs "
        "reuse_variables summarize_variables supports_kwargs variable_map_items",
        "transforms.gradients": "convert_gradient_to_tensor",
        "_core.naming": "name_for_callable to_snake_case",
        "layers.keywords": "MAYBE_SUPPORTED NOT_SUPPORTED SUPPORTED",
        "util": "get_variable_scope_name",
        _HELPERS: "notify_about_new_variables sort_by_name",
    },
    "ops": {},
    "ops.initializers": {"": "restore_initializer"},
    "ops.nest": {
        "nest": "assert_same_structure assert_shallow_structure flatten flatten_dict_items "
        "flatten_iterable flatten_up_to is_iterable is_sequence map map_up_to pack_iterable_as "
        "pack_sequence_as",
        _HELPERS: "with_deprecation_warning",
    },
}
