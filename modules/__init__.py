"""Sestet: neural network modules for TensorFlow."""

from . import custom_getters, nest, nets
from .base import AbstractModule, Module, Transposable, regularization_losses
from .call_time import call_with, use_getter
from .checkpoints import load_weights, save_weights
from .checks import check_initializers, check_partitioners, check_regularizers
from .connections import SONNET_COLLECTION_NAME, observe_connections
from .copying import copy_variables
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
from .keras_layer import as_keras_layer
from .layers.conv import *  # noqa: F403
from .layers.linear import Linear
from .layers.normalization import *  # noqa: F403
from .layers.reshape import BatchFlatten, BatchReshape, FlattenTrailingDimensions
from .layers.sequential import Sequential
from .layers.spectral_norm import SpectralNormWrapper, wrap_with_spectral_norm
from .layers.structure import *  # noqa: F403
from .layers.trainable_variable import TrainableVariable
from .restoring import restore_initializer
from .rnn import *  # noqa: F403
from .signatures import (
    deprecation_warning,
    parse_string_to_constructor,
    remove_unsupported_kwargs,
    supports_kwargs,
)
from .tables import (
    count_variables_by_type,
    format_variable_map,
    format_variables,
    log_variables,
    summarize_variables,
)
from .template import Template, make_template
from .util import (
    auto_reuse_variables,
    custom_getter_router,
    get_normalized_variable_map,
    get_saver,
    get_variables_in_module,
    get_variables_in_scope,
    has_variable_scope,
    reopen_variable_scope,
    reuse_variables,
    root_variable_scope,
    variable_map_items,
)

__all__ = [
    "AbstractModule",
    "BatchFlatten",
    "BatchReshape",
    "DifferentGraphError",
    "Error",
    "FlattenTrailingDimensions",
    "IncompatibleShapeError",
    "Linear",
    "Module",
    "ModuleInfoError",
    "NotConnectedError",
    "NotInitializedError",
    "NotSupportedError",
    "ParentNotBuiltError",
    "SONNET_COLLECTION_NAME",
    "Sequential",
    "SpectralNormWrapper",
    "Template",
    "TrainableVariable",
    "Transposable",
    "UnderspecifiedError",
    "as_keras_layer",
    "auto_reuse_variables",
    "call_with",
    "check_initializers",
    "check_partitioners",
    "check_regularizers",
    "copy_variables",
    "count_variables_by_type",
    "custom_getter_router",
    "custom_getters",
    "deprecation_warning",
    "format_variable_map",
    "format_variables",
    "get_normalized_variable_map",
    "get_saver",
    "get_variables_in_module",
    "get_variables_in_scope",
    "has_variable_scope",
    "load_weights",
    "log_variables",
    "make_template",
    "nest",
    "nets",
    "observe_connections",
    "parse_string_to_constructor",
    "regularization_losses",
    "remove_unsupported_kwargs",
    "reopen_variable_scope",
    "restore_initializer",
    "reuse_variables",
    "root_variable_scope",
    "save_weights",
    "spectral_norm",
    "summarize_variables",
    "supports_kwargs",
    "use_getter",
    "variable_map_items",
    "wrap_with_spectral_norm",
]
