"""The door for random numbers.

Under a seed, draw number `n` is a hash of the seed's key and `n`. The number is counted in Python,
so it is the same in every mode. A loop's body and a `tf.function` are traced once and run often:
the first folds its step into the key, and the second is given key and count at each of its calls.
"""

import contextlib
import functools
import numbers
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .. import errors
from . import context, dtensors, meshes, replicas
from .hints import ShapeLike, TensorLike
from .private_tf import tf_functions, tf_graphs


class Position(NamedTuple):
    """A point in a stream of seeds."""

    key: tf.Tensor
    number: int | tf.Tensor = 0  # Of the draw.
    depth: int | tf.Tensor = 0  # How many loops were folded into the key.

    def hashed(self, lane: int | tf.Tensor) -> tf.Tensor:
        """The seed at this point. Each lane, such as a replica or a step, has another."""
        return _hashed(self.key + tf.stack([tf.cast(lane, tf.int32), self.number]))

    def in_step(self, step: tf.Tensor) -> "Position":
        """This point in one step of a loop. The first step draws as it would without the loop."""
        other = Position(self.key, -1 - self.depth).hashed(step)
        return Position(tf.where(tf.equal(step, 0), self.key, other), self.number, self.depth + 1)


class Stream:
    """The seeds that follow a position. No op is made until one of them is used."""

    _run: object = None  # The latest `strategy.run` that drew from it.
    _of_replicas: dict[threading.Thread, int]

    def __init__(self, start: Callable[[], Position]) -> None:
        self.start, self.home, self.count = start, tf_graphs.here(), 0

    def reserve(self, number: int) -> Callable[[], Position]:
        """Sets aside `number` draws for the running code, and returns what gives the first."""
        if not self.home.is_in_this_function():
            return _stream_of_this_function().reserve(number)
        if tf_graphs.here().old_loop is not self.home.old_loop:
            raise errors.NotSupportedError(
                "A loop of TensorFlow 1's kind does not tell its step, so under a seed each step "
                "would draw the same numbers. Use snt.dynamic_unroll, or enter snt.use_seed in the "
                "loop's body, with a seed that depends on the step."
            )
        steps, offset, start = self.home.steps_since(), self._advance(number), self.start

        def position() -> Position:
            found = functools.reduce(Position.in_step, steps, start())
            return Position(found.key, found.number + offset, found.depth)

        return position

    def _advance(self, number: int) -> int:
        """Returns the count before. Replicas take turns, and each counts on from the same start."""
        run, before = tf_graphs.replica_run(), self.count
        if run is not None:
            if run is not self._run:
                self._run, self._before_run, self._of_replicas = run, before, {}
            before = self._of_replicas.get(threading.current_thread(), self._before_run)
            self._of_replicas[threading.current_thread()] = before + number
        self.count = max(self.count, before + number)
        return before

    def bookmark(self) -> Callable[[], "Stream"]:
        """What makes a stream that repeats the draws from here on."""
        return functools.partial(Stream, self.reserve(0))


def _stream_of_this_function() -> Stream:
    """The stream of a `tf.function` that is being traced. Each call continues its caller's."""
    graph = tf_graphs.graphs_of_function()[0]
    if graph.name.startswith("Dataset_"):
        raise errors.NotSupportedError(
            "Under a seed, a function of a tf.data.Dataset would draw the same numbers for every "
            "element. Enter snt.use_seed inside it, with a seed that depends on the element."
        )
    notes = tf_graphs.notes(graph)
    if Stream not in notes:
        mesh = meshes.current()

        def at_call() -> tf.Tensor:
            with meshes.entered(mesh):
                key, count, depth = (in_force() or unseeded()).reserve(stream.count)()
                return tf.concat([key, [count, depth]], 0)

        given = tf_functions.given_at_each_call(graph, at_call, size=4)
        stream = notes[Stream] = Stream(lambda: Position(given[:2], given[2], given[3]))
        stream.home = tf_graphs.Place(graph)
    return notes[Stream]


def in_force() -> Stream | None:
    """The stream of the `use_seed` block or the transform around the running code, if any."""
    return context.current().rules.seeds  # type: ignore[return-value]


def unseeded() -> Stream:
    """A stream with a random key, which is drawn here, but only if it turns out to be needed."""
    place = tf_graphs.here()

    @functools.cache
    def start() -> Position:
        with place.revisited(), context.current().bookkeeping():
            return Position(random_seed())

    return Stream(start)


