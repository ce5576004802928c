"""Cores made from one other thing: a core, a feed-forward model or a foreign cell."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .._core import meshes
from .._core.hints import Argument, CustomGetter, Layer, Nest, ShapeLike, TensorLike
from ..layers import keywords
from ..layers.wrapper import Wrapper
from ..util import scope_of
from . import keras_cell
from .arguments import State
from .core import RNNCore, state_name


class CoreWrapper(Wrapper, RNNCore):
    """A core that has the sizes and the initial states of the core that it wraps."""

    def __init__(self, core: RNNCore, name: str, custom_getter: CustomGetter = None) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        self._core = core

    def _forwards_to(self) -> list[Layer]:
        return [self._core]

    def initial_state(self, *args: Argument, **kwargs: Argument) -> State:
        """Returns the wrapped core's initial state."""
        return self._core.initial_state(*args, **kwargs)

    def zero_state(self, *args: Argument, **kwargs: Argument) -> State:
        """Returns the wrapped core's state of zeros."""
        return self._core.zero_state(*args, **kwargs)

    @property
    def state_size(self) -> Nest:
        """The shapes of one example's state."""
        return self._core.state_size

    @property
    def output_size(self) -> Nest:
        """The shapes of one example's output."""
        return self._core.output_size


class CoreWithExtraBuildArgs(CoreWrapper):
    """Calls `core` with these further arguments at every step."""

    def __init__(self, core: RNNCore, *args: Argument, **kwargs: Argument) -> None:
        super().__init__(core, f"{core.module_name}_extra_args")
        self._args = args
        self._kwargs = kwargs

    def _build(self, inputs: Nest, state: State) -> tuple[Nest, State]:
        return self._core(inputs, state, *self._args, **self._kwargs)

    def initial_state(self, *args: Argument, **kwargs: Argument) -> State:
        """Returns the wrapped core's initial state; a trainable one is named after this wrapper."""
        if len(args) < 6:  # `name` is the sixth positional argument.
            kwargs["name"] = kwargs.get("name") or state_name(self)
        return self._core.initial_state(*args, **kwargs)


class ResidualCore(CoreWrapper):
    """Adds the input of a core to its output. Keyword arguments of a call go to the core.

    >>> core = snt.ResidualCore(snt.GRU(5))
    >>> output, state = core(tf.ones([2, 5]), core.initial_state(2))
    >>> output.shape
    TensorShape([2, 5])
    """

    def __init__(
        self, base_core: RNNCore, name: str = "residual_core", custom_getter: CustomGetter = None
    ) -> None:
        super().__init__(base_core, name, custom_getter=custom_getter)

    def _build(self, inputs: Nest, prev_state: State, **kwargs: Argument) -> tuple[Nest, State]:
        """Takes one step; nested inputs and outputs are added leaf by leaf."""
        outputs, state = self._core(inputs, prev_state, **kwargs)
        return tf.nest.map_structure(self._add, inputs, outputs), state

    def _add(self, inputs: TensorLike, outputs: tf.Tensor) -> tf.Tensor:
        inputs = tf.convert_to_tensor(inputs)
        try:
            tf.broadcast_static_shape(inputs.shape, outputs.shape)
        except ValueError:
            raise ValueError(
                f"{self.scope_name} cannot add inputs of shape {inputs.shape} to outputs of shape "
                f"{outputs.shape}. Give the core the size of its inputs, or use "
                "snt.SkipConnectionCore."
            ) from None
        return inputs + outputs


