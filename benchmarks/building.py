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
SIZES, CHUNK, WIDTH, PLAIN = (200, 2_000, 10_000), 10, 8, "plain get_variable"


def _plain(x: tf.Tensor, index: int) -> tf.Tensor:
    # Without `variable_scope`, which itself slows down as a graph grows.
    normal = v1.truncated_normal_initializer(stddev=WIDTH**-0.5)
    w = v1.get_variable(f"linear_{index}/w", [WIDTH, WIDTH], initializer=normal)
    b = v1.get_variable(f"linear_{index}/b", [WIDTH], initializer=v1.zeros_initializer())
    return tf.nn.bias_add(tf.matmul(x, w), b)


def graphs(budget: float) -> Iterator[Result]:
    """Two graphs grow in turns. A size's figure is from the second half of the way to it."""
    builders: dict[str, Callable[[tf.Tensor, int], tf.Tensor]] = {
        OURS: lambda x, _: snt.Linear(WIDTH)(x),
        PLAIN: _plain,
    }
    graph = {name: tf.Graph() for name in builders}
    times: dict[str, list[float]] = {name: [] for name in builders}
    blocks = []
    for first in range(0, SIZES[-1], CHUNK):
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

    halves = {size: slice(size // CHUNK // 2, size // CHUNK) for size in SIZES}
    for size, half in halves.items():
        rounds = {name: chunks[half] for name, chunks in times.items()}
        yield summarise(f"building a graph, per Linear, at {size:,}", rounds, (PLAIN,), 1.1)
    small, large = (statistics.median(blocks[halves[size]]) for size in (SIZES[0], SIZES[-1]))
    work = f"Python memory blocks per Linear, at {SIZES[-1]:,}"
    yield Result(work, {}, f"itself at {SIZES[0]}", large / small, 1.15)
    graph.clear()
    gc.collect()