def random_seed() -> tf.Tensor:
    """A seed from TensorFlow's global generator, which cannot itself run on a mesh."""
    mesh = meshes.current()
    if mesh is None:
        return tf.random.uniform([2], maxval=tf.int32.max, dtype=tf.int32)
    if tf.inside_function():
        return _stream_of_this_function().reserve(1)().hashed(0)
    with meshes.left():
        return dtensors.agreed(random_seed(), mesh)


@tf_functions.hidden_from_autograph
def next_seed() -> tf.Tensor:
    """A fresh seed for TensorFlow's stateless random ops: an int32 tensor of shape `[2]`.

    Inside `use_seed` it is a function of that seed. Elsewhere it is random, and follows
    `tf.random.set_seed`. Either way, `remat` repeats it when it recomputes.

    >>> noisy = snt.Module(lambda x: x + tf.random.stateless_normal(x.shape, snt.next_seed()))
    >>> bool(noisy(tf.zeros([])) == noisy(tf.zeros([])))
    False
    """
    stream = in_force()
    return random_seed() if stream is None else stream.reserve(1)().hashed(replicas.number())


@contextlib.contextmanager
def use_seed(seed: int | TensorLike) -> Iterator[None]:
    """Makes the draws of `next_seed` inside the block, and so built-in dropout, depend on `seed`.

    The draws differ from call to call, from step to step of a loop and from replica to replica. The
    block may be inside or outside a `tf.function` or `strategy.run`, and a new seed needs no new
    trace. Outside such a block, the built-in modules use TensorFlow's stateful random ops.

    A seed gives the same draws in every mode, also through inner `tf.function`s, `dynamic_unroll`,
    `static_unroll` and `ACTCore`. These are the exceptions:

    - In your own `tf.while_loop`, `tf.cond` or `tf.vectorized_map`, traced code and eager code get
      different draws from the second step or branch on. To make them agree, enter `use_seed` in the
      body.
    - Under XLA, floating-point samplers such as `tf.random.stateless_normal` compute other numbers
      from the same seed. The built-in modules are not affected.
    - Initial weights and `tf.nn.dropout` ignore the block, and follow `tf.random.set_seed`.
    - A draw is refused in a `tf.data` function or a TensorFlow 1 loop inside the block, because
      every step would get the same numbers. Enter `use_seed` in the body, with a seed that depends
      on the step.

    Args:
        seed: An integer, or an integer tensor or variable of shape `[]` or `[2]`.

    >>> mlp = snt.nets.MLP([32, 1], use_dropout=True)
    >>> with snt.use_seed(7):
    ...     eager = mlp(tf.ones([1, 3]), is_training=True)
    >>> with snt.use_seed(7):
    ...     traced = tf.function(mlp)(tf.ones([1, 3]), is_training=True)
    >>> np.allclose(eager, traced)
    True
    """
    start = _start_of(seed)
    with context.changed(seeds=Stream(lambda: start)):
        yield


def _start_of(seed: int | TensorLike) -> Position:
    words = _as_two_words(seed)
    key = _hashed(_hashed(words) + tf.bitwise.right_shift(words, 31))  # The signs count too.
    return Position(key.numpy() if tf.executing_eagerly() else key)  # An array suits any graph.


def _as_two_words(seed: int | TensorLike) -> tf.Tensor | np.ndarray:
    if isinstance(seed, numbers.Integral) and not isinstance(seed, bool):
        return np.array(divmod(int(seed) % 2**64, 2**32), np.uint32).view(np.int32)
    tensor: TensorLike = tf.convert_to_tensor(seed) if tf.is_tensor(seed) else np.asarray(seed)
    is_integer = tensor.dtype.is_integer if tf.is_tensor(seed) else tensor.dtype.kind in "iu"
    if not is_integer or tf.TensorShape(tensor.shape) not in ([], [2]):
        error = ValueError if is_integer else TypeError
        raise error(
            f"use_seed takes an integer, or an integer tensor of shape [] or [2], but got {seed!r}."
        )
    wide = tf.cast(tensor, tf.int64)
    high, low = (tf.cast(x, tf.int32) for x in (tf.bitwise.right_shift(wide, 32), wide))
    if wide.shape.rank == 0:
        return tf.stack([high, low])
    return low + (high - tf.bitwise.right_shift(low, 31)) * 0x5BD1E995  # What int32 cannot hold.


