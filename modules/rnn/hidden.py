"""Cores whose whole state is their last output: the vanilla RNN, the GRU and the highway core."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ..layers.linear import Linear
from ..scopes import CustomGetter
from ..weighted import ByKey, WeightedModule
from . import arguments, cell_math, recurrence, whole_sequence
from .core import RNNCore


class _HiddenStateCore(WeightedModule, RNNCore):
    def __init__(self, hidden_size: int, **options: Any) -> None:
        super().__init__(**options)
        self._hidden_size = arguments.count(self, "hidden_size", hidden_size)

    def _product(self, values: tf.Tensor, key: str, rows: int) -> tf.Tensor:
        return tf.matmul(values, self._weight(key, [rows, self._hidden_size], values.dtype))

    def _affine(self, hidden: tf.Tensor, weight_key: str, bias_key: str) -> tf.Tensor:
        product = self._product(hidden, weight_key, self._hidden_size)
        return product + self._weight(bias_key, [self._hidden_size], hidden.dtype)

    @property
    def state_size(self) -> tf.TensorShape:
        """The shape of one example's state."""
        return tf.TensorShape([self._hidden_size])

    @property
    def output_size(self) -> tf.TensorShape:
        """The shape of one example's output."""
        return tf.TensorShape([self._hidden_size])


