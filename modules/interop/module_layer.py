"""The class behind `as_keras_layer`."""

import contextlib
import dataclasses
import re
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .. import errors
from .._core import context, meshes, variables
from .._core import training as training_flag
from .._core.hints import Argument, Layer, Nest, Regularizer
from .._core.private_tf import keras_state, tf_functions, tf_graphs
from ..base import AbstractModule, Module
from ..custom_getters import mixed_precision
from ..layers import keras_masks, keywords
from ..transforms import dry_run
from ..transforms.cached_tensors import DryTensors
from ..transforms.specs import variable_specs
from ..transforms.use_getter import BlockGetter, applying
from . import older_weights, recipes, stateless

# Keras tells weights apart by identity: it would update and penalise a variable once for each
# `keras.Variable` around it. A key has the id of the variable that the value keeps alive, and
# whether the module trains it: an adapted module may have frozen what its base trains.
_keras_variables: weakref.WeakValueDictionary[tuple[int, bool], keras.Variable] = (
    weakref.WeakValueDictionary()
)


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


@dataclasses.dataclass(frozen=True)
class _FirstCall:
    """The arguments that a layer was built from, with a spec for each array."""

    args: tuple[Argument, ...]
    kwargs: dict[str, Argument]


@keras.saving.register_keras_serializable("sestet")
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
        self._first_call: _FirstCall | None = None
        self._casts_weights = False
        self._paths: tuple[str, ...] = ()  # Of the weights.

    @property
    def trainable(self) -> bool:
        """Whether Keras trains the module's weights through this layer."""
        return bool(super().trainable)

    @trainable.setter
    def trainable(self, value: bool) -> None:
        keras.Layer.trainable.fset(self, value)
        # A layer that was made frozen has Keras variables of its own, and must now share them.
        for own in self.trainable_weights:
            known = _keras_variables.setdefault((id(own.value), True), own)
            known.trainable = True
            keras_state.replace_weight(self, own, known)

    @tf_functions.hidden_from_autograph
    def __call__(self, *args: Argument, **kwargs: Argument) -> Nest:
        """Builds the layer from the arguments, since `build` would only get their shapes."""
        masks = keras_masks.of(args[0] if args else kwargs.get("inputs"))
        if masks is not None:
            kwargs["keras_mask"] = masks
        if self._first_call is None:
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
        if self._first_call is None:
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
        casting = (
            applying(BlockGetter(mixed_precision()))
            if self._casts_weights
            else contextlib.nullcontext()
        )
        keras_flag = keras_state.training(training if self.trainable else False)
        phase = training_flag.stated(kwargs.get("is_training", flag))
        with casting, keras_flag, phase, self._on_given_values(), self._adding_inner_losses():
            return keras_masks.call(
                self.module, run, (inputs, *args), kwargs, self.supports_masking
            )

    def _on_given_values(self) -> contextlib.AbstractContextManager[None]:
        """Under `stateless_call`, has the module read and write the values that were given."""
        scope = keras_state.stateless_scope()
        if scope is None:
            return contextlib.nullcontext()
        return stateless.in_scope(scope, self.module, self.weights)

    @contextlib.contextmanager
    def _adding_inner_losses(self) -> Iterator[None]:
        """Makes the losses that the module's Keras layers add in a block this layer's own."""
        with keras_state.taking_losses() as losses:
            yield
        for loss in losses:
            if tf.is_symbolic_tensor(loss) and loss.graph is not tf_graphs.default_graph():
                raise errors.NotSupportedError(
                    f"A Keras layer in {self.module.scope_name} adds a loss inside a loop, branch "
                    "or inner tf.function, which the loss cannot leave. Call that layer outside "
                    "it, as snt.static_unroll does, or remove its activity_regularizer or add_loss."
                )
            self.add_loss(loss)

    def compute_mask(self, inputs: Nest, previous_mask: Nest) -> None:
        """Leaves the masks to `call`, which sees the outputs that they have to fit."""

    def compute_output_shape(self, input_shape: Nest) -> Nest:
        """The shapes of the outputs. Finding them makes the variables, but does not run it."""
        self.build(input_shape)
        outputs = self.compute_output_spec(self._placeholders(input_shape))
        return keras.tree.map_structure(lambda each: getattr(each, "shape", None), outputs)

    def compute_output_spec(self, *args: Argument, **kwargs: Argument) -> Nest:
        """Traces the call. Going by `compute_output_shape`, Keras would lose the outputs' types."""
        with DryTensors().removed():
            return keras.Operation.compute_output_spec(self, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        """How to construct the layer again. It raises unless that would give the same module."""
        options = {"name": self.name, "trainable": self.trainable, "autocast": self.autocast}
        config = {
            **options,
            "dtype": keras.dtype_policies.serialize(self.dtype_policy),
            "activity_regularizer": keras.regularizers.serialize(self.activity_regularizer),
            "supports_masking": self.supports_masking,
            "paths": list(self._paths),
            "module": recipes.write(self.module, self.module.scope_name),
        }
        with context.isolated():  # The twin must not use up the names of later modules.
            twin = self._constructed(config, made={})
            ours, theirs = self._shapes(self), self._shapes(twin)
        if differences := sorted({path for path, _ in ours ^ theirs}):
            raise recipes.refusal(
                self.module.scope_name,
                f"its constructor and this layer's call would give other variables: {differences}",
                "If it was changed after its construction, construct it as it is now.",
            )
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ModuleLayer":
        """A layer with a new module. The layers of one model share what they shared before."""
        return cls._constructed(config, keras_state.objects_made_so_far())

    @classmethod
    def _constructed(cls, config: dict[str, Any], made: dict[Hashable, Any]) -> "ModuleLayer":
        options = dict(config)
        module, paths, masks = map(options.pop, ("module", "paths", "supports_masking"))
        layer = cls(recipes.read(module, made), **options)
        layer._paths, layer.supports_masking = tuple(paths), masks
        return layer

    def get_build_config(self) -> dict[str, Any] | None:
        """The arguments of the first call. Keras would keep only the shape of the first."""
        if (call := self._first_call) is None:
            return None
        return {"call": recipes.write((call.args, call.kwargs), self.module.scope_name)}

    def build_from_config(self, config: dict[str, Any]) -> None:
        """Makes the variables."""
        if config and self._first_call is None:
            self._share_weights(*recipes.read(config["call"], {}))
            self.build(None)

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        """Takes the weights from a Keras file, also if Sestet 0.1 listed them in another way."""
        if not (self._first_call and older_weights.load(self, store)):
            super().load_own_variables(store)

    def _shapes(self, layer: "ModuleLayer") -> set[tuple[str, tuple[int, ...]]]:
        """The variables that `layer` would have after this one's first call."""
        if self._first_call is None:
            return set()

        def train(*args: Argument, **kwargs: Argument) -> None:
            layer.call(*args, training=True, **kwargs)

        layer._casts_weights, holder = self._casts_weights, Module(train)
        holder.module = layer.module
        with keras_state.outside_stateless_scope():
            specs = variable_specs(holder, *self._first_call.args, **self._first_call.kwargs)
        return {(path.removeprefix("module/"), tuple(x.shape)) for path, x in specs.items()}

    def _placeholders(self, input_shape: Nest) -> Nest:
        """Inputs with the types of the first call's, or else with the layer's own."""
        first = self._first_call.args[:1] if self._first_call else ()
        types = (x.dtype.name for x in tf.nest.flatten(first) if isinstance(x, tf.TypeSpec))
        return keras.tree.map_shape_structure(
            lambda shape: keras.KerasTensor(shape, next(types, self.compute_dtype)), input_shape
        )

    def _share_weights(self, args: tuple[Argument, ...], kwargs: dict[str, Argument]) -> None:
        scope = self.module._initialized_scope()
        args, kwargs = tf.nest.map_structure(self._spec, (args, kwargs))
        # Under a mixed policy, the module would store its weights in the narrow type of its inputs.
        self._casts_weights = self.compute_dtype != self.variable_dtype and all(
            each.dtype != self.compute_dtype for each in variables.stored_variables(scope.record)
        )
        with keras_state.outside_stateless_scope(), tf.init_scope():
            if "_build" not in scope.finished:  # Another method may have connected it.
                self._trace(args, kwargs)
            if meshes.under(each.variable for each in variables.owned_by(self.module)):
                raise errors.NotSupportedError(
                    f"{self.module.scope_name} is on a mesh, and cannot be a Keras layer: Keras "
                    "keeps its batches and metrics on one device. Call the module itself in a "
                    "tf.function, and train it with an optimizer from snt.shard_optimizer."
                )
            inner = variables.keras_layers(self.module)
            _keras_variables.update(
                {(id(x.value), x.trainable): x for layer in inner for x in layer.variables}
            )
            self._list_weights()
        self._first_call = _FirstCall(args, kwargs)

    def _list_weights(self) -> None:
        weights = {id(each.variable): each for each in variables.owned_by(self.module)}
        self.shared = [self._share(key, weights[id(each)]) for key, each in self._in_order()]
        if not self.trainable:  # A model goes by the flags of the weights, not of their layer.
            for weight in self.shared:
                weight.trainable = False

    def _in_order(self) -> list[tuple[str, tf.Variable]]:
        """Keras files list weights by position, so this order is a stored format."""
        ways = variables.ways_to_variables(self.module, nearest=True)
        paths = {id(variable): path for path, variable in variables.by_path(self.module).items()}
        # A Keras layer in the module has other keys once it is loaded, since it comes built.
        saved = {path: position for position, path in enumerate(self._paths)}
        ways.sort(key=lambda pair: (saved.get(paths[id(pair[1])], len(saved)), pair[0].key))
        self._paths = tuple(paths[id(variable)] for _, variable in ways)
        return [(way.key, variable) for way, variable in ways]

    def _share(self, path: str, weight: variables.Owned) -> keras.Variable:
        if not self.trainable:  # A frozen layer freezes its Keras variables, so cannot share them.
            return _as_keras(path, weight)
        key = id(weight.variable), weight.trainable
        known = _keras_variables.get(key)
        if known is None or known.trainable != weight.trainable:
            known = _keras_variables[key] = _as_keras(path, weight)
        return known

    def _trace(self, args: tuple[Argument, ...], kwargs: dict[str, Argument]) -> None:
        """Has the module make its variables, without running it: no statistic moves."""

        def first_call(*args: Argument, **kwargs: Argument) -> None:
            with tf.variable_creator_scope(_create_outside_function):
                self.call(*args, training=True, **kwargs)

        dry_run.trace(first_call, (args, kwargs))

    def _spec(self, array: Argument) -> Argument:
        """The spec of a tensor or array, as `call` will get it. Anything else stays as it is."""
        if not (tf.is_tensor(array) or isinstance(array, np.ndarray | keras.KerasTensor)):
            return array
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
