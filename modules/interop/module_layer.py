"""The class behind `as_keras_layer`."""

import contextlib
import functools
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
from .._core.private_tf import tf_functions, tf_variables
from ..base import AbstractModule
from ..custom_getters import mixed_precision
from ..layers import keywords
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
        self._takes_flag = keywords.takes(module, "is_training")
        self._has_weights = False
        self._casts_weights = False

    @tf_functions.hidden_from_autograph
    def __call__(self, *args: Argument, **kwargs: Argument) -> Nest:
        """Builds the layer from the arguments, since `build` would only get their shapes."""
        if not self._has_weights:
            self._share_weights(args, {k: v for k, v in kwargs.items() if k != "training"})
        return super().__call__(*args, **kwargs)

    def build(self, input_shape: Nest) -> None:
        """Makes the variables for inputs of the layer's own type."""
        if not self._has_weights:
            placeholder = functools.partial(keras.KerasTensor, dtype=self.compute_dtype)
            self._share_weights((keras.tree.map_shape_structure(placeholder, input_shape),), {})

    def call(
        self, inputs: Nest, *args: Argument, training: bool | None = None, **kwargs: Argument
    ) -> Nest:
        """Calls the module. As in Keras's own layers, a frozen one is never in training."""
        if self._takes_flag:
            kwargs.setdefault("is_training", self.trainable and training is not None and training)
        module = self.module if tf.executing_eagerly() else _with_autograph(self.module)
        with use_getter(mixed_precision()) if self._casts_weights else contextlib.nullcontext():
            return module(inputs, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        """Raises, since a module has no configuration from which Keras could construct it."""
        raise NotImplementedError(
            f"Keras cannot construct {self.module.scope_name} again, so a model with it cannot be "
            "saved whole or cloned. Use model.save_weights, or model.export for serving."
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