class VanillaRNN(_HiddenStateCore):
    """The plain recurrent core: `activation(linear(input) + linear(state))`.

    >>> core = snt.VanillaRNN(8)
    >>> output, state = core(tf.ones([2, 5]), core.initial_state(2))
    >>> output.shape
    TensorShape([2, 8])

    `initializers`, `partitioners` and `regularizers` hold a dict for each `Linear`, under
    `in_to_hidden` and `hidden_to_hidden`.
    """

    IN_TO_HIDDEN = "in_to_hidden"
    HIDDEN_TO_HIDDEN = "hidden_to_hidden"
    POSSIBLE_INITIALIZER_KEYS = frozenset({IN_TO_HIDDEN, HIDDEN_TO_HIDDEN})

    def __init__(
        self,
        hidden_size: int,
        activation: Callable[[tf.Tensor], tf.Tensor] = tf.tanh,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        name: str = "vanilla_rnn",
    ) -> None:
        super().__init__(
            hidden_size,
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            name=name,
        )
        if not callable(activation):
            raise TypeError(
                f"{self.scope_name}: activation must be a function, but is {activation!r}. "
                "Pass tf.identity for none."
            )
        self._activation = activation
        with self._enter_variable_scope(check_same_graph=False):
            self._in_to_hidden, self._hidden_to_hidden = (
                Linear(
                    self._hidden_size,
                    initializers=self._initializers.get(key),
                    partitioners=self._partitioners.get(key),
                    regularizers=self._regularizers.get(key),
                    name=key,
                )
                for key in (self.IN_TO_HIDDEN, self.HIDDEN_TO_HIDDEN)
            )

    def _build(self, input_: Any, prev_state: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes one step on `[batch, features]` inputs; returns the output and the next state."""
        input_ = arguments.floats(self, input_)
        prev_state = arguments.state(self, prev_state, input_, size=None)
        from_input, from_state = self._in_to_hidden(input_), self._hidden_to_hidden(prev_state)
        arguments.state(self, from_state, input_, [self._hidden_size])
        hidden = self._activation(from_input + from_state)
        return hidden, hidden

    @property
    def in_to_hidden_linear(self) -> Linear:
        """The layer applied to the input."""
        self._ensure_is_connected()
        return self._in_to_hidden

    @property
    def hidden_to_hidden_linear(self) -> Linear:
        """The layer applied to the state."""
        self._ensure_is_connected()
        return self._hidden_to_hidden

    @property
    def in_to_hidden_variables(self) -> tuple[tf.Variable, ...]:
        """The variables of the layer applied to the input."""
        return self.in_to_hidden_linear.get_variables()

    @property
    def hidden_to_hidden_variables(self) -> tuple[tf.Variable, ...]:
        """The variables of the layer applied to the state."""
        return self.hidden_to_hidden_linear.get_variables()


class GRU(_HiddenStateCore):
    """The gated recurrent unit (Chung et al., 2014), with the reset gate before the product.

    >>> core = snt.GRU(8)
    >>> output, state = core(tf.ones([2, 5]), core.initial_state(2))
    >>> output.shape
    TensorShape([2, 8])

    Weights, all Glorot uniform: `wz`, `uz`, `bz` for the update gate, `wr`, `ur`, `br` for the
    reset gate and `wh`, `uh`, `bh` for the candidate. `w` takes the input and `u` the state.
    """

    WZ, UZ, BZ = "wz", "uz", "bz"
    WR, UR, BR = "wr", "ur", "br"
    WH, UH, BH = "wh", "uh", "bh"
    POSSIBLE_INITIALIZER_KEYS = frozenset({WZ, UZ, BZ, WR, UR, BR, WH, UH, BH})

    def __init__(
        self,
        hidden_size: int,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        custom_getter: CustomGetter = None,
        name: str = "gru",
    ) -> None:
        super().__init__(
            hidden_size,
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            custom_getter=custom_getter,
            name=name,
        )

    def _build(self, inputs: Any, prev_state: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes one step on `[batch, features]` inputs; returns the output and the next state."""
        inputs, width = arguments.matrix(self, inputs)
        hidden = arguments.state(self, prev_state, inputs, [self._hidden_size])

        def mix(state: tf.Tensor, w: str, u: str, b: str) -> tf.Tensor:
            return self._product(inputs, w, width) + self._affine(state, u, b)

        update = tf.sigmoid(mix(hidden, self.WZ, self.UZ, self.BZ))
        reset = tf.sigmoid(mix(hidden, self.WR, self.UR, self.BR))
        candidate = tf.tanh(mix(reset * hidden, self.WH, self.UH, self.BH))
        hidden = (1 - update) * hidden + update * candidate
        return hidden, hidden

    def _can_unroll(self) -> bool:
        return True

    def _unroll(self, inputs: tf.Tensor, state: Any, lengths: Any) -> tuple[tf.Tensor, tf.Tensor]:
        (first, width), size = arguments.matrix(self, inputs[0]), self._hidden_size
        hidden = arguments.state(self, state, first, [size])
        hidden = whole_sequence.for_whole_batch(hidden, inputs, size)
        shapes = {"w": [width, size], "u": [size, size], "b": [size]}
        weights = [self._weight(k + gate, shapes[k], inputs.dtype) for gate in "zrh" for k in "wub"]
        w, u, b = weights[0::3], weights[1::3], weights[2::3]
        joined = [tf.concat(w, 1), tf.concat(b, 0), tf.concat(u[:2], 1), u[2]]
        outputs, (hidden,) = recurrence.run(cell_math.GRU, inputs, [hidden], joined, lengths)
        return outputs, hidden


class HighwayCore(_HiddenStateCore):
    """A recurrent highway network (Zilly et al., 2016): `num_layers` gated layers in each step.

    >>> core = snt.HighwayCore(8, num_layers=3)
    >>> output, state = core(tf.ones([2, 5]), core.initial_state(2))
    >>> output.shape
    TensorShape([2, 8])

    Weights, all Glorot uniform: `wt` and `wh` take the input to the first layer's gate and
    candidate; layer 0 has `wt0`, `bt0`, `wh0` and `bh0` for the state, and so on.
    """

    WT, BT = "wt", "bt"
    WH, BH = "wh", "bh"

    def __init__(
        self,
        hidden_size: int,
        num_layers: int,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        custom_getter: CustomGetter = None,
        name: str = "highwaycore",
    ) -> None:
        super().__init__(
            hidden_size,
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            keys=self.get_possible_initializer_keys(num_layers),
            custom_getter=custom_getter,
            name=name,
        )
        self._num_layers = arguments.count(self, "num_layers", num_layers)

    @classmethod
    def get_possible_initializer_keys(cls, num_layers: int) -> set[str]:  # type: ignore[override]
        """Returns the names of the weights of a core this deep."""
        keys = (cls.WT, cls.BT, cls.WH, cls.BH)
        return {cls.WT, cls.WH, *(f"{key}{layer}" for key in keys for layer in range(num_layers))}

    def _build(self, inputs: Any, prev_state: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes one step on `[batch, features]` inputs; returns the output and the next state."""
        inputs, width = arguments.matrix(self, inputs)
        hidden = arguments.state(self, prev_state, inputs, [self._hidden_size])
        input_gate = self._product(inputs, self.WT, width)
        input_candidate = self._product(inputs, self.WH, width)
        for layer in range(self._num_layers):
            gate = self._affine(hidden, f"{self.WT}{layer}", f"{self.BT}{layer}")
            candidate = self._affine(hidden, f"{self.WH}{layer}", f"{self.BH}{layer}")
            if layer == 0:
                gate, candidate = gate + input_gate, candidate + input_candidate
            gate = tf.sigmoid(gate)
            hidden = (1 - gate) * hidden + gate * tf.tanh(candidate)
        return hidden, hidden
