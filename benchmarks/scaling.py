"""Whether the cost of working with a model grows as its number of modules does.

Each row compares 3,000 modules with the same work on 300, so linear growth gives a ratio of 10.
Copying grows faster than its target allows, and the cause is not known.
"""

import copy
import gc
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

import sestet as snt
from timing import OURS, Result, summarise

SMALL, LARGE, TARGET, ROUNDS = 300, 3_000, 13, 3
RIVAL = f"itself at {SMALL}"
# Small models do each piece of work just before and after the large one, so that a slow spell of
# the machine falls on both.
TURNS = SMALL, SMALL, LARGE, SMALL, SMALL
WORK = "building", "listing", "saving", "restoring", "copying"
X = tf.ones([1, 1])
Maker = Callable[[int], snt.AbstractModule]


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


def _pieces_of_work(make: Maker, size: int, path: str) -> Iterator[float]:
    """Does one of `WORK` at each step, and gives its seconds. Their results must agree."""
    seconds = []

    def timed(run: Callable[[], Any]) -> Any:
        gc.collect()
        start = time.perf_counter()
        result = run()
        seconds.append(time.perf_counter() - start)
        return result

    def build() -> tuple[snt.AbstractModule, tf.Tensor]:
        model = make(size)
        return model, model(X)

    def restore() -> tf.Tensor:
        tf.train.Checkpoint(model=fresh).read(path)
        return fresh(X)

    model, outputs = timed(build)
    yield seconds.pop()
    timed(lambda: (model.variables, snt.variables_by_path(model)))
    yield seconds.pop()
    timed(lambda: tf.train.Checkpoint(model=model).write(path))
    yield seconds.pop()
    fresh = make(size)
    np.testing.assert_array_equal(timed(restore), outputs)
    yield seconds.pop()
    np.testing.assert_array_equal(timed(lambda: copy.deepcopy(model))(X), outputs)
    yield seconds.pop()


def _round(make: Maker) -> list[tuple[float, float]]:
    """For each piece of work, the seconds of the large model and the mean of the small ones'."""
    with tempfile.TemporaryDirectory() as folder:
        models = [_pieces_of_work(make, size, f"{folder}/{i}") for i, size in enumerate(TURNS)]
        seconds = np.array(list(zip(*models, strict=True)))
    is_large = np.equal(TURNS, LARGE)
    return [(each[is_large].mean(), each[~is_large].mean()) for each in seconds]


def sizes(budget: float) -> Iterator[Result]:
    """The restore comes before the first call, and includes it."""
    gc.collect()
    gc.freeze()  # Otherwise the larger model is charged for the collector's walks of TensorFlow.
    for shape, make in {"wide": _wide, "nested": _nested, "in a closure": _enclosed}.items():
        rounds = [_round(make) for _ in range(ROUNDS)]
        for work, pairs in zip(WORK, zip(*rounds, strict=True), strict=True):
            large, small = map(list, zip(*pairs, strict=True))
            times = {OURS: large, RIVAL: small}
            yield summarise(f"{work} {LARGE:,} modules, {shape}", times, (RIVAL,), TARGET)
    gc.unfreeze()