class SkipConnectionCore(CoreWrapper):
    """Joins the input of a core to its output. Keyword arguments of a call go to the core.

    >>> core = snt.SkipConnectionCore(snt.GRU(3), input_shape=[5])
    >>> core.output_size
    TensorShape([8])

    Args:
        base_core: The core to wrap.
        input_shape: The shape of one example's input, if `output_size` is needed before a call.
    """

    def __init__(
        self,
        base_core: RNNCore,
        input_shape: ShapeLike | None = None,
        name: str = "skip_connection_core",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(base_core, name, custom_getter=custom_getter)
        self._input_shape = None if input_shape is None else tf.TensorShape(input_shape)

    def _build(self, inputs: Nest, prev_state: State, **kwargs: Argument) -> tuple[Nest, State]:
        """Takes one step; the input comes first along the last axis of the output."""
        outputs, state = self._core(inputs, prev_state, **kwargs)
        joined = concatenate(inputs, outputs)
        if self._input_shape is None and not tf.nest.is_nested(inputs):
            self._input_shape = tf.TensorShape(inputs.shape)[1:]
        return joined, state

    @property
    def output_size(self) -> tf.TensorShape:
        """The shape of one example's output."""
        if self._input_shape is None:
            raise ValueError(
                f"{self.scope_name} cannot know its output size before it has seen an input. "
                "Pass input_shape to the constructor, or call the core first."
            )
        return concatenated_size(self._input_shape, self._core.output_size)


def concatenate(*structures: Nest) -> Nest:
    """Joins equally nested tensors along their last axis."""
    return tf.nest.map_structure(
        lambda *leaves: tf.concat(list(map(meshes.whole_examples, leaves)), axis=-1), *structures
    )


def concatenated_size(*sizes: Nest) -> Nest:
    """Returns the size of what `concatenate` makes of tensors with these sizes."""

    def join(*leaves: int | ShapeLike) -> tf.TensorShape:
        shapes = [tf.TensorShape(leaf).as_list() for leaf in leaves]
        return tf.TensorShape([*shapes[0][:-1], sum(shape[-1] for shape in shapes)])

    return tf.nest.map_structure(join, *sizes)


class ModelRNN(Wrapper, RNNCore):
    """A core that ignores its inputs, and applies `model` to its state at every step.

    Keyword arguments of a call go to the model.

    >>> core = snt.ModelRNN(snt.Linear(3))
    >>> output, state = core(None, tf.ones([2, 3]))
    >>> output.shape
    TensorShape([2, 3])
    """

    def __init__(
        self, model: Any, name: str = "model_rnn", custom_getter: CustomGetter = None
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        if not callable(model):
            raise TypeError(f"{self.scope_name}: model must be a module, but is {model!r}.")
        if not hasattr(model, "output_size"):
            raise AttributeError(
                f"{self.scope_name}: the state takes its size from model.output_size, which "
                f"{model!r} lacks. Use a module that has one, such as snt.Linear."
            )
        self._model = model

    def _build(self, inputs: Nest, prev_state: State, **kwargs: Argument) -> tuple[Nest, State]:
        """Returns `model(prev_state)`, as the output and as the next state."""
        state = self._model(prev_state, **kwargs)
        return state, state

    def _forwards_to(self) -> list[Layer]:
        return [self._model]

    @property
    def state_size(self) -> Nest:
        """The model's output size."""
        return self._model.output_size

    @property
    def output_size(self) -> Nest:
        """The model's output size."""
        return self._model.output_size


class RNNCellWrapper(RNNCore):
    """Makes a core of a Keras or TensorFlow 1 cell: `cell_ctor(*args, **kwargs)`.

    >>> core = snt.RNNCellWrapper(tf.keras.layers.GRUCell, 8)
    >>> output, state = core(tf.ones([2, 5]), core.initial_state(2))
    >>> output.shape
    TensorShape([2, 8])

    A `name` among the keywords names the core as well as the cell. A Keras cell, which may be
    `StackedRNNCells`, gets `is_training` as `training`.

    Each unroll draws new masks for a Keras cell's `dropout` and `recurrent_dropout`. It keeps them
    for all its steps, including those of any unroll inside it. The masks follow `snt.use_seed` or
    `tf.random.set_seed`, not the cell's `seed`. Each step draws its own masks if you write the loop
    yourself, or if only the step is a `tf.function`.
    """

    def __init__(self, cell_ctor: Callable[..., Any], *args: Argument, **kwargs: Argument) -> None:
        super().__init__(name=kwargs.get("name"))
        with scope_of(self):
            self._cell = cell_ctor(*args, **kwargs)

    def _build(self, inputs: Nest, prev_state: State, **kwargs: Argument) -> tuple[Nest, State]:
        """Takes one step of the cell, with any keyword arguments, such as Keras's `training`."""
        cell = self._cell
        if not keywords.is_keras(cell):
            return cell(inputs, prev_state, **kwargs)
        if "is_training" in kwargs and keywords.says_training(cell):
            flag = kwargs.pop("is_training")
            kwargs.setdefault("training", keywords.for_keras(flag, self.scope_name))
        keras_cell.supply_masks(cell, RNNCellWrapper)
        outputs, state = cell(inputs, prev_state, **kwargs)
        if len(getattr(cell, "cells", ())) == 1:  # A stack of one returns its cell's state bare.
            state = tf.nest.pack_sequence_as(prev_state, tf.nest.flatten(state))
        return outputs, state

    def _forwards_to(self) -> list[Layer]:
        translated = [lambda *, is_training: None] if keywords.is_keras(self._cell) else []
        return [self._cell, *translated]

    @property
    def state_size(self) -> Nest:
        """The cell's state size."""
        return self._cell.state_size

    @property
    def output_size(self) -> Nest:
        """The cell's output size."""
        return self._cell.output_size


def wrap_rnn_cell_class(
    cell_class: type, base: type[RNNCellWrapper] = RNNCellWrapper
) -> type[RNNCellWrapper]:
    """Returns a subclass of `base` with the name and the constructor arguments of `cell_class`."""

    def __init__(self: RNNCellWrapper, *args: Argument, **kwargs: Argument) -> None:
        base.__init__(self, cell_class, *args, **kwargs)

    members = {"__init__": __init__, "__doc__": cell_class.__doc__}
    return type(cell_class.__name__, (base,), members)
