"""The gated recurrent unit."""

import tensorflow as tf

from .._core.hints import CustomGetter, TensorLike
from ..layers.weighted import ByKey
from . import arguments, cell_math, recurrence, whole_sequence
from .hidden_state import HiddenStateCore


class GRU(HiddenStateCore):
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

    def _build(self, inputs: TensorLike, prev_state: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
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

    def _unroll(
        self, inputs: tf.Tensor, state: TensorLike, lengths: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        (first, width), size = arguments.matrix(self, inputs[0]), self._hidden_size
        hidden = arguments.state(self, state, first, [size])
        hidden = whole_sequence.for_whole_batch(hidden, inputs, size)
        kinds = {
            "w": ("kernel", [width, size]),
            "u": ("kernel", [size, size]),
            "b": ("bias", [size]),
        }
        weights = [self._weight(k + gate, *kinds[k], inputs.dtype) for gate in "zrh" for k in "wub"]
        w, u, b = weights[0::3], weights[1::3], weights[2::3]
        joined = [tf.concat(w, 1), tf.concat(b, 0), tf.concat(u[:2], 1), u[2]]
        outputs, (hidden,) = recurrence.run(cell_math.GRU, inputs, [hidden], joined, lengths)
        return outputs, hidden
