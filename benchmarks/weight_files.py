"""Saving and loading a model of 500 MB: time, and peak memory. It needs Linux's /proc."""

import functools
import multiprocessing
import os
import tempfile
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

import sestet as snt
from memory import peak_megabytes
from timing import OURS, Result, race

LAYERS, WIDTH = 30, 2048
MEGABYTES = LAYERS * (WIDTH + 1) * WIDTH * 4 / 2**20
FORMATS = {"checkpoint": "model", "safetensors": "model.safetensors"}
RIVAL, MODEL = "`tf.train.Checkpoint`", "the model"


def _model() -> snt.AbstractModule:
    model = snt.nets.MLP([WIDTH] * LAYERS, initializers={"w": tf.random_uniform_initializer()})
    model(tf.ones([1, WIDTH]))
    return model


def _corners(model: snt.AbstractModule) -> list[np.ndarray]:
    return [layer.w[-1, -8:].numpy() for layer in model.layers]


def _added_memory(action: str, path: str) -> tuple[float, list[np.ndarray]]:
    """How far the peak of this process rises above what it holds with the model."""
    model = _model()
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # Lowers the peak to the present use.
    before = peak_megabytes()
    (snt.save_weights if action == "save" else snt.load_weights)(model, path)
    return peak_megabytes() - before, _corners(model)


def _memory(folder: str) -> Iterator[Result]:
    for kind, name in FORMATS.items():
        path = os.path.join(folder, name)
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            found = {each: pool.apply(_added_memory, (each, path)) for each in ("save", "load")}
        np.testing.assert_array_equal(found["load"][1], found["save"][1])
        for action, (added, _) in found.items():
            work = f"peak memory added to {action} {LAYERS} layers, {kind}"
            yield Result(work, {OURS: added, MODEL: MEGABYTES}, MODEL, added / MEGABYTES, 0.5, "MB")


def save_and_load(kind: str, budget: float) -> Iterator[Result]:
    """Each save replaces an earlier one, and each load reads from the system's cache."""
    model = _model()
    checkpoint = tf.train.Checkpoint(model=model)

    def corners_then_spoil(contender: str, result: object) -> dict[int, np.ndarray]:
        """The next contender agrees only if it loads the weights too."""
        corners = dict(enumerate(_corners(model)))
        for layer in model.layers:
            layer.w[-1, -1].assign(9.0)
        return corners

    with tempfile.TemporaryDirectory() as folder:
        path, theirs = os.path.join(folder, FORMATS[kind]), os.path.join(folder, "objects")
        saves = {
            OURS: functools.partial(snt.save_weights, model, path),
            RIVAL: functools.partial(checkpoint.write, theirs),
        }
        loads = {
            OURS: functools.partial(snt.load_weights, model, path),
            RIVAL: lambda: checkpoint.read(theirs).assert_consumed(),
        }
        # The loads check what the saves wrote.
        yield race(f"saving 500 MB, {kind}", saves, (RIVAL,), 1.5, budget / 2, lambda *_: {})
        yield race(f"loading 500 MB, {kind}", loads, (RIVAL,), None, budget / 2, corners_then_spoil)


def large_model(budget: float) -> Iterator[Result]:
    """The memory and the time, for each format."""
    with tempfile.TemporaryDirectory() as folder:
        yield from _memory(folder)
    for kind in FORMATS:
        yield from save_and_load(kind, budget)
