"""Answering TensorFlow's stateful random ops with stateless ones, for the length of a block.

Initializers and old code call them by the names `tf.random.normal` and so on, and take no seed.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import tensorflow as tf
from tensorflow.python.ops import gen_random_ops, gen_stateless_random_ops_v2

from ..hints import Argument

_STATEFUL = {
    "random_uniform": "uniform",
    "random_standard_normal": "normal",
    "truncated_normal": "truncated_normal",
    "random_uniform_int": "integers",
    "multinomial": "categorical",
    "random_shuffle": "shuffle",
}
_STATELESS = {
    "stateless_random_uniform_v2": "uniform",
    "stateless_random_normal_v2": "normal",
    "stateless_truncated_normal_v2": "truncated_normal",
}
_FRAMES_TO_INITIALIZER = 12


class Sampler(Protocol):
    """Has a method for each value of `_STATEFUL`, with the arguments of that op but its seeds."""

    def replaces_seed_of(self, caller: object) -> bool:
        """Whether a stateless op that a method of `caller` runs is to be answered too."""


class _Thread(threading.local):
    sampler: Sampler | None = None


_thread, _lock = _Thread(), threading.Lock()
_originals: list[tuple[object, str, Callable[..., tf.Tensor]]] = []
_open_blocks: list[Sampler] = []


@contextlib.contextmanager
def answered_by(sampler: Sampler) -> Iterator[None]:
    """Sends this thread's random ops to `sampler`. TensorFlow is as it was after the last block."""
    with _lock:
        if not _open_blocks:
            _wrap(gen_random_ops, _STATEFUL, _stateful)
            _wrap(gen_stateless_random_ops_v2, _STATELESS, _stateless)
        _open_blocks.append(sampler)
    before, _thread.sampler = _thread.sampler, sampler
    try:
        yield
    finally:
        _thread.sampler = before
        with _lock:
            _open_blocks.remove(sampler)
            while _originals and not _open_blocks:
                setattr(*_originals.pop())


def _wrap(module: object, methods: dict[str, str], answer: Callable[..., tf.Tensor]) -> None:
    for name, method in methods.items():
        _originals.append((module, name, getattr(module, name)))
        setattr(module, name, functools.partial(answer, getattr(module, name), method))


def _stateful(op: Callable[..., Any], method: str, *args: Argument, **kwargs: Argument) -> Any:
    if _thread.sampler is None:
        return op(*args, **kwargs)
    options = {key: each for key, each in kwargs.items() if key not in ("seed", "seed2", "name")}
    return getattr(_thread.sampler, method)(*args, **options)


def _stateless(op: Callable[..., Any], method: str, shape: Argument, **kwargs: Argument) -> Any:
    sampler, frame = _thread.sampler, sys._getframe()
    for _ in range(_FRAMES_TO_INITIALIZER):
        frame = frame.f_back or frame
        is_call = sampler is not None and frame.f_code.co_name == "__call__"
        if is_call and sampler.replaces_seed_of(frame.f_locals.get("self")):  # type: ignore[union-attr]
            return getattr(sampler, method)(shape, kwargs["dtype"])
    return op(shape, **kwargs)
