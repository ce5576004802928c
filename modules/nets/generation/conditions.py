"""Refusing bad arguments: at once where their values are known, and otherwise when the ops run."""

from typing import NoReturn

import numpy as np
import tensorflow as tf

from ..._core import runtime_checks
from ..._core.hints import TensorLike


class Conditions:
    """What must hold for one call's tokens to mean anything.

    Attributes:
        owner: What each message starts with.
    """

    def __init__(self, owner: str) -> None:
        self.owner = owner
        self._pending: list[tuple[tf.Tensor, str]] = []

    def refuse(
        self, wanted: str, given: object, cure: str = "", error: type[Exception] = ValueError
    ) -> NoReturn:
        """Raises an error that says what was wanted and what was given."""
        shown = given.tolist() if isinstance(given, np.ndarray | np.generic) else given
        raise error(f"{self.owner}: {wanted}, but got {shown!r}. {cure}".rstrip())

    def require(self, holds: TensorLike, wanted: str, given: TensorLike, cure: str = "") -> None:
        """Refuses `given` unless all of `holds` is true. A tensor is left for `checked`.

        Args:
            holds: A scalar, or a boolean for each row.
            wanted: A sentence that says what must hold, without its full stop.
            given: What the error shows, if it is raised now.
            cure: Any further sentences.
        """
        if tf.is_tensor(holds):
            self._pending.append((holds, f"{wanted}. {cure}".rstrip()))
        elif not np.all(holds):
            self.refuse(wanted, given, cure)

    def checked(self, tokens: tf.Tensor, has_logits: tf.Tensor) -> tf.Tensor:
        """`tokens`, or an error. XLA drops errors, so a row that breaks a condition is also -1."""
        no_logits = (
            "the logits are NaN or infinite, so there is no next token. Look for weights that have "
            "diverged. If the model is float16, it may overflow: load it as bfloat16 or float32. "
            "A model of your own may have got an id or a position that it lacks: give it the "
            "attributes vocab_size and max_positions. A process_logits must leave each row a token."
        )
        for holds, complaint in [*self._pending, (has_logits, no_logits)]:
            tokens = tf.where(tf.reshape(holds, [-1, 1]), tokens, -1)
            tokens = runtime_checks.checked(tokens, holds, f"{self.owner}: {complaint}")
        return tokens


def known(value: TensorLike) -> TensorLike:
    """`value` in NumPy if it is a tensor whose value is known now, and otherwise as it is."""
    if not tf.is_tensor(value):
        return value[()] if isinstance(value, np.ndarray) else value
    tensor = tf.convert_to_tensor(value)
    static = tf.get_static_value(tensor)
    return tensor if static is None else np.asarray(static)[()]
