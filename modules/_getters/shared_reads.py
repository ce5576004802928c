"""Running a weight's getters once, and giving all reads in a block that answer."""

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, NoReturn

import tensorflow as tf

from .. import errors
from .._core import context, replicas, virtual
from .._core.fingerprints import Memo
from .._core.hints import Weight
from .._core.private_tf import tf_graphs, tf_tapes
from .._core.rules import Policy, unrepeatable_effect
from .._core.store import StoredVariable
from .lazy import LazyWeight


class _Answer(NamedTuple):
    weight: Weight
    has_varied: bool  # The getters drew or wrote, so running them again would give another.
    sources: Sequence[tf.Variable]  # The trainable variables that gradients have to reach.

    def misses_a_tape(self) -> bool:
        """Whether a gradient tape has begun that did not see the weight being computed."""
        return bool(self.sources) and tf_tapes.miss(_computed(self.weight), self.sources)


class SharedReads:
    """The answers of one block. `read_once` shares them all, an unroll those that cannot vary."""

    def __init__(self, is_asked_for: bool) -> None:
        rules = context.current().rules
        self._is_asked_for, self._outer = is_asked_for, rules.reads
        self._home, self._policy, self._sequence = tf_graphs.here(), rules.policy, rules.sequence
        self._answers: dict[str, dict[Hashable, _Answer]] = {}  # By the weight's name.
        self._varied: set[Hashable] = set()
        self._written: set[str] = set()
        self._num_writes = 0
        self.memo: Memo = self._outer.memo if self._outer and self._outer.shares_all() else {}

    def trace_key(self) -> Hashable:
        """The `read_once` in force, if any. A trace made in it has that block's answers."""
        return self if self._is_asked_for else self._outer and self._outer.trace_key()

    def shares_all(self) -> bool:
        """Whether the running code gets one answer even from a getter that varies."""
        return self._is_asked_for or bool(self._outer and self._outer.shares_all())

    def note_write(self, targets: Sequence[StoredVariable]) -> None:
        """Stops sharing a weight that its module assigns to."""
        self._num_writes += 1
        self._written.update(each.name for each in targets)
        if self._outer is not None:
            self._outer.note_write(targets)

    def answer(
        self, name: str, key: Hashable, is_deterministic: bool | None, run: Callable[[], Weight]
    ) -> Weight:
        """What `run` gives, or gave for an equal `key`."""

        def ask() -> Weight:
            return self._outer.answer(name, key, is_deterministic, run) if self._outer else run()

        if name in self._written:
            return ask()
        replica = replicas.number()
        own_key = key, replica if isinstance(replica, int) else threading.current_thread()
        if self._is_asked_for:
            return self._once(name, own_key, ask)
        is_in_reach = self._home.is_in_this_function() and self._policy is _policy()
        if is_deterministic is False or not is_in_reach:
            return ask()
        return self._lifted(name, own_key, is_deterministic, ask)

    def _lifted(
        self, name: str, key: Hashable, is_deterministic: bool | None, ask: Callable[[], Weight]
    ) -> Weight:
        answers = self._answers.setdefault(name, {})
        if (known := answers.get(key)) and not known.misses_a_tape():
            return known.weight
        if known or key in self._varied or tf_graphs.here() != self._home:
            return ask()
        made = self._watched(lambda: _for_many_uses(ask()), may_vary=is_deterministic is None)
        if made.has_varied:
            self._varied.add(key)
        else:
            answers[key] = made
        return made.weight

    def _once(self, name: str, key: Hashable, ask: Callable[[], Weight]) -> Weight:
        answers, policy = self._answers.setdefault(name, {}), _policy()
        known = answers.get(key)
        if policy is not self._policy:  # A transform has begun inside the block.
            is_same = _has_weights_of(policy, self._policy)
            known = (
                policy.choose((SharedReads, name), lambda: answers.get(key)) if is_same else None
            )
        if known is not None and not known.misses_a_tape():
            return known.weight
        if key in self._varied and not policy.is_rerun:
            _refuse(name, in_new_tape=known is not None)
        with self._at_home() if policy is self._policy else contextlib.nullcontext():
            made = self._watched(ask, may_vary=True)
        if made.has_varied and not policy.is_rerun:
            self._varied.add(key)
        if policy is self._policy:
            answers[key] = made
        return made.weight

    @contextlib.contextmanager
    def _at_home(self) -> Iterator[None]:
        """Leaves the loops, branches and functions that began in the block, and their seeds."""
        rules = context.current().rules
        seeds = rules.seeds if rules.sequence is self._sequence else rules.sequence.seeds_around
        is_away = tf_graphs.here()[:2] != self._home[:2]
        with (
            virtual.at(self._home) if is_away else contextlib.nullcontext(),
            context.changed(seeds=seeds, sequence=self._sequence),
        ):
            yield

    def _watched(self, ask: Callable[[], Weight], may_vary: bool) -> _Answer:
        effects, writes_before = [], self._num_writes

        def note(op_type: str, *tensors: object) -> None:
            is_effect = "Random" in op_type or unrepeatable_effect(op_type)
            if is_effect and not context.current().is_bookkeeping:
                effects.append(op_type)

        watching = tf_tapes.each_op(note) if may_vary else contextlib.nullcontext()
        with watching, tf_tapes.variables_read() as sources:
            weight = ask()
        is_followed = _computed(weight) and not tf_tapes.miss(_computed(weight), sources)
        has_varied = bool(effects) or self._num_writes != writes_before
        return _Answer(weight, has_varied, sources if is_followed else ())

    def close(self) -> None:
        """Lets go of the answers. The traces that were made in the block still refer to it."""
        self._answers.clear()
        self._varied.clear()
        self.memo = {}


@contextlib.contextmanager
def sharing(is_asked_for: bool) -> Iterator[None]:
    """A block with shared reads."""
    reads = SharedReads(is_asked_for)
    with contextlib.closing(reads), context.changed(reads=reads):
        yield


def _policy() -> Policy:
    return context.current().rules.policy


def _has_weights_of(policy: Policy | None, outer: Policy) -> bool:
    while policy is not None and policy is not outer and policy.keeps_weights:
        policy = policy.outer
    return policy is outer


def _computed(weight: Weight) -> list[tf.Tensor]:
    """The tensors in a weight. A variable needs no care, since each use reads it anew."""
    if isinstance(weight, LazyWeight):
        return [tensor for part in weight.parts() for tensor in _computed(part)]
    return [weight] if isinstance(weight, tf.Tensor) else []


def _for_many_uses(weight: Weight) -> Weight:
    return weight.for_many_uses() if isinstance(weight, LazyWeight) else weight


def _refuse(name: str, in_new_tape: bool) -> NoReturn:
    cause, cure = (
        ("a gradient tape that began after its first read", "Enter read_once inside the tape")
        if in_new_tape
        else (
            "a transform, such as remat, call_with or LayerStack, that it cannot be carried across",
            "Enter read_once inside the transform, or for remat read the weight before it",
        )
    )
    raise errors.NotSupportedError(
        f"Under read_once, the getters of {name!r} have drawn or moved state already, and would "
        f"have to run again for {cause}. {cure}."
    )
