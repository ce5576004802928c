"""Rounding sizes up, since XLA compiles anew for each shape. A size may be a tensor."""

import tensorflow as tf

from ..._core.hints import Size

LEAST_PROMPT, LEAST_TEXT = 16, 64
LEAST_TURN = 64  # Most messages of a chat fit into this, and so share one compilation.


def rounded(size: Size, least: int, most: Size) -> Size:
    """The next power of two from `least` on, or `most` if that is smaller."""
    powers = [least << shift for shift in range(26 - least.bit_length() + 1)]
    if isinstance(size, int):
        return smaller(next(power for power in powers if power >= size), most)
    return smaller(tf.reduce_min(tf.where(powers >= size, powers, powers[-1])), most)


def smaller(first: Size, second: Size) -> Size:
    """The minimum, which is an integer if both are."""
    are_known = isinstance(first, int) and isinstance(second, int)
    return min(first, second) if are_known else tf.minimum(first, second)


def larger(first: Size, second: Size) -> Size:
    """The maximum, which is an integer if both are."""
    are_known = isinstance(first, int) and isinstance(second, int)
    return max(first, second) if are_known else tf.maximum(first, second)
