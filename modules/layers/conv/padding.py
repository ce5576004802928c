"""The kinds of padding, and how much each adds."""

from collections.abc import Iterable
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

Padding = str | Iterable[str]


def per_axis(padding: Any, rank: int, owner: str) -> tuple[str, ...]:
    """One kind of padding for each spatial axis."""
    several = isinstance(padding, Iterable) and not isinstance(padding, str)
    kinds = tuple(padding) if several else (padding,) * rank
    if len(kinds) != rank or not all(isinstance(k, str) and k in ALLOWED_PADDINGS for k in kinds):
        raise TypeError(
            f"{owner}: padding must be one of {sorted(ALLOWED_PADDINGS)}, or a sequence of {rank} "
            f"of them, but got {padding!r}."
        )
    return kinds


def amounts(kind: str, span: int) -> tuple[int, int]:
    """What to add before and after an axis for a kernel that covers `span` of its entries.

    Unlike TensorFlow's own `SAME`, this depends on neither the stride nor the input's size.
    """
    reach = span - 1
    return {
        SAME: (reach // 2, reach - reach // 2),
        VALID: (0, 0),
        FULL: (reach, reach),
        CAUSAL: (reach, 0),
        REVERSE_CAUSAL: (0, reach),
    }[kind]
