"""The heads, which turn a model's last hidden states into the results of a task."""

import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

import tensorflow as tf

from ... import initializers
from ..._core import meshes
from ..._core.hints import Argument, Flag, Weight
from ...base import AbstractModule
from ...layers import checks
from ...layers.dropout import Dropout
from ...layers.linear import Linear
from ...layers.normalization import LayerNorm
from ...layers.normalization.statistics import cast, statistics_dtype
from ...layers.shapes import last_size, sizes_of
from ...util import scope_of
from .tokens import Activation, logits, small_normal

Labels: TypeAlias = int | Sequence[str]  # Their names, or only their number.
Options: TypeAlias = Mapping[str, Argument] | None

TASKS_WITH_LABELS = ("classification", "token-classification", "question-answering")
POOLINGS = ("first", "last", "max", "mean", "mean_by_position", "sum_over_root")
_START_AND_END = ("start", "end")


def label_names(task: str | None, labels: Labels, owner: str) -> tuple[str, ...]:
    """The names of a task's outputs. For a number they are `LABEL_0`, `LABEL_1` and so on."""
    if isinstance(labels, numbers.Integral) and not isinstance(labels, bool):
        names = tuple(f"LABEL_{i}" for i in range(labels))
    elif isinstance(labels, Collection) and not isinstance(labels, str | Mapping | set):
        names = tuple(map(str, labels))
    else:
        raise TypeError(f"{owner}: labels must be a list of names, but got {labels!r}.")
    if task == "question-answering":
        if len(names) not in (0, 2):
            raise ValueError(f"{owner}: {task} has 2 labels, start and end, but got {labels!r}.")
        return _START_AND_END
    if (task in TASKS_WITH_LABELS) != bool(names):
        needs = "needs 1 label or more" if task in TASKS_WITH_LABELS else "has no labels"
        raise ValueError(f"{owner}: task={task!r} {needs}, but got {labels!r}.")
    return names


def check_task(task: str | None, tasks: Collection[str | None], owner: str) -> None:
    """Refuses a task that a model has no head for."""
    if not isinstance(task, str | None) or task not in tasks:
        raise ValueError(f"{owner}: task must be one of {list(tasks)}, but got {task!r}.")


def pooled(x: tf.Tensor, is_real: tf.Tensor | None, how: str) -> tf.Tensor:
    """One vector for each row of `[batch, length, size]`, from its real tokens. See `POOLINGS`."""
    x = meshes.whole_examples(x)
    batch, length, _ = sizes_of(x)
    is_real = tf.broadcast_to(True if is_real is None else is_real, [batch, length])
    counts = tf.cumsum(tf.cast(is_real, tf.int32), 1)
    if how in ("first", "last"):
        wanted = 1 if how == "first" else counts[:, -1:]
        before = tf.reduce_sum(tf.cast(counts < wanted, tf.int32), 1)
        return tf.gather(x, tf.minimum(before, length - 1), batch_dims=1)
    is_kept = tf.expand_dims(is_real, 2)
    if how == "max":
        return tf.reduce_max(tf.where(is_kept, x, tf.constant(x.dtype.min, x.dtype)), 1)
    weights = tf.cast(tf.where(is_real, counts if how == "mean_by_position" else 1, 0), x.dtype)
    total = tf.maximum(tf.reduce_sum(weights, 1, keepdims=True), 1)
    sums = tf.reduce_sum(tf.where(is_kept, x, 0) * tf.expand_dims(weights, 2), 1)
    return sums / (tf.sqrt(total) if how == "sum_over_root" else total)


class Classifier(AbstractModule):
    """The logits of the labels, for each token or for a whole row.

    Args:
        pooling: The token that stands for a row, `"first"` or `"last"`. With None, every vector
            gets its own logits.
        activation: If it is given, a square layer `hidden` with this activation comes first.
        dropout_rate: For the inputs of the layer `output`.
        drops_inputs: Whether that dropout applies before `hidden` too.
    """

    def __init__(
        self,
        num_labels: int,
        pooling: str | None = None,
        activation: Activation | None = None,
        dropout_rate: float = 0.0,
        drops_inputs: bool = False,
        use_bias: bool = True,
        name: str = "head",
    ) -> None:
        super().__init__(name=name)
        self.pooling, self.activation, self.drops_inputs = pooling, activation, drops_inputs
        with scope_of(self):
            self.dropout = Dropout(dropout_rate)
            self.output = _small_dense(num_labels, "output", use_bias)

    def _build(self, x: tf.Tensor, is_real: tf.Tensor | None, is_training: Flag) -> tf.Tensor:
        if self.pooling is not None:
            x = pooled(x, is_real, self.pooling)
        if self.activation is not None:
            x = self.dropout(x, is_training) if self.drops_inputs else x
            x = self.activation(_small_dense(last_size(x, self.scope_name), "hidden")(x))
        return meshes.whole_examples(self.output(self.dropout(x, is_training)))


