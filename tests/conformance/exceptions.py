"""What an entry cannot do, and why. Each must fail as it says; docs/modes.md shows this list."""

import contextlib
from typing import NamedTuple

import pytest

CHECKS = {
    "graph": "graph and session",
    "v1": "graph and session, v2 behaviour off",
    "function": "`tf.function`, with the first call there",
    "retrace": "a retrace for an unknown batch size",
    "freed": "a dropped `tf.function` is freed",
    "xla": "XLA",
    "mirrored": "`MirroredStrategy`",
    "checkpoint": "`tf.train.Checkpoint`",
    "saved_model": "SavedModel",
    "deepcopy": "`copy.deepcopy`",
}


class Limit(NamedTuple):
    check: str
    entries: tuple
    error: str  # A regular expression for the failure's message.
    reason: str


LIMITS = [
    Limit(
        "xla",
        ("DenseFeatures (categorical columns)",),
        "unsupported operations",
        "XLA has no strings, tables or sparse look-ups. Call it outside the compiled function.",
    ),
    Limit(
        "mirrored",
        ("Linear (partitioned)",),
        r"It has \['linear/b:0', 'linear/w:0'\]",
        "The strategy ignores partitioners, so the variable is whole.",
    ),
]


def expectation(name, check):
    """A context in which the check must pass, or else fail in the way that is listed."""
    assert check in CHECKS
    for limit in LIMITS:
        if limit.check == check and name in limit.entries:
            return pytest.raises(Exception, match=limit.error)
    return contextlib.nullcontext()


def support_table():
    rows = ["| check | passes for | why not |", "|---|---|---|"]
    for check, title in CHECKS.items():
        limits = [limit for limit in LIMITS if limit.check == check]
        names = ", ".join(_as_code(name) for limit in limits for name in limit.entries)
        reasons = " ".join(limit.reason for limit in limits)
        rows.append(
            f"| {title} | all but {names} | {reasons} |" if limits else f"| {title} | all | |"
        )
    return "\n".join(rows) + "\n"


def _as_code(name):
    public, space, remark = name.partition(" ")
    return f"`{public}`{space}{remark}"
