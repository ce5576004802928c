"""The peak memory of a step with `remat`, of a load and of generating. It needs Linux's /proc."""

import ctypes
import gc
import multiprocessing
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

import sestet as snt
from published_sides import MODEL, PROMPT, generating
from timing import OURS, Result, random_arrays

BLOCKS, BATCH, WIDTH, HIDDEN = 32, 4096, 64, 1024
PLAIN = "without `remat`"
MODES = {
    "eager": lambda step: step,
    "tf.function": tf.function,
    "XLA": tf.function(jit_compile=True),
}


def _block(x: tf.Tensor) -> tf.Tensor:
    return x + snt.nets.MLP([HIDDEN, WIDTH], tf.tanh)(snt.LayerNorm()(x))


def peak_megabytes() -> float:
    """The most memory that this process has held."""
    return megabytes("VmHWM")


def megabytes(field: str) -> float:
    """A field of this process's status, such as "VmRSS" for the memory that it holds now."""
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) / 1024


def _measure(mode: str, recompute: bool) -> tuple[float, np.ndarray]:
    """How far one step raises the peak of this process, and the first layer's gradient."""
    tf.random.set_seed(0)
    block = snt.remat(_block) if recompute else _block
    model = snt.Module(lambda x: snt.Sequential([block] * BLOCKS)(x), name="deep")

    def step(x: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(x) ** 2)
        return tape.gradient(loss, model.trainable_variables)

    (x,) = random_arrays((BATCH, WIDTH))
    model(x[:1])
    run = MODES[mode](step)
    run(x[:2])  # Tracing and compiling take memory too, which is not the step's.
    before = peak_megabytes()
    gradients = run(x)
    return peak_megabytes() - before, gradients[0].numpy()


def remat(mode: str) -> Result:
    """How far one step of 32 residual blocks raises the peak memory of a process.

    Each figure is from a new process, since a peak never comes down.
    """
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        (plain, expected), (ours, found) = (
            pool.apply(_measure, (mode, recompute)) for recompute in (False, True)
        )
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())
    work = f"peak memory with `remat`, {mode}"
    return Result(work, {OURS: ours, PLAIN: plain}, PLAIN, ours / plain, 0.5, "MB")


def recomputation(budget: float) -> Iterator[Result]:
    """`remat` in each mode."""
    return map(remat, MODES)


def _measure_load() -> tuple[float, float]:
    """How far a load in 4 bits takes this process above its size, and the size of the floats."""
    load, four_bits = snt.nets.from_pretrained, snt.custom_getters.quantize(4)
    before = megabytes("VmRSS")
    small = load(MODEL, custom_getter=four_bits)
    added = peak_megabytes() - before
    plain = load(MODEL)
    np.testing.assert_allclose(small(PROMPT), snt.adapt(plain, four_bits)(PROMPT), atol=1e-3)
    return added, _size(plain)


def _size(model: snt.AbstractModule) -> float:
    return sum(each.dtype.size * each.shape.num_elements() for each in model.variables) / 2**20


def quantized_load(budget: float) -> Iterator[Result]:
    """How far loading SmolLM2-135M with `quantize(4)` raises the peak memory of a new process.

    The process has imported Sestet and has run nothing, so TensorFlow's own start counts too.
    """
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            ours, floats = pool.apply(_measure_load)
        except OSError as error:
            print(f"Skipping the load in 4 bits: {error}", file=sys.stderr)
            return
    yield _share("peak memory of a load in 4 bits", ours, floats, 0.6)


def _share(work: str, ours: float, floats: float, target: float | None) -> Result:
    work, rival = f"SmolLM2-135M, {work}", "its float32 weights"
    return Result(work, {OURS: ours, rival: floats}, rival, ours / floats, target, "MB")


def _added_by(run: Callable[[], object]) -> float:
    """How far `run` takes this process above the memory that it is using now."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Freed memory that malloc kept could be used unseen.
    Path("/proc/self/clear_refs").write_text("5")  # This makes Linux forget the earlier peak.
    before = megabytes("VmRSS")
    run()
    return peak_megabytes() - before


def _measure_generation() -> tuple[float, float]:
    """What a first and a second `generate` add in 8 bits."""
    decode = generating("8")["decode"]
    return _added_by(decode), _added_by(decode)


def quantized_generation(plain: snt.AbstractModule) -> Iterator[Result]:
    """How far `generate` raises the memory of a new process that has loaded `plain` in 8 bits.

    The first call includes tracing and compiling. What it keeps is not counted again in the second.
    """
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        first, second = pool.apply(_measure_generation)
    yield _share("extra memory in 8 bits, first `generate`", first, _size(plain), None)
    yield _share("extra memory in 8 bits, later `generate`", second, _size(plain), 0.3)
