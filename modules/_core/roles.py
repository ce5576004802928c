"""What a variable is for, as its module declares it or as its name suggests."""

import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from .hints import ShapeLike

KINDS = ("kernel", "embedding", "bias", "scale", "state")

_ONE_FOR_EACH_UNIT = re.compile(r"b|bias|beta|gamma|initial_state_\d+")
_PARAMETER_EVEN_IF_FROZEN = re.compile(r"w(_.+)?|embeddings|b(_.+)?|beta|gamma")


class Role(NamedTuple):
    """What getters and reports go by."""

    kind: str  # One of `KINDS`.
    output_axes: tuple[int, ...] = (-1,)  # The axes that count output units.
    # The axes that getters take for a matrix's columns. They are the output axes, but for the
    # built-in convolutions: stored vectors and factors of those follow the last axis.
    column_axes: tuple[int, ...] = (-1,)
    is_guess: bool = False


STATE = Role("state")


def declared(
    kind: Role | str | None,
    output_axes: int | Sequence[int] | None,
    shape: ShapeLike | None,
    name: str,
) -> Role | None:
    """The role that the arguments of `add_variable` give the variable called `name`, if any."""
    if isinstance(kind, Role) or (kind is None and output_axes is None):
        return kind
    if kind is not None and kind not in KINDS:
        raise ValueError(f"{name}: role must be one of {KINDS}, but got {kind!r}.")
    if output_axes is None:
        return Role(kind or "kernel")
    axes, rank = as_axes(output_axes, f"{name}: output_axes"), tf.TensorShape(shape).rank
    if not axes or (rank is not None and not fit(axes, rank)):
        raise ValueError(
            f"{name}: output_axes must name some of the variable's {rank} axes, but got {axes}."
        )
    return Role(kind or "kernel", axes, axes)


def guess(name: str, is_trainable: bool, rank: int | None) -> Role:
    """The role of a variable that was given none, as in a Sonnet 1 program."""
    leaf = name.rpartition("/")[2]
    if not (is_trainable or _PARAMETER_EVEN_IF_FROZEN.fullmatch(leaf)):
        kind = "state"
    elif _ONE_FOR_EACH_UNIT.fullmatch(leaf) or rank in (0, 1):
        kind = "scale" if leaf == "gamma" else "bias"
    else:
        kind = "embedding" if leaf == "embeddings" else "kernel"
    return Role(kind, is_guess=True)


def is_state(variable: tf.Variable, role: Role | None) -> bool:
    """Whether a variable that exists is state. If it is frozen, its name no longer tells."""
    if role is not None:
        return role.kind == "state"
    return bool(variable.synchronization == tf.VariableSynchronization.ON_READ)


def as_axes(given: int | Sequence[int], what: str) -> tuple[int, ...]:
    """One axis or several, as a tuple."""
    try:
        return tuple(map(operator.index, given if isinstance(given, Sequence) else [given]))
    except TypeError:
        raise TypeError(f"{what} must be one or more integers, got {given!r}.") from None


def fit(axes: Sequence[int], rank: int) -> bool:
    """Whether a tensor of this rank has all of `axes`."""
    return all(-rank <= axis < rank for axis in axes)


def split_axes(chosen: Sequence[int], rank: int) -> tuple[list[int], list[int]]:
    """The axes that are not among `chosen`, and those that are, each in order."""
    picked = sorted({axis % rank for axis in chosen})
    return [axis for axis in range(rank) if axis not in picked], picked
