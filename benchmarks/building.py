"""The cost of building a large graph."""

import gc
import statistics
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

import sestet as snt
from timing import OURS, Result, summarise

v1 = tf.compat.v1
SIZES, CHUNK, WIDTH, PLAIN = (200, 2_000, 10_000), 10, 8, "plain `get_variable`"


def _plain(x: tf.Tensor, index: int) -> tf.Tensor:
    # Without `variable_scope`, which itself slows down as a graph grows.
    normal = v1.truncated_normal_initializer(stddev=WIDTH**-0.5)
    w = v1.get_variable(f"linear_{index}/w", [WIDTH, WIDTH], initializer=normal)
    b = v1.get_variable(f"linear_{index}/b", [WIDTH], initializer=v1.zeros_initializer())
    return tf.nn.bias_add(tf.matmul(x, w), b)


def _grow(size: int) -> tuple[dict[str, list[float]], list[float]]:
    """Grows two graphs in turns. Gives each turn's seconds and Sestet's memory, per layer."""
    builders: dict[str, Callable[[tf.Tensor, int], tf.Tensor]] = {
        OURS: lambda x, _: snt.Linear(WIDTH)(x),
        PLAIN: _plain,
    }
    graph = {name: tf.Graph() for name in builders}
    times: dict[str, list[float]] = {name: [] for name in builders}
    blocks = []
    for first in range(0, size, CHUNK):
        for name, build in builders.items():
            with graph[name].as_default():
                x = tf.constant(np.ones((1, WIDTH), np.float32))
                allocated, start = sys.getallocatedblocks(), time.perf_counter()
                for index in range(first, first + CHUNK):
                    build(x, index)
                times[name].append((time.perf_counter() - start) / CHUNK)
                if name == OURS:
                    blocks.append((sys.getallocatedblocks() - allocated) / CHUNK)
    shapes = [[v.shape for v in each.get_collection("variables")] for each in graph.values()]
    np.testing.assert_equal(*shapes)
    graph.clear()
    gc.collect()
    return times, blocks


def _second_half(turns: list[float], size: int) -> list[float]:
    return turns[size // CHUNK // 2 : size // CHUNK]


def _time_at(size: int, times: dict[str, list[float]]) -> Result:
    rounds = {name: _second_half(turns, size) for name, turns in times.items()}
    return summarise(f"adding a layer to a graph of {size:,}", rounds, (PLAIN,), 1.1)


def graph_of(size: int) -> Result:
    """The time to add one `Linear` to a graph, while it grows from half of `size` to `size`."""
    return _time_at(size, _grow(size)[0])


def graphs(budget: float) -> Iterator[Result]:
    """That time at three sizes, and whether a layer takes more memory in a larger graph."""
    times, blocks = _grow(SIZES[-1])
    for size in SIZES:
        yield _time_at(size, times)
    small, large = (statistics.median(_second_half(blocks, SIZES[i])) for i in (0, -1))
    work, rival = f"Python memory per layer in a graph of {SIZES[-1]:,}", f"itself at {SIZES[0]}"
    yield Result(work, {OURS: large, rival: small}, rival, large / small, 1.15, "blocks")
