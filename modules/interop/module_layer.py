"""The class behind `as_keras_layer`."""

import contextlib
import re
import weakref
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .. import errors
from .._core import holdings, variables
from .._core.hints import Argument, Layer, Nest, Regularizer
from .._core.private_tf import keras_state, tf_functions, tf_variables
from ..base import AbstractModule
from ..custom_getters import mixed_precision
from ..layers import keras_masks, keywords
from ..transforms.use_getter import use_getter

# Keras tells weights apart by identity: it would update and penalise a variable once for each
# `keras.Variable` around it. The keys are the ids of the variables that the values keep alive.
_keras_variables: weakref.WeakValueDictionary[int, keras.Variable] = weakref.WeakValueDictionary()


class _Penalty(keras.regularizers.Regularizer):
    def __init__(self, regularizer: Regularizer) -> None:
        self._regularizer = regularizer

    def __call__(self, weight: keras.Variable) -> tf.Tensor:
        loss = self._regularizer(tf.convert_to_tensor(weight))
        return tf.zeros([]) if loss is None else loss


class _MaskOf(keras.Operation):
    """In a functional model, stands for the mask that an output will have when the model runs."""

    def __init__(self, rank: int) -> None:
        super().__init__()
        self._rank = rank

    def call(self, output: tf.Tensor) -> tf.Tensor:
        mask = keras_state.mask_of(output)
        return tf.ones(tf.shape(output)[: self._rank], tf.bool) if mask is None else mask

    def compute_output_spec(self, output: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(output.shape[: self._rank], "bool")


class ModuleLayer(keras.layers.Layer):
    """Calls a module, and shows Keras its variables."""

    def __init__(self, module: AbstractModule, **options: Argument) -> None:
        if keras.backend.backend() != "tensorflow":
            raise errors.NotSupportedError(
                f"{module.scope_name} needs the TensorFlow backend, but Keras is using "
                f"{keras.backend.backend()}. Set KERAS_BACKEND=tensorflow."
            )
        super().__init__(**options)
        self.module = module
        wraps_keras, inner = keywords.says_training(module), keywords.receiver(module, "training")
        self._takes_flag = keywords.takes(module, "is_training") and not wraps_keras
        self._takes_training = keywords.names(inner, "training") or wraps_keras
        self._has_weights = False
        self._casts_weights = False
        self._input_types: tuple[str, ...] = ()

    @property
    def trainable(self) -> bool:
        """Whether Keras trains the module's weights through this layer."""
        return bool(super().trainable)

    @trainable.setter
    def trainable(self, value: bool) -> None:
        keras.Layer.trainable.fset(self, value)
        # A layer that was made frozen has Keras variables of its own, and must now share them.
        for own in self.trainable_weights:
            known = _keras_variables.setdefault(id(own.value), own)
            known.trainable = True
            keras_state.replace_weight(self, own, known)

    @tf_functions.hidden_from_autograph
    def __call__(self, *args: Argument, **kwargs: Argument) -> Nest:
        """Builds the layer from the arguments, since `build` would only get their shapes."""
        masks = keras_masks.of(args[0] if args else kwargs.get("inputs"))
        if masks is not None:
            kwargs["keras_mask"] = masks
        if not self._has_weights:
            self._share_weights(args, {k: v for k, v in kwargs.items() if k != "training"})
        outputs = super().__call__(*args, **kwargs)
        if masks is not None and self.supports_masking:
            for output in keras.tree.flatten(outputs):
                is_symbolic = isinstance(output, keras.KerasTensor)
                if is_symbolic and (mask := keras_masks.fitting(output, masks)) is not None:
                    keras_state.with_mask(output, _MaskOf(len(mask.shape))(output))
        return outputs

    def build(self, input_shape: Nest) -> None:
        """Makes the variables for inputs of the layer's own type."""
        if not self._has_weights:
            self._share_weights((self._placeholders(input_shape),), {})

    def call(
        self,
        inputs: Nest,
        *args: Argument,
        training: bool | None = None,
        keras_mask: Nest = None,  # Not `mask`, which a caller may mean for the module alone.
        **kwargs: Argument,
    ) -> Nest:
        """Calls the module. Like Keras's batch norm, a frozen layer is never in training."""
        flag = self.trainable and training is not None and training
        if self._takes_flag:
            kwargs.setdefault("is_training", flag)
        if self._takes_training:
            kwargs["training"] = flag
        if keras_mask is not None:  # The placeholders of a trace come without their masks.
            inputs = tf.nest.map_structure(keras_masks.put_on, inputs, keras_mask)
        run = self.module if tf.executing_eagerly() else _with_autograph(self.module)
        casting = use_getter(mixed_precision()) if self._casts_weights else contextlib.nullcontext()
        with casting, keras_state.training(training if self.trainable else False):
            return keras_masks.call(
                self.module, run, (inputs, *args), kwargs, self.supports_masking
            )

    def compute_mask(self, inputs: Nest, previous_mask: Nest) -> None:
        """Leaves the masks to `call`, which sees the outputs that they have to fit."""

    def compute_output_shape(self, input_shape: Nest) -> Nest:
        """The shapes of the outputs. Finding them makes the variables, but does not run it."""
        self.build(input_shape)
        outputs = self.compute_output_spec(self._placeholders(input_shape))
        return keras.tree.map_structure(lambda each: getattr(each, "shape", None), outputs)

    def compute_output_spec(self, *args: Argument, **kwargs: Argument) -> Nest:
        """Traces the call. Going by `compute_output_shape`, Keras would lose the outputs' types."""
        return keras.Operation.compute_output_spec(self, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        """Raises, since a module has no configuration from which Keras could construct it."""
        raise NotImplementedError(
            f"Keras cannot construct {self.module.scope_name} again, so a model with it cannot be "
            "saved whole or cloned. Use model.save_weights, or model.export for serving."
        )

    def _placeholders(self, input_shape: Nest) -> Nest:
        """Inputs with the types of the first call's, or else with the layer's own."""
        types = iter(self._input_types)
        return keras.tree.map_shape_structure(
            lambda shape: keras.KerasTensor(shape, next(types, self.compute_dtype)), input_shape
        )

    def _share_weights(self, args: tuple[Argument, ...], kwargs: dict[str, Argument]) -> None:
        scope = self.module._initialized_scope()
        # Under a mixed policy, the module would store its weights in the narrow type of its inputs.
        self._casts_weights = self.compute_dtype != self.variable_dtype and all(
            each.dtype != self.compute_dtype for each in variables.stored_variables(scope.usage)
        )
        with tf_variables.outside_keras_stateless_scope(), tf.init_scope():
            if "_build" not in scope.finished:  # Another method may have connected it.
                self._trace(args, kwargs)
            for _, held, _ in holdings.held_by(self.module, lambda _: True):
                if isinstance(held, keras.Layer):
                    _keras_variables.update({id(each.value): each for each in held.variables})
            weights = {id(each.variable): each for each in variables.owned_by(self.module)}
            # Keras files list weights by position, so this order is a stored format.
            ways = variables.ways_to_variables(self.module, nearest=True)
            placed = {way.key: variable for way, variable in ways}
            self.shared = [self._share(path, weights[id(placed[path])]) for path in sorted(placed)]
        if not self.trainable:  # A model goes by the flags of the weights, not of their layer.
            for weight in self.shared:
                weight.trainable = False
        arrays = filter(_is_array, keras.tree.flatten(args[:1]))
        self._input_types = tuple(self._spec(each).dtype.name for each in arrays)
        self._has_weights = True

    def _share(self, path: str, weight: variables.Owned) -> keras.Variable:
        if not self.trainable:  # A frozen layer freezes its Keras variables, so cannot share them.
            return _as_keras(path, weight)
        known = _keras_variables.get(id(weight.variable))
        if known is None or known.trainable != weight.trainable:
            known = _keras_variables[id(weight.variable)] = _as_keras(path, weight)
        return known

    def _trace(self, args: tuple[Argument, ...], kwargs: dict[str, Argument]) -> None:
        """Has the module make its variables, without running it: no statistic moves."""
        leaves = tf.nest.flatten((args, kwargs))
        specs = {i: self._spec(leaf) for i, leaf in enumerate(leaves) if _is_array(leaf)}

        @tf_functions.hidden_from_autograph
        def first_call(tensors: dict[int, tf.Tensor]) -> None:
            filled = [tensors.get(i, leaf) for i, leaf in enumerate(leaves)]
            positional, named = tf.nest.pack_sequence_as((args, kwargs), filled)
            with tf.variable_creator_scope(_create_outside_function):
                self.call(*positional, training=True, **named)

        tf.function(first_call).get_concrete_function(specs)

    def _spec(
        self, array: tf.Tensor | tf.SparseTensor | np.ndarray | keras.KerasTensor
    ) -> tf.TypeSpec:
        dtype = keras.backend.standardize_dtype(array.dtype)
        if keras.backend.is_float_dtype(dtype) and self.autocast:
            dtype = self.compute_dtype
        sparse = isinstance(array, tf.SparseTensor) or getattr(array, "sparse", False)
        return (tf.SparseTensorSpec if sparse else tf.TensorSpec)(array.shape, dtype)


def _with_autograph(module: AbstractModule) -> Layer:
    """Keras traces with AutoGraph off, but `_build` may branch on a tensor as in `tf.function`."""

    # AutoGraph's `tf_convert` would not convert the module itself, so give it a function.
    def call(*args: Argument, **kwargs: Argument) -> Nest:
        return module(*args, **kwargs)

    return tf_functions.with_autograph_on(call)


def _create_outside_function(
    next_creator: Callable[..., tf.Variable], **options: Argument
) -> tf.Variable:
    """Creates distributed Keras weights outside the trace, which cannot initialize replicas."""
    lift = tf.distribute.has_strategy() and callable(options.get("initial_value"))
    with tf.init_scope() if lift else contextlib.nullcontext():
        return next_creator(**options)


def _is_array(value: object) -> bool:
    return bool(tf.is_tensor(value)) or isinstance(value, (np.ndarray, keras.KerasTensor))


def _as_keras(path: str, weight: variables.Owned) -> keras.Variable:
    # An optimizer names its slots after this, and older TensorFlow allows no "@" or "[" there.
    name = ".".join(re.findall(r"[A-Za-z0-9_-]+", path))
    shared = keras.Variable(weight.variable, trainable=weight.trainable, autocast=False, name=name)
    if shared.value is not weight.variable:
        raise errors.NotSupportedError(
            f"Keras {keras.__version__} would train a copy of {weight.variable.name}, not the "
            'variable itself. Run: pip install "keras>=3.10"'
        )
    shared.constraint = (
        _Constraint(weight.variable.constraint) if weight.variable.constraint else None
    )
    if weight.regularizer is not None:
        shared.regularizer = _Penalty(weight.regularizer)
    return shared


class _Constraint(keras.constraints.Constraint):
    def __init__(self, constraint: Callable[[tf.Tensor], tf.Tensor]) -> None:
        self._constraint = constraint

    def __call__(self, weight: keras.Variable) -> tf.Tensor:
        return self._constraint(tf.convert_to_tensor(weight))
