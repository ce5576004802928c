"""The recurrent highway network."""

import tensorflow as tf

from .._core.hints import CustomGetter, TensorLike
from ..layers.weighted import ByKey
from . import arguments
from .hidden_state import HiddenStateCore


class HighwayCore(HiddenStateCore):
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

    def _build(self, inputs: TensorLike, prev_state: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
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
