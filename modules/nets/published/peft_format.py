"""What PEFT calls the layers and factors of an adapter, and how it lays them out."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ... import errors
from ...base import AbstractModule
from ...custom_getters.applied import Applied, applied_to
from ...util import variables_by_path

CONFIG, STEM, PREFIX = "adapter_config.json", "adapter_model", "base_model.model."
MAGNITUDE = "lora_magnitude_vector"
BATCH_COUNT = "num_batches_tracked"  # PEFT requires it of a batch norm, and nothing here reads it.

_BATCH_NORM = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}


class Weight(NamedTuple):
    """A kernel or table that LoRA can adapt.

    Attributes:
        path: Its path in the model.
        shape: Its shape as floats, also if it is quantised.
        getters: Those that change it, the nearest to the variable first.
    """

    path: str
    shape: tuple[int, ...]
    variable: tf.Variable
    getters: list[Applied]

    @property
    def scope(self) -> str:
        """The path of its layer."""
        return self.path.rpartition("/")[0]

    @property
    def is_table(self) -> bool:
        """Whether it is an embedding."""
        return self.path.endswith("/embeddings")

    def their_shapes(self, rank: int, dora: bool) -> dict[str, tuple[int, ...]]:
        """PEFT's tensors for this layer. The factors of a convolution are convolutions too."""
        *window, inputs, outputs = self.shape
        name, ones = "lora_embedding_{}" if self.is_table else "lora_{}.weight", [1] * len(window)
        shapes = {
            name.format("A"): (rank, inputs, *window),
            name.format("B"): (outputs, rank, *ones),
        }
        if dora:
            shapes[MAGNITUDE] = (1, outputs, *ones) if window else (outputs,)
        return shapes


def to_ours(a: tf.Tensor, b: tf.Tensor) -> list[tf.Tensor]:
    """PEFT's two factors as the matrices of `lora`."""
    rank, window = a.shape[0], range(2, a.shape.rank)
    a, b = tf.transpose(a, [*window, 1, 0]), tf.reshape(b, [-1, rank])
    return [tf.reshape(a, [-1, rank]), tf.transpose(b)]


def to_theirs(a: np.ndarray, b: np.ndarray, weight: Weight) -> list[np.ndarray]:
    """The inverse of `to_ours`, but for axes of size 1."""
    return [np.moveaxis(a.T.reshape(-1, *weight.shape[:-1]), -1, 1), b.T]


def column_lengths(weight: tf.Tensor | np.ndarray) -> tf.Tensor | np.ndarray:
    """What DoRA's magnitudes start from. `lora` stores only how far they have moved."""
    library = tf if tf.is_tensor(weight) else np
    return library.linalg.norm(library.reshape(weight, [-1, weight.shape[-1]]), axis=0)


def weights_of(model: AbstractModule) -> list[Weight]:
    """All kernels and tables of the model."""
    getters = {id(stored.value): each for stored, each in applied_to(model).items()}
    found = []
    for path, variable in variables_by_path(model).items():
        if path.endswith(("/w", "/embeddings")):
            own = getters.get(id(variable), [])
            shape = next((x.plain_shape for x in own if x.plain_shape), tuple(variable.shape))
            found.append(Weight(path, shape, variable, own))
    return found


def batch_norms_of(model: AbstractModule) -> dict[str, dict[str, tf.Variable]]:
    """For the scope of each batch norm, its variables under PyTorch's names."""
    variables = variables_by_path(model)
    scopes = [path.rpartition("/")[0] for path in variables if path.endswith("/moving_mean")]
    return {
        scope: {theirs: variables[f"{scope}/{ours}"] for theirs, ours in _BATCH_NORM.items()}
        for scope in scopes
    }


def check_means_the_same(model: AbstractModule, weight: Weight, dora: bool) -> None:
    """Refuses an adapter with which PEFT would compute something else than `lora` does."""
    if weight.scope == "tokens" and getattr(model, "tie_embeddings", False):
        raise errors.NotSupportedError(
            f"{model.scope_name} uses {weight.path!r} for its logits too. Sestet's LoRA acts on "
            "both uses and PEFT's on one, so neither can read the other's. Adapt other layers."
        )
    if dora and weight.is_table:
        raise errors.NotSupportedError(
            f"{model.scope_name}: DoRA on the embedding {weight.path!r} means something else in "
            "PEFT. Adapt it with plain LoRA, or not at all."
        )
