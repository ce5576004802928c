"""What PEFT calls the layers and factors of an adapter, and how it lays them out."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ... import errors
from ..._core import variables
from ..._core.roles import Role
from ..._core.store import StoredVariable
from ..._getters import rereading
from ...base import AbstractModule
from ...custom_getters.applied import Applied, applied_to
from ...transforms.each_weight import Address, address_of, paths_of_weights
from .model_type import OUTPUT_TABLE, TABLE, Head, Names

CONFIG, STEM, PREFIX = "adapter_config.json", "adapter_model", "base_model.model."
MAGNITUDE, WRAPPED = "lora_magnitude_vector", "base_layer"
BATCH_COUNT = "num_batches_tracked"  # PEFT requires it of a batch norm, and nothing here reads it.

# By the end of the name of transformers' class. PEFT has none for a classifier of images.
_TASK_TYPES = {
    "ForCausalLM": "CAUSAL_LM",
    "LMHeadModel": "CAUSAL_LM",
    "ForConditionalGeneration": "SEQ_2_SEQ_LM",
    "ForSequenceClassification": "SEQ_CLS",
    "ForTokenClassification": "TOKEN_CLS",
    "ForQuestionAnswering": "QUESTION_ANS",
}


def task_type(head: Head) -> str | None:
    """PEFT's name for the task of a head."""
    return next((x for end, x in _TASK_TYPES.items() if head.architecture.endswith(end)), None)


class Weight(NamedTuple):
    """A weight or a statistic of the model.

    Attributes:
        path: Its path in the model.
        shape: Its shape as floats, also if it is quantised.
        stored: Its variable, unless a getter has put others in its place.
        getters: Those that change it, the nearest to the variable first.
        is_tied: Whether it is a table of tokens that gives the logits too.
    """

    path: str
    address: Address
    shape: tuple[int, ...]
    role: Role
    stored: StoredVariable | None
    getters: list[Applied]
    is_tied: bool

    @property
    def scope(self) -> str:
        """The path of its layer."""
        return self.path.rpartition("/")[0]

    @property
    def is_table(self) -> bool:
        """Whether it is an embedding."""
        return self.path.endswith("/embeddings")

    @property
    def is_adaptable(self) -> bool:
        """Whether it is the kernel or table of a layer, to which PEFT can add factors."""
        return self.is_table or self.path.endswith("/w")

    def their_keys(self, names: Names) -> list[str]:
        """Its key in an adapter. A table has one for each layer of transformers that shares it."""
        keys = names.keys(self.path)
        if not keys or names.of(self.path):
            return keys[:1]
        layers, leaf = names.of(self.scope), keys[0].rpartition(".")[2]
        own = [f"{layer}.{leaf}" for layer in (layers if self.is_table else layers[-1:])]
        return own + names.keys(OUTPUT_TABLE)[:1] * self.is_tied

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
    wide = tf.cast(weight, tf.float64) if tf.is_tensor(weight) else weight.astype(np.float64)
    return library.linalg.norm(library.reshape(wide, [-1, weight.shape[-1]]), axis=0)


def weights_of(model: AbstractModule) -> dict[str, Weight]:
    """All that the model's layers ask for, by path."""
    paths, getters, found = paths_of_weights(model), applied_to(model), {}
    for record in variables.used_by(model._initialized_scope().record):
        for request in rereading.requests_of(record):
            address, stored = address_of(record, request), record.variables.get(request.name)
            path, own = paths[address], getters.get(stored, []) if stored else []
            shape = request.options["shape"] or (stored and stored.shape) or ()
            role = request.role or (stored and stored.role) or request.guessed_role
            is_tied = path == TABLE and getattr(model, "tie_embeddings", False)
            found[path] = Weight(path, address, shape, role, stored, own, is_tied)
    return dict(sorted(found.items()))


def check_means_the_same(model: AbstractModule, names: Names, weight: Weight, dora: bool) -> None:
    """Refuses an adapter with which PEFT would compute something else than `lora` does."""
    if len(weight.their_keys(names)) > 1:
        uses = "for its logits too" if weight.is_tied else "in several layers"
        raise errors.NotSupportedError(
            f"{model.scope_name} uses {weight.path!r} {uses}. Sestet's LoRA acts on both uses and "
            "PEFT's on one, so neither can read the other's. Adapt other layers."
        )
    if dora and weight.is_table:
        raise errors.NotSupportedError(
            f"{model.scope_name}: DoRA on the embedding {weight.path!r} means something else in "
            "PEFT. Adapt it with plain LoRA, or not at all."
        )
