"""Whether the cost of working with a model grows as its number of modules does."""

import copy
import gc
import tempfile
import time
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

import sestet as snt
from timing import OURS, Result

SMALL, LARGE, TARGET, ROUNDS = 300, 3_000, 13, 3
X = tf.ones([1, 1])


def _leaf() -> snt.AbstractModule:
    return snt.Linear(1, False, {"w": tf.random_uniform_initializer(0.999, 1.001)})


def _wide(size: int) -> snt.AbstractModule:
    return snt.Sequential([_leaf() for _ in range(size - 1)])


def _nested(size: int) -> snt.AbstractModule:
    """Each level has 15 modules, so the larger model is 200 deep."""
    model = _wide(15)
    for _ in range(size // 15 - 1):
        model = snt.Sequential([*(_leaf() for _ in range(14)), model])
    return model


def _enclosed(size: int) -> snt.AbstractModule:
    layers = [_leaf() for _ in range(size - 1)]
    return snt.Module(lambda x: snt.Sequential(layers)(x))


def _round(make: Callable[[int], snt.AbstractModule], size: int, path: str) -> dict[str, float]:
    """The seconds of each piece of work, whose results must agree."""
    seconds = {}

    def timed(work: str, run: Callable[[], object]) -> object:
        gc.collect()
        start = time.perf_counter()
        result = run()
        seconds[work] = time.perf_counter() - start
        return result

    def build() -> tuple[snt.AbstractModule, tf.Tensor]:
        model = make(size)
        return model, model(X)

    def restore() -> tf.Tensor:
        tf.train.Checkpoint(model=fresh).read(path)
        return fresh(X)

    model, outputs = timed("building", build)
    timed("listing", lambda: (model.variables, snt.variables_by_path(model)))
    timed("saving", lambda: tf.train.Checkpoint(model=model).write(path))
    fresh = make(size)
    np.testing.assert_array_equal(timed("restoring", restore), outputs)
    np.testing.assert_array_equal(timed("copying", lambda: copy.deepcopy(model))(X), outputs)
    return seconds


def sizes(budget: float) -> Iterator[Result]:
    """The two sizes take turns. The restore comes before the first call, and includes it."""
    gc.collect()
    gc.freeze()  # Otherwise the larger model is charged for the collector's walks of TensorFlow.
    for shape, make in {"wide": _wide, "nested": _nested, "in a closure": _enclosed}.items():
        with tempfile.TemporaryDirectory() as folder:
            rounds = [
                [_round(make, size, f"{folder}/model") for size in (SMALL, LARGE)]
                for _ in range(ROUNDS)
            ]
        for work in rounds[0][0]:
            small, large = np.median([[each[work] for each in pair] for pair in rounds], axis=0)
            name = f"{work} {LARGE:,} modules, {shape}"
            times = {OURS: large, f"at {SMALL}": small}
            yield Result(name, times, f"itself at {SMALL}", large / small, TARGET)
    gc.unfreeze()
