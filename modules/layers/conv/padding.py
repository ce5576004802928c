"""The kinds of padding, and how much each adds."""

import numbers
from collections.abc import Iterable, Set
from typing import Any

SAME = "SAME"
VALID = "VALID"
FULL = "FULL"
CAUSAL = "CAUSAL"
REVERSE_CAUSAL = "REVERSE_CAUSAL"
CONV_OP_ALLOWED_PADDINGS = {SAME, VALID}
ALLOWED_PADDINGS = {SAME, VALID, FULL, CAUSAL, REVERSE_CAUSAL}

CONSTANT_PADDING = "CONSTANT"
REFLECT_PADDING = "REFLECT"
SYMMETRIC_PADDING = "SYMMETRIC"
ALLOWED_PADDING_VALUES = {CONSTANT_PADDING, REFLECT_PADDING, SYMMETRIC_PADDING}

Padding = str | int | Iterable[str | int]


def per_axis(
    padding: Any, rank: int, owner: str, allowed: Set[str] = ALLOWED_PADDINGS
) -> tuple[str | int, ...]:
    """For each spatial axis, a kind of padding or the number of entries to add on both sides."""
    several = isinstance(padding, Iterable) and not isinstance(padding, str)
    kinds = tuple(padding) if several else (padding,) * rank
    if len(kinds) != rank or not all(
        k in allowed if isinstance(k, str) else is_width(k) for k in kinds
    ):
        raise TypeError(
            f"{owner}: padding must be one of {sorted(allowed)} or a whole number, or a sequence "
            f"of {rank} of them, but got {padding!r}."
        )
    return tuple(kind if isinstance(kind, str) else int(kind) for kind in kinds)


def is_width(padding: object) -> bool:
    """Whether `padding` is a whole number."""
    is_integer = isinstance(padding, numbers.Integral) and not isinstance(padding, bool)
    return is_integer and padding >= 0  # type: ignore[operator]


def amounts(kind: str | int, span: int) -> tuple[int, int]:
    """What to add before and after an axis for a kernel that covers `span` of its entries.

    Unlike TensorFlow's own `SAME`, this depends on neither the stride nor the input's size.
    """
    if isinstance(kind, int):
        return kind, kind
    reach = span - 1
    return {
        SAME: (reach // 2, reach - reach // 2),
        VALID: (0, 0),
        FULL: (reach, reach),
        CAUSAL: (reach, 0),
        REVERSE_CAUSAL: (0, reach),
    }[kind]
