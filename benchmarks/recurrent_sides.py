"""An LSTM's forward and backward pass in Sestet, Haiku and PyTorch, for `processes.started`.

Each side imports its own libraries, since the Pythons need not have each other's.
"""

import functools
import os
from collections.abc import Callable, Sequence

import numpy as np

from worker import Works

# Steps, batch, inputs and units.
SIZES = [(100, 32, 128, 256), (200, 16, 32, 64)]

# Takes the sequence, the matrix and the bias, with the gates in the order input, candidate, forget,
# output. Its result gives the loss and its gradients.
Side = Callable[[np.ndarray, np.ndarray, np.ndarray], Callable[[], Sequence[object]]]


def name_of(steps: int, batch: int, inputs: int, units: int) -> str:
    """The sizes, as the table shows them."""
    return f"{steps} steps, batch {batch}, {inputs} in, {units} units"


def _works(side: Side) -> Works:
    def work(steps: int, batch: int, inputs: int, units: int) -> Callable[[], list[float]]:
        normal = functools.partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
        w = normal((inputs + units, 4 * units)) / (inputs + units) ** 0.5
        run = side(normal((steps, batch, inputs)), w, normal(4 * units))
        # The first row of each is enough to compare, and takes no time to read.
        return lambda: [np.log(np.abs(np.asarray(x).ravel()[:32]).sum()) for x in run()]

    return {name_of(*sizes): work(*sizes) for sizes in SIZES}


def sestet() -> Works:
    """`dynamic_unroll` in a `tf.function`."""
    import tensorflow as tf

    import sestet as snt

    def side(x: np.ndarray, w: np.ndarray, b: np.ndarray) -> Callable[[], Sequence[object]]:
        core, sequence = snt.LSTM(len(b) // 4), tf.constant(x)
        core(x[0], core.initial_state(x.shape[1]))
        snt.load_weights(core, {"w_gates": w, "b_gates": b})

        @tf.function
        def passes(x: tf.Tensor) -> Sequence[tf.Tensor]:
            with tf.GradientTape() as tape:
                tape.watch(x)
                outputs, _ = snt.dynamic_unroll(core, x, core.initial_state(x.shape[1]))
                loss = tf.reduce_sum(tf.square(outputs))
            return loss, *tape.gradient(loss, [x, *core.variables])

        def run() -> Sequence[object]:
            loss, d_x, d_b, _ = passes(sequence)
            return map(memoryview, (loss, d_x, d_b))

        return run

    return _works(side)


def haiku() -> Works:
    """`dynamic_unroll` under `jax.jit`."""
    import haiku as hk
    import jax

    def side(x: np.ndarray, w: np.ndarray, b: np.ndarray) -> Callable[[], Sequence[object]]:
        @hk.transform
        def loss(x: jax.Array) -> jax.Array:
            core = hk.LSTM(len(b) // 4)
            return (hk.dynamic_unroll(core, x, core.initial_state(x.shape[1]))[0] ** 2).sum()

        params, sequence = jax.device_put(({"lstm/linear": {"w": w, "b": b}}, x))
        passes = jax.jit(jax.value_and_grad(loss.apply, (0, 2)))

        def run() -> Sequence[object]:
            value, (d_params, d_x) = jax.block_until_ready(passes(params, None, sequence))
            return value, d_x, d_params["lstm/linear"]["b"]

        return run

    return _works(side)


def torch() -> Works:
    """`torch.nn.LSTM`, which is one kernel for the whole sequence."""
    import torch

    torch.set_num_threads(os.cpu_count())  # The others use all cores unasked.

    def side(x: np.ndarray, w: np.ndarray, b: np.ndarray) -> Callable[[], Sequence[object]]:
        inputs, units = x.shape[2], len(b) // 4
        order = np.arange(4 * units).reshape(4, units)[[0, 2, 1, 3]].ravel()
        layer, sequence = torch.nn.LSTM(inputs, units), torch.tensor(x, requires_grad=True)
        forget_bias = np.repeat([0, 1, 0, 0], units)
        values = w[:inputs, order].T, w[inputs:, order].T, b[order], forget_bias
        for parameter, value in zip(layer.parameters(), values, strict=True):
            parameter.data.copy_(torch.tensor(value))

        def run() -> Sequence[object]:
            loss = layer(sequence)[0].square().sum()
            d_x, _, _, d_b, _ = torch.autograd.grad(loss, [sequence, *layer.parameters()])
            return loss.detach(), d_x, d_b

        return run

    return _works(side)
