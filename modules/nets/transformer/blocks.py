"""The parts of a transformer layer other than attention."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from ... import initializers
from ..._core import flags
from ..._core.hints import Argument, CustomGetter, DTypeLike, Flag, Layer, Nest, Scalar
from ..._core.noise import dropout
from ..._core.pickling import Picklable
from ...base import AbstractModule
from ...initializers import PartitionInfo
from ...layers import checks, keywords, unused
from ...layers.normalization import LayerNorm
from ...layers.structure import BatchApply
from ...layers.wrapper import Wrapper
from ...util import scope_of
from ..mlp import MLP

_TRUNCATED_STDDEV = 0.87962566103423978  # Of a unit normal, cut off at two deviations.
_PLACES = ("input", "output", "both")


@dataclasses.dataclass(frozen=True)
class variance_scaling(Picklable, kind="variance scaling"):
    """An initializer for a matrix: a truncated normal with variance `scale / rows`."""

    scale: float

    def __call__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike = tf.float32,
        partition_info: PartitionInfo | None = None,
    ) -> tf.Tensor:
        """The initial values."""
        rows = (partition_info.full_shape if partition_info else shape)[0]
        stddev = math.sqrt(self.scale / max(rows, 1)) / _TRUNCATED_STDDEV
        return initializers.truncated_normal(stddev)(shape, dtype)


def default_mlp(
    hidden_sizes: Iterable[int],
    activate_final: bool = False,
    init_std: float = 2.0,
    *,
    mlp_class: type[MLP] = MLP,
    **kwargs: Argument,
) -> BatchApply:
    """An `MLP` with dropout, applied to each step. Its variances are `init_std / input size`."""
    options = {"use_dropout": True, **kwargs, "initializers": {"w": variance_scaling(init_std)}}
    return BatchApply(mlp_class(hidden_sizes, activate_final=activate_final, **options))


def may_drop(rate: Scalar) -> bool:
    """Whether dropout at this rate can change anything."""
    return tf.is_tensor(rate) or bool(rate)


def check_layer_norm(module: AbstractModule, layer_norm: object) -> None:
    """Refuses a value that names no place, unless it says that there is to be no layer norm."""
    if layer_norm and layer_norm not in _PLACES and str(layer_norm).lower() != "none":
        unused.refuse(
            module,
            'layer_norm must be "input" (pre-norm), "output" (post-norm), "both" or None, but got '
            f"{layer_norm!r}.",
        )


class ResidualDropoutWrapper(Wrapper):
    """Adds the output of `layer`, after dropout, to its input.

    Args:
        layer: Returns a tensor, or a pair of one and something to pass on. It gets all arguments.
        dropout_rate: The share of outputs that is dropped in training. Unless it is 0, a call needs
            the keyword `is_training`, which `layer` only gets if it takes it.
        layer_norm: `"input"` normalises what `layer` gets, `"output"` the sum, `"both"` both, and
            None nothing.
    """

    def __init__(
        self,
        layer: Layer,
        dropout_rate: Scalar,
        layer_norm: str | None = "input",
        name: str | None = "residual_dropout_wrapper",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        check_layer_norm(self, layer_norm)
        self._layer = layer
        self._dropout_rate = dropout_rate
        with scope_of(self):
            norm = self._variant_of(LayerNorm)
            self._input_norm, self._output_norm = (
                BatchApply(norm()) if layer_norm in (place, "both") else None
                for place in ("input", "output")
            )

    def _training_flag(self, kwargs: Mapping[str, Argument]) -> Flag:
        if not may_drop(self._dropout_rate):
            return False
        return flags.required(kwargs.get("is_training"), self.scope_name)

    def _build(self, inputs: tf.Tensor, *args: Argument, **kwargs: Argument) -> Nest:
        """Maps `[batch, steps, width]` to the same shape."""
        inputs, is_training = checks.as_tensor(inputs), self._training_flag(kwargs)
        if "is_training" in kwargs and not keywords.takes(self._layer, "is_training"):
            del kwargs["is_training"]
        normalized = inputs if self._input_norm is None else self._input_norm(inputs)
        result = self._layer(normalized, *args, **kwargs)
        change, *extras = result if isinstance(result, tuple) else (result,)
        outputs = inputs + dropout(change, self._dropout_rate, is_training)
        if self._output_norm is not None:
            outputs = self._output_norm(outputs)
        return (outputs, *extras) if extras else outputs

    @property
    def layer(self) -> Any:
        """The wrapped layer."""
        return self._layer