class SentenceEmbedding(AbstractModule):
    """One vector for each row.

    Args:
        pooling: Ways to pool the tokens, from `POOLINGS`. Their results are concatenated.
        projections: For each dense layer that follows: its size, whether it has a bias, and its
            activation or None.
        normalize: Whether the result has length 1.
    """

    def __init__(
        self,
        pooling: Sequence[str] = ("mean",),
        projections: Sequence[tuple[int, bool, Activation | None]] = (),
        normalize: bool = False,
        name: str = "head",
    ) -> None:
        super().__init__(name=name)
        self.pooling = (pooling,) if isinstance(pooling, str) else tuple(pooling)
        if not self.pooling or not set(self.pooling) <= set(POOLINGS):
            raise ValueError(
                f"{self.scope_name}: pooling must be some of {POOLINGS}, but got {pooling!r}."
            )
        self.projections, self.normalize = tuple(projections), normalize

    def _build(self, x: tf.Tensor, is_real: tf.Tensor | None, is_training: Flag) -> tf.Tensor:
        dtype, wide = x.dtype, statistics_dtype(x, self.scope_name)
        x = cast(
            tf.concat([pooled(cast(x, wide), is_real, each) for each in self.pooling], 1), dtype
        )
        x = meshes.whole_examples(x)
        for i, (size, use_bias, activation) in enumerate(self.projections):
            x = meshes.whole_examples(Linear(size, use_bias, name=f"projection_{i}")(x))
            x = x if activation is None else activation(x)
        return cast(tf.math.l2_normalize(cast(x, wide), 1, 1e-24), dtype) if self.normalize else x


class MaskedLM(AbstractModule):
    """The logits of each token: a dense layer, a layer norm, and a product with a table."""

    def __init__(
        self, vocab_size: int, activation: Activation, eps: float, name: str = "head"
    ) -> None:
        super().__init__(name=name)
        self.vocab_size = checks.as_count(vocab_size, "vocab_size", self)
        self.activation, self.eps = activation, eps

    def _build(self, x: tf.Tensor, table: Weight | None) -> tf.Tensor:
        """With None for the model's table of tokens, it has a kernel of its own."""
        size, dtype = last_size(x, self.scope_name), x.dtype
        x = self.activation(_small_dense(size, "hidden")(x))
        x = LayerNorm(-1, eps=self.eps, name="norm")(x)
        if table is None:
            shape = [size, self.vocab_size]
            w = self.add_variable("w", shape, dtype=dtype, initializer=small_normal, role="kernel")
            x = logits(x, w, is_table=False)
        else:
            x = logits(x, table)
        b = self.add_variable(
            "b", [self.vocab_size], dtype=dtype, initializer=initializers.zeros, role="bias"
        )
        return x + meshes.replicated(b)


def for_task(
    task: str, labels: Sequence[str], defaults: Mapping[str, Options], options: Options
) -> Classifier | SentenceEmbedding:
    """The head for `"embedding"` or a task with labels. Call it as `head(x, is_real, is_training)`.

    Args:
        task: The task.
        labels: The names of its labels.
        defaults: For each task, the architecture's arguments for the head's class.
        options: The user's arguments, which replace those.
    """
    chosen = {**(defaults.get(task) or {}), **(options or {})}
    return SentenceEmbedding(**chosen) if task == "embedding" else Classifier(len(labels), **chosen)


def _small_dense(size: int, name: str, use_bias: bool = True) -> Linear:
    """A layer that starts small, so that a new head begins with nearly even odds."""
    return Linear(size, use_bias, initializers={"w": small_normal}, name=name)
