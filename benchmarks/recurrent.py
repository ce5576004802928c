"""LSTMs and GRUs over whole sequences: a forward and a backward pass, compiled except in PyTorch.

Sonnet 2's `UnrolledLSTM` only has to agree on the loss; `_norms` says why. On a shared machine, the
ratio of the small LSTM moves by up to 0.1 between runs.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import keras
import sonnet
import tensorflow as tf

import recurrent_sides
import sestet as snt
from processes import JAX_PYTHON, TORCH_PYTHON, race_apart, started
from recurrent_sides import SIZES, name_of
from timing import OURS, Result, against_each, assign, race, random_arrays

Unrolled = dict[str, tuple[Callable[[tf.Tensor], tf.Tensor], Any]]


def _sonnet_core(core: Any, batch: int) -> Callable[[tf.Tensor], tf.Tensor]:
    return lambda x: sonnet.dynamic_unroll(core, x, core.initial_state(batch))[0]


def _lstms(x: tf.Tensor, units: int) -> Unrolled:
    _, batch, inputs = x.shape
    w, b = random_arrays((inputs + units, 4 * units), (4 * units,))
    ours = snt.LSTM(units, forget_bias=0.0)
    core, fused = sonnet.LSTM(units), sonnet.UnrolledLSTM(units)
    layer = keras.layers.LSTM(units, return_sequences=True)
    unrolled: Unrolled = {
        OURS: (lambda x: snt.dynamic_unroll(ours, x, ours.initial_state(batch))[0], ours),
        "Sonnet 2": (_sonnet_core(core, batch), core),
        "Sonnet 2, UnrolledLSTM": (lambda x: fused(x, fused.initial_state(batch))[0], fused),
        "Keras": (layer, layer),
    }
    for run, _ in unrolled.values():
        run(x[:2])
    assign(ours.variables, [b, w])
    # The peers have the forget gate ahead of the candidate.
    w, b = (tf.concat([tf.split(a, 4, -1)[i] for i in (0, 2, 1, 3)], -1) for a in (w, b))
    for peer in (core, fused):
        assign([peer.input_to_hidden, peer.hidden_to_hidden, peer.b], [w[:inputs], w[inputs:], b])
    assign(layer.weights, [w[:inputs], w[inputs:], b])
    return unrolled


def _grus(x: tf.Tensor, units: int) -> Unrolled:
    _, batch, inputs = x.shape
    values = random_arrays((inputs, 3 * units), (units, 3 * units), (3 * units,))
    ours, core = snt.GRU(units), sonnet.GRU(units)
    layer = keras.layers.GRU(units, return_sequences=True, reset_after=False)
    unrolled: Unrolled = {
        OURS: (lambda x: snt.dynamic_unroll(ours, x, ours.initial_state(batch))[0], ours),
        "Sonnet 2": (_sonnet_core(core, batch), core),
        "Keras": (layer, layer),
    }
    for run, _ in unrolled.values():
        run(x[:2])
    by_name = snt.get_normalized_variable_map(ours)
    for kind, value in zip("wub", values, strict=True):
        assign([by_name[kind + gate] for gate in "zrh"], tf.split(value, 3, -1))
    assign([core.input_to_hidden, core.hidden_to_hidden, core.b], values)
    # The update gate of Keras keeps the old state, where the others' takes the new.
    signs = tf.repeat([-1.0, 1.0, 1.0], units)
    assign(layer.weights, [signs * value for value in values])
    return unrolled


def _step(name: str, run: Callable[..., Any], module: Any, x: tf.Tensor, xla: bool) -> Any:
    x = tf.transpose(x, [1, 0, 2]) if name == "Keras" else x  # It has the batch axis first.

    @tf.function(jit_compile=xla)
    def step(x: tf.Tensor) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(tf.square(run(x)))
        return loss, tape.gradient(loss, [x, *module.trainable_variables])

    return lambda: step(x)


def sequence(kind: str, sizes: tuple[int, int, int, int], budget: float) -> Result:
    """Each peer runs with and without XLA, but for `UnrolledLSTM`, whose kernel XLA lacks."""
    make, target = {"LSTM": (_lstms, 0.75), "GRU": (_grus, 0.85)}[kind]
    steps, batch, inputs, units = sizes
    x = 30 * random_arrays((steps, batch, inputs))[0]
    contenders = {}
    for name, (run, module) in make(x, units).items():
        contenders[name] = _step(name, run, module, x, xla=False)
        if name in ("Sonnet 2", "Keras"):
            contenders[f"{name}, XLA"] = _step(name, run, module, x, xla=True)
    work = f"{kind}, {name_of(*sizes)}"
    return race(work, contenders, ("Sonnet 2", "Keras"), target, 2 * budget, _norms)


def sequences(budget: float) -> Iterator[Result]:
    """An LSTM and a GRU, each at two sizes."""
    for kind in ("LSTM", "GRU"):
        for sizes in SIZES:
            yield sequence(kind, sizes, budget)


def other_frameworks(budget: float) -> Iterator[Result]:
    """The LSTM against Haiku's, and at the larger size against PyTorch's."""
    sides = {
        OURS: (recurrent_sides.sestet, sys.executable),
        "Haiku": (recurrent_sides.haiku, JAX_PYTHON.value),
        "PyTorch": (recurrent_sides.torch, TORCH_PYTHON.value),
    }
    if not (JAX_PYTHON.value or TORCH_PYTHON.value):
        print(
            "Skipping other frameworks: they need --jax_python or --torch_python.", file=sys.stderr
        )
        return
    with contextlib.ExitStack() as stack:
        contenders = {
            name: stack.enter_context(started(side, python=python))
            for name, (side, python) in sides.items()
            if python
        }
        for sizes, targets in zip(
            SIZES, [{"Haiku": 1.0, "PyTorch": 1.2}, {"Haiku": 1.0}], strict=True
        ):
            times = race_apart(name_of(*sizes), contenders, 2.5 * budget)
            yield from against_each(f"LSTM, {name_of(*sizes)}", times, targets)


def _norms(contender: str, result: Any) -> dict[str, tf.Tensor]:
    """What does not depend on how a library lays out its weights and inputs."""
    loss, (d_inputs, *d_weights) = result
    if "UnrolledLSTM" in contender:
        # TensorFlow pairs its kernel with the gradient of one whose gates are in another order.
        # That is as much work as the right gradient, so it still counts as a rival.
        return {"loss": loss}
    return {"loss": loss, "inputs": tf.norm(d_inputs), "weights": tf.linalg.global_norm(d_weights)}
