"""One step of the plain LSTM and GRU, forwards and backwards, for `recurrence`.

A step starts from `drive`: the input's share of the gates, with the biases in it. The first member
of a state is the output.
"""

from collections.abc import Hashable, Sequence
from typing import Protocol

import tensorflow as tf

Tensors = Sequence[tf.Tensor]


class Cell(Hashable, Protocol):
    """The arithmetic of a core. Backward products take the weights transposed."""

    num_gates: int
    num_states: int
    num_weights: int

    def forward(
        self, drive: tf.Tensor, old: Tensors, weights: Tensors
    ) -> tuple[tf.Tensor, Tensors]:
        """Returns the gates after their activations, and the new state."""

    def backward(
        self, gates: Tensors, old: Tensors, d_new: Tensors, transposed: Tensors
    ) -> tuple[tf.Tensor, Tensors]:
        """Takes the gates one by one. Returns the gradients of the drive and of the old state."""

    def weight_gradients(
        self, inputs: tf.Tensor, gates: tf.Tensor, hidden: tf.Tensor, d_drive: tf.Tensor
    ) -> Tensors:
        """Those of the input's matrix, the bias and the cell's own weights, from many steps.

        Each argument is `[time * batch, size]`.
        """


class LSTMCell:
    """The gates are input, candidate, forget and output. The state is `(hidden, cell)`."""

    num_gates = 4
    num_states = 2
    num_weights = 1

    def forward(
        self, drive: tf.Tensor, old: Tensors, weights: Tensors
    ) -> tuple[tf.Tensor, Tensors]:
        """See `Cell`."""
        i, g, f, o = tf.split(drive + tf.matmul(old[0], weights[0]), 4, axis=1)
        gates = tf.concat([tf.sigmoid(i), tf.tanh(g), tf.sigmoid(f), tf.sigmoid(o)], 1)
        i, g, f, o = tf.split(gates, 4, axis=1)
        cell = f * old[1] + i * g
        return gates, [o * tf.tanh(cell), cell]

    def backward(
        self, gates: Tensors, old: Tensors, d_new: Tensors, transposed: Tensors
    ) -> tuple[tf.Tensor, Tensors]:
        """See `Cell`."""
        i, g, f, o = gates
        squashed = tf.tanh(f * old[1] + i * g)
        d_cell = d_new[1] + d_new[0] * o * (1 - squashed * squashed)
        d_drive = tf.concat(
            [
                d_cell * g * i * (1 - i),
                d_cell * i * (1 - g * g),
                d_cell * old[1] * f * (1 - f),
                d_new[0] * squashed * o * (1 - o),
            ],
            axis=1,
        )
        return d_drive, [tf.matmul(d_drive, transposed[0]), d_cell * f]

    def weight_gradients(
        self, inputs: tf.Tensor, gates: tf.Tensor, hidden: tf.Tensor, d_drive: tf.Tensor
    ) -> Tensors:
        """See `Cell`."""
        return _affine_gradients(inputs, hidden, d_drive)


class GRUCell:
    """The gates are update, reset and candidate. One weight serves the first two."""

    num_gates = 3
    num_states = 1
    num_weights = 2

    def forward(
        self, drive: tf.Tensor, old: Tensors, weights: Tensors
    ) -> tuple[tf.Tensor, Tensors]:
        """See `Cell`."""
        hidden, size = old[0], tf.shape(old[0])[1]
        both, candidate = tf.split(drive, [2 * size, size], axis=1)
        z, r = tf.split(tf.sigmoid(both + tf.matmul(hidden, weights[0])), 2, axis=1)
        candidate = tf.tanh(candidate + tf.matmul(r * hidden, weights[1]))
        return tf.concat([z, r, candidate], 1), [(1 - z) * hidden + z * candidate]

    def backward(
        self, gates: Tensors, old: Tensors, d_new: Tensors, transposed: Tensors
    ) -> tuple[tf.Tensor, Tensors]:
        """See `Cell`."""
        (z, r, candidate), hidden, d_hidden = gates, old[0], d_new[0]
        d_candidate = d_hidden * z * (1 - candidate * candidate)
        d_reset_hidden = tf.matmul(d_candidate, transposed[1])
        d_z = d_hidden * (candidate - hidden) * z * (1 - z)
        d_both = tf.concat([d_z, d_reset_hidden * hidden * r * (1 - r)], 1)
        d_old = d_hidden * (1 - z) + d_reset_hidden * r + tf.matmul(d_both, transposed[0])
        return tf.concat([d_both, d_candidate], 1), [d_old]

    def weight_gradients(
        self, inputs: tf.Tensor, gates: tf.Tensor, hidden: tf.Tensor, d_drive: tf.Tensor
    ) -> Tensors:
        """See `Cell`."""
        size = tf.shape(hidden)[1]
        d_both, d_candidate = tf.split(d_drive, [2 * size, size], axis=1)
        d_w, d_b, d_u = zip(
            _affine_gradients(inputs, hidden, d_both),
            _affine_gradients(inputs, gates[:, size : 2 * size] * hidden, d_candidate),
            strict=True,
        )
        return [tf.concat(d_w, 1), tf.concat(d_b, 0), *d_u]


def _affine_gradients(inputs: tf.Tensor, hidden: tf.Tensor, d_sum: tf.Tensor) -> Tensors:
    """The gradients of `w`, `b` and `u` in `inputs @ w + b + hidden @ u`, as one product."""
    rows, width = tf.unstack(tf.shape(inputs))
    # XLA would fold a lone transpose into the product, which then gets a slower kernel.
    factors = [tf.transpose(inputs), tf.ones([1, rows], d_sum.dtype), tf.transpose(hidden)]
    d_w, d_b, d_u = tf.split(tf.matmul(tf.concat(factors, 0), d_sum), [width, 1, -1])
    return [d_w, d_b[0], d_u]


LSTM = LSTMCell()
GRU = GRUCell()
