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

    With `causal=False`, `"shifted"` gives later steps the position logits of the next query.

    Unlike in Sonnet 1.36:

    - With `shared_attention=True`, all layers use the attention of `layer_0`, and each keeps its
      own layer norms. 1.36 crashed with more than one layer.
    - With `use_relative_positions=False`, position encodings are added to the inputs of the keys
      and queries. 1.36 crashed.
    - If the inputs and `condition` together do not have the tower's width, a linear layer named
      `condition` projects them to it. 1.36 crashed.
    - With `same_attention_length` and no memory, each step sees its past. In 1.36 it saw only
      itself.
    - float16, bfloat16 and float64 work, where 1.36 crashed or got NaN from the mask. The float16
      mask is -65504.
    - The length may be unknown, and `is_training` may be a tensor. Both crashed.
    - `get_sublayers` runs in the first call only, and the tower passes `mask` and
      `positional_encodings` to the attention on each call. In 1.36 it ran on every call, and the
      attention that it made held that call's mask and positions.
    - `num_layers=0` is a `ValueError` instead of an `UnboundLocalError`.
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
    """`sestet.nets.TransformerXL`, around this package's tower.

    As in Sonnet 1.36, the input layer has dropout only if `core_config` names `dropout_rate`.

    Unlike in Sonnet 1.36:

    - The differences of `TransformerTower` apply.
    - The constructor refuses a bad `core_config`, with the exception type that the first call
      raised.
    - `output_size` follows `core_config["output_size"]`, which 1.36 ignored there.
    """

    def _build(
        self, inputs: tf.Tensor, prev_state: Sequence[tf.Tensor], is_training: Flag | None = True
    ) -> Nest:
        """Returns the outputs for a chunk `[batch, steps, size]`, and the next state."""
        return super()._build(inputs, prev_state, none_as_false(is_training))


class CompressiveTransformer(compressive.CompressiveTransformer, RNNCore, opens_older_files=True):
    """`sestet.nets.CompressiveTransformer`, where the first example counts the steps for all.

    As in Sonnet 1.36, the input layer has dropout only if `core_config` names `dropout_rate`. If
    `compression_rate` is above a chunk size of 2 or more, windows overlap from call to call.

    Unlike in Sonnet 1.36:

    - The differences of `TransformerXL` in `core_config`, `output_size` and float types apply. The
      constructor also refuses a bad option of the compressor.
    - A memory of size 0 stays empty. In 1.36 it grew without bound, or crashed.
    - The compression loss trains only the compressor. In 1.36 it also trained the keys and values
      of the attention.
    - When no query is left for the compression loss, it uses all queries. 1.36 gave NaN.
    - The loss and the statistics are in `compression_loss` and `stats` in every mode. In graph mode
      they are also in 1.36's collections, `auxiliary_losses` and `stats_export`. They cannot leave
      a `tf.while_loop`, so step the core in Python to train on them.
    - `ConvCompressor(loss="ae")` with `dilation_rates` decodes the last slots. 1.36 crashed.
    - A compressor whose window is longer than its input raises `ValueError`. 1.36 crashed, or
      compressed nothing.
    - In 16-bit floats, the state's `index` counts modulo the compression rate.
    """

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
