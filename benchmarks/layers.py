"""A later eager call of each layer that Sonnet 2 has too, on small inputs.

The inputs are 32 rows of 64 numbers, or two images with 4 channels and up to 64 pixels.

Some layers are a little behind Sonnet 2. For `Conv2D`, `Conv3D` and `VectorQuantizerEMA`, both
libraries run the same number of ops to within one, so the cost of a module call shows. When
`BatchNormV2` evaluates on rows, most of the time goes to the fused kernel and to reading its four
variables, and the call also has to tell the getters `is_training`. For `Conv2DLSTM` the cause is
not known.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import sonnet
import tensorflow as tf

import sestet as snt
from timing import OURS, Result, race, random_arrays

BATCH, WIDTH, CHANNELS = 32, 64, 4
THEIRS = "Sonnet 2"


class Pair(NamedTuple):
    """The same layer in both libraries, and what to call it with."""

    name: str
    ours: Any
    theirs: Any
    inputs: tf.Tensor
    options: dict[str, bool] = {}  # noqa: RUF012


def _images(rank: int) -> tf.Tensor:
    return 8 * random_arrays((2, *[{1: 16, 2: 8, 3: 4}[rank]] * rank, CHANNELS))[0]


def _dense() -> Iterator[Pair]:
    x, sequence = random_arrays((BATCH, WIDTH), (4, 8, WIDTH))
    yield Pair("Linear", snt.Linear(WIDTH), sonnet.Linear(WIDTH), x)
    many = snt.Linear(WIDTH)
    yield Pair("Linear on rank 3", many, sonnet.Linear(WIDTH), sequence)
    yield Pair("AddBias", snt.AddBias(), sonnet.Bias(), x)
    yield Pair("Embed", snt.Embed(1000, WIDTH), sonnet.Embed(1000, WIDTH), tf.range(BATCH))
    yield Pair("BatchFlatten", snt.BatchFlatten(), sonnet.Flatten(), sequence)
    yield Pair("BatchReshape", snt.BatchReshape([8, -1]), sonnet.Reshape([8, -1]), x)
    ours, theirs = (each.BatchApply(each.Linear(WIDTH)) for each in (snt, sonnet))
    yield Pair("BatchApply", ours, theirs, sequence)
    ours, theirs = (each.Sequential([each.Linear(WIDTH), tf.tanh]) for each in (snt, sonnet))
    yield Pair("Sequential", ours, theirs, x)
    yield Pair("Dropout", snt.Dropout(0.1), sonnet.Dropout(0.1), x, {"is_training": True})
    for name, more in [("VectorQuantizer", ()), ("VectorQuantizerEMA", (0.99,))]:
        ours, theirs = (getattr(each.nets, name)(WIDTH, 16, 0.25, *more) for each in (snt, sonnet))
        yield Pair(name, ours, theirs, x, {"is_training": True})


def _convolutions() -> Iterator[Pair]:
    for rank in (1, 2, 3):
        for name in (f"Conv{rank}D", f"Conv{rank}DTranspose"):
            ours, theirs = (getattr(each, name)(8, kernel_shape=3) for each in (snt, sonnet))
            yield Pair(name, ours, theirs, _images(rank))
    ours, theirs = snt.DepthwiseConv2D(1, 3), sonnet.DepthwiseConv2D(3)
    yield Pair("DepthwiseConv2D", ours, theirs, _images(2))


def _norms() -> Iterator[Pair]:
    x, images = 8 * random_arrays((BATCH, WIDTH))[0], _images(2)
    for inputs, kind in [(x, "rows"), (images, "images")]:
        for is_training, use in [(True, "training"), (False, "evaluating")]:
            ours, theirs = snt.BatchNormV2(scale=True, eps=1e-5), sonnet.BatchNorm(True, True)
            options = {"is_training": is_training}
            yield Pair(f"BatchNormV2, {use} on {kind}", ours, theirs, inputs, options)
    yield Pair("LayerNorm", snt.LayerNorm(-1), sonnet.LayerNorm(-1, True, True), x)
    yield Pair("InstanceNorm", snt.InstanceNorm(), sonnet.InstanceNorm(True, True), images)
    yield Pair("GroupNorm", snt.GroupNorm(2), sonnet.GroupNorm(2), images)


def _cores() -> Iterator[Pair]:
    (x,) = random_arrays((BATCH, WIDTH))
    yield Pair("VanillaRNN", snt.VanillaRNN(WIDTH), sonnet.VanillaRNN(WIDTH), x)
    yield Pair("LSTM", snt.LSTM(WIDTH), sonnet.LSTM(WIDTH), x)
    yield Pair("GRU", snt.GRU(WIDTH), sonnet.GRU(WIDTH), x)
    ours, theirs = ([each.GRU(WIDTH), each.GRU(WIDTH)] for each in (snt, sonnet))
    yield Pair("DeepRNN", snt.DeepRNN(ours, skip_connections=False), sonnet.DeepRNN(theirs), x)
    for rank in (1, 2):
        name, images = f"Conv{rank}DLSTM", _images(rank)
        sizes = {"input_shape": tuple(images.shape[1:]), "output_channels": 4, "kernel_shape": 3}
        ours, theirs = (getattr(each, name)(**sizes) for each in (snt, sonnet))
        yield Pair(name, ours, theirs, images)


def _call_of(layer: Any, pair: Pair) -> Callable[[], Any]:
    """A call of `layer`, which gets the weights that its twin gets."""
    is_core = hasattr(layer, "initial_state")
    state = [layer.initial_state(pair.inputs.shape[0])] if is_core else []
    call = functools.partial(layer, pair.inputs, *state, **pair.options)
    if "BatchNorm" in pair.name:
        layer(pair.inputs, is_training=True)
    call()
    for variable in layer.variables if pair.name not in _WITHOUT_WEIGHTS else ():
        if not variable.dtype.is_floating:
            continue
        size = variable.shape.num_elements()
        values = tf.abs(random_arrays((size,))[0])
        if is_core:  # The libraries order and split their gates differently.
            if (
                isinstance(layer, sonnet.Module)
                and "LSTM" in pair.name
                and variable.shape.rank == 1
            ):
                continue  # Its bias starts at zero plus the forget bias, which ours adds itself.
            values = tf.fill([size], 0.02 * (variable.shape.rank > 1))
        variable.assign(tf.reshape(values, variable.shape))
    return call


_WITHOUT_WEIGHTS = ("BatchFlatten", "BatchReshape", "Dropout")


def _output(name: str, contender: str, result: Any) -> dict[str, tf.Tensor]:
    if name == "Dropout":  # The masks differ.
        return {"scale": tf.reduce_max(result / random_arrays((BATCH, WIDTH))[0])}
    return {
        "output": result["quantize"] if isinstance(result, dict) else tf.nest.flatten(result)[0]
    }


def every_layer(budget: float) -> Iterator[Result]:
    """Each gets a quarter of the time, since there are many and their calls are short."""
    for pair in (*_dense(), *_convolutions(), *_norms(), *_cores()):
        contenders = {OURS: _call_of(pair.ours, pair), THEIRS: _call_of(pair.theirs, pair)}
        digest = functools.partial(_output, pair.name)
        yield race(f"eager {pair.name}", contenders, (THEIRS,), 1.0, budget / 4, digest)