class Repeatable:
    """Lets a loop draw the same numbers whether it runs in one call or in several.

    Each call runs inside `from_the_start`, and each step inside `in_step`.

    Without a seed it takes one from `next_seed`, but only once something draws, or with `draw_now`.
    """

    def __init__(self, seed: int | TensorLike, draw_now: bool) -> None:
        place, outer = tf_graphs.here(), in_force()

        @functools.cache
        def start() -> Position:
            with place.revisited(), context.changed(seeds=outer):
                return _start_of(next_seed() if seed is None else seed)

        self._start = start
        if draw_now or seed is not None:
            start()

    def from_the_start(self) -> contextlib.AbstractContextManager[None]:
        """A block for one call."""
        return context.changed(seeds=Stream(self._start))


def in_step(number: int | tf.Tensor) -> contextlib.AbstractContextManager[None]:
    """Makes a block's draws depend on `number`, and not on how often its loop has run before."""
    outer, top = in_force() or unseeded(), tf_graphs.top_of_function()

    def start() -> Position:
        with top.revisited():
            position = outer.reserve(0)()
        return position.in_step(number)

    return context.changed(seeds=Stream(start))


class Loop:
    """The draws of a loop of the library's own, which are the same however the loop is run."""

    def __init__(self) -> None:
        self._outer = in_force()
        self._steps = self._outer.reserve(1) if self._outer else None
        self._function = tf_graphs.top_of_function()
        self._shared: dict[Hashable, tf.Tensor] = {}
        self._whole = self._steps or unseeded().reserve(1)
        self._askers: dict[Hashable, int] = {}

    def step(
        self, number: Callable[[], int | tf.Tensor]
    ) -> contextlib.AbstractContextManager[None]:
        """Gives one step its own draws. Its `number` is only asked for if it makes any."""
        around = context.current().rules.sequence
        sequence = around if around and around.is_in_reach() else self
        if (steps := self._steps) is None:
            return context.changed(sequence=sequence)
        stream = Stream(lambda: Position(steps().hashed(number())))
        return context.changed(sequence=sequence, seeds=stream)

    def sharing(self) -> contextlib.AbstractContextManager[None]:
        """Offers `shared_seed` to the steps, unless a loop around this one does."""
        around = context.current().rules.unroll
        return context.changed(unroll=around if around and around.is_in_reach() else self)

    @property
    def seeds_around(self) -> Stream | None:
        """The stream that is in force outside the steps."""
        return self._outer

    def is_in_reach(self) -> bool:
        """Whether no inner `tf.function`, whose trace would outlive the loop, has begun."""
        return self._function == tf_graphs.top_of_function()

    def shared_seed(self, key: Hashable) -> tf.Tensor:
        """One seed for all steps. It is drawn outside them, when one first asks for `key`."""
        if key not in self._shared:
            outer = self._outer
            place = outer.home if outer and outer.home.is_in_this_function() else self._function
            with place.revisited():
                self._shared[key] = (outer or unseeded()).reserve(1)().hashed(replicas.number())
        return self._shared[key]

    def own_seed(self, key: Hashable) -> tf.Tensor:
        """One seed for all steps. Unlike `shared_seed`, it changes with an enclosing `while`."""
        number = self._askers.setdefault(key, len(self._askers))
        return Position(self._whole().hashed(-1), number).hashed(replicas.number())  # No step's.


def seed_of_sequence(key: Hashable) -> tf.Tensor:
    """A seed that is the same for `key` in all steps of the running unroll, or else a fresh one."""
    loop: Loop | None = context.current().rules.sequence
    return loop.own_seed(key) if loop and loop.is_in_reach() else next_seed()


def _hashed(words: TensorLike) -> tf.Tensor:
    """A seed that depends on two int32s, but for their signs."""
    return _without_signs(_random_bits([2], _without_signs(words)))


def _without_signs(words: TensorLike) -> tf.Tensor:
    # XLA draws other numbers from a negative seed than TensorFlow's own kernels do.
    return tf.bitwise.bitwise_and(words, tf.int32.max)


def _random_bits(shape: ShapeLike | tf.Tensor, seed: TensorLike) -> tf.Tensor:
    # TensorFlow's floating-point samplers give other numbers under XLA, whatever the seed.
    bits = tf.random.stateless_uniform(shape, seed, None, None, tf.int32)
    return meshes.replicated(bits)  # If it were drawn in parts, the numbers would follow the mesh.


def uniform(shape: ShapeLike | tf.Tensor, seed: TensorLike) -> tf.Tensor:
    """Float32s that are uniform between 0 and 1, reach neither, and are the same in every mode."""
    fractions = tf.bitwise.bitwise_and(_random_bits(shape, seed), 2**23 - 1)
    return (tf.cast(fractions, tf.float32) + 0.5) / 2**23
