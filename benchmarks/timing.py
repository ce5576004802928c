"""Times several ways of doing the same work, interleaved, after checking that they agree."""

import dataclasses
import gc
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

OURS = "Sestet"
Digest = Callable[[str, Any], dict[Any, Any]]


@dataclasses.dataclass
class Result:
    """The cost of each contender, and how Sestet's compares with the best rival's."""

    work: str
    costs: dict[str, float]  # Median milliseconds, unless `unit` says otherwise.
    rival: str
    ratio: float
    target: float | None  # None for a row that is only reported.
    unit: str = "ms"

    @property
    def met(self) -> bool:
        """Whether the ratio is within the target, if there is one."""
        return self.target is None or self.ratio <= self.target


def _all_arrays(contender: str, result: Any) -> dict[Any, Any]:
    return dict(enumerate(tf.nest.flatten(result)))


def check_agreement(work: str, contenders: Mapping[str, Callable[[], Any]], digest: Digest) -> None:
    """Runs each contender once, and raises unless all return what Sestet does."""
    results = {name: digest(name, run()) for name, run in contenders.items()}
    for name, arrays in results.items():
        for key, theirs in arrays.items():
            ours = results[OURS][key]
            tolerance = 1e-3 * float(np.max(np.abs(ours)))
            np.testing.assert_allclose(theirs, ours, atol=tolerance, err_msg=f"{work}: {name}")


def race(
    work: str,
    contenders: Mapping[str, Callable[[], Any]],
    rivals: tuple[str, ...],
    target: float | None,
    budget: float,
    digest: Digest = _all_arrays,
) -> Result:
    """Times the contenders in turns for about `budget` seconds.

    The ratio is the median, over the rounds, of Sestet's time to that of the fastest contender
    whose name starts with one of `rivals`. Rounds are short, so that a slow spell of the machine
    falls on both. `digest` makes the results comparable, outside the timing.
    """
    return summarise(work, _rounds(work, contenders, budget, digest), rivals, target)


def compare(
    work: str,
    contenders: Mapping[str, Callable[[], Any]],
    targets: Mapping[str, float],
    budget: float,
) -> list[Result]:
    """One race, with a target and a result for each rival."""
    return against_each(work, _rounds(work, contenders, budget, _all_arrays), targets)


def against_each(
    work: str, times: Mapping[str, list[float]], targets: Mapping[str, float]
) -> list[Result]:
    """A result for each rival that has a target and has run."""
    return [
        summarise(
            f"{work}, against {rival}", {x: times[x] for x in (OURS, rival)}, (rival,), target
        )
        for rival, target in targets.items()
        if rival in times
    ]


def _rounds(
    work: str, contenders: Mapping[str, Callable[[], Any]], budget: float, digest: Digest
) -> dict[str, list[float]]:
    check_agreement(work, contenders, digest)
    repeats = max(1, round(0.02 / min(_seconds(contenders[OURS], 1) for _ in range(3))))
    gc.collect()
    return in_turns(lambda name: _seconds(contenders[name], repeats), list(contenders), budget)


def in_turns(
    turn: Callable[[str], float], names: list[str], budget: float, least_rounds: int = 3
) -> dict[str, list[float]]:
    """The seconds that `turn` gives for each name, in rounds whose order alternates."""
    times: dict[str, list[float]] = {name: [] for name in names}
    deadline = time.perf_counter() + budget
    while time.perf_counter() < deadline or len(times[OURS]) < least_rounds:
        for name in names:
            times[name].append(turn(name))
        names = names[::-1]
    return times


def summarise(
    work: str, times: Mapping[str, list[float]], rivals: tuple[str, ...], target: float | None
) -> Result:
    """The result of rounds that have been timed."""
    medians = {name: 1000 * statistics.median(rounds) for name, rounds in times.items()}
    rival = min((name for name in times if name.startswith(rivals)), key=medians.__getitem__)
    ratios = [ours / theirs for ours, theirs in zip(times[OURS], times[rival], strict=True)]
    return Result(work, medians, rival, statistics.median(ratios), target)


def _seconds(run: Callable[[], Any], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        run()
    return (time.perf_counter() - start) / repeats


def random_arrays(*shapes: tuple[int, ...]) -> list[tf.Tensor]:
    """Seeded normal values, scaled so that products keep their size."""
    generator = np.random.default_rng(0)
    scales = [1 / np.sqrt(np.prod(shape[:-1]) or 1) for shape in shapes]
    return [
        tf.constant(scale * generator.normal(size=shape), tf.float32)
        for shape, scale in zip(shapes, scales, strict=True)
    ]


def assign(variables: Any, values: Any) -> None:
    """Gives a contender the weights that the others have."""
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
