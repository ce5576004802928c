"""The transformers, which are in training unless a call says otherwise."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from .._core.hints import Argument, Flag, Nest
from ..layers.structure import BatchApply
from ..nets.transformer import blocks, compressive, tower, xl
from ..nets.transformer.state import CompressedMemoryState, LayerState
from .base import AbstractModule
from .counterparts import stands_for, with_defaults
from .dense import MLP, none_as_false
from .recurrent import RNNCore


@stands_for(blocks.default_mlp)
def default_mlp(
    hidden_sizes: Iterable[int],
    activate_final: bool = False,
    init_std: float = 2.0,
    **kwargs: Argument,
) -> BatchApply:
    """This package's `MLP` with dropout, applied to each step."""
    return blocks.default_mlp(hidden_sizes, activate_final, init_std, mlp_class=MLP, **kwargs)


class ResidualDropoutWrapper(blocks.ResidualDropoutWrapper, AbstractModule, opens_older_files=True):
    """Adds the output of a layer, after dropout, to its input."""

    def _training_flag(self, kwargs: Mapping[str, Argument]) -> Flag:
        return kwargs.get("is_training", True)


class TransformerTower(tower.TransformerTower, AbstractModule, opens_older_files=True):
    """`sestet.nets.TransformerTower`, with `future_positions="shifted"` and without a `mask`.

    It ignores options that have no meaning, and the memories of layers that it does not have.
    """

    __init__ = with_defaults(tower.TransformerTower.__init__, future_positions="shifted")

    def _build(  # type: ignore[override]
        self,
        inputs: tf.Tensor,
        state: Sequence[LayerState] | None = None,
        condition: tf.Tensor | None = None,
        is_training: Flag | None = True,
    ) -> Nest:
        """Returns the outputs, and what each layer attended to."""
        if state is not None and not tf.is_tensor(state):
            state = list(state)[: self._num_layers]
        return super()._build(inputs, state, condition, none_as_false(is_training))

    @staticmethod
    def _upgrade(attributes: dict[str, Any]) -> None:
        attributes["_future_positions"] = "shifted"


class TransformerXL(xl.TransformerXL, RNNCore, opens_older_files=True):
    """`sestet.nets.TransformerXL`, around this package's tower."""

    def _build(
        self, inputs: tf.Tensor, prev_state: Sequence[tf.Tensor], is_training: Flag | None = True
    ) -> Nest:
        """Returns the outputs for a chunk `[batch, steps, size]`, and the next state."""
        return super()._build(inputs, prev_state, none_as_false(is_training))


class CompressiveTransformer(compressive.CompressiveTransformer, RNNCore, opens_older_files=True):
    """`sestet.nets.CompressiveTransformer`, where the first example counts the steps for all."""

    def _build(
        self,
        inputs: tf.Tensor,
        prev_state: Sequence[CompressedMemoryState],
        is_training: Flag | None = True,
    ) -> Nest:
        """Returns the outputs for a chunk `[batch, steps, size]`, and the next state."""
        return super()._build(inputs, prev_state, none_as_false(is_training))

    def _is_due(self, index: tf.Tensor) -> tf.Tensor:
        return super()._is_due(index)[:1]
