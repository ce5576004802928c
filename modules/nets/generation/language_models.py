"""What generation asks of a model. The docstring of `generate` describes it for users."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from ... import errors
from ..._core.hints import Nest
from ...base import AbstractModule
from ...layers import keywords
from ...layers.multi_head import AttentionCache
from ...transforms.dry_run import build, check_is_module
from ..architectures.tokens import TokenModel

# `next_logits`, for one model.
NextLogits: TypeAlias = Callable[[Nest, tf.Tensor, tf.Tensor, Nest], tuple[tf.Tensor, Nest]]

_MOST_POSITIONS = 2**24  # Beyond this, float32 cannot tell one position from the next.


def check(caller: str, model: AbstractModule) -> None:
    """Refuses what plainly is no language model."""
    check_is_module(caller, model)
    if isinstance(model, TokenModel) and model.task is not None:
        raise ValueError(
            f"{caller} needs a language model, but {model.scope_name} has the task {model.task!r}."
        )


def has_encoder(model: AbstractModule) -> bool:
    """Whether an encoder reads the prompts, and a decoder writes a text of its own."""
    return hasattr(model, "decoder_start_token")


def has_cache(model: AbstractModule) -> bool:
    """Whether a step can read just one token."""
    return hasattr(model, "initial_cache")


def num_ids(model: AbstractModule) -> int:
    """The size of the model's vocabulary, or as many ids as int32 has if it does not say."""
    return getattr(model, "vocab_size", None) or int(tf.int32.max)


def max_positions(model: AbstractModule) -> int:
    """The length of the longest text that the model may be asked to read."""
    return getattr(model, "max_positions", None) or _MOST_POSITIONS


def states_its_positions(model: AbstractModule) -> bool:
    """Whether the model is known to take every length up to `max_positions`."""
    return isinstance(model, TokenModel) or hasattr(model, "max_positions")


def connect(model: AbstractModule) -> None:
    """Makes the variables of a model that has never been called."""
    if not model.is_connected:
        ids = [tf.zeros([1, 1], tf.int32)] * (2 if has_encoder(model) else 1)
        build(model, *ids, **keywords.evaluation_flag(model))


def encode(model: AbstractModule, ids: tf.Tensor, mask: tf.Tensor) -> Nest:
    """The memory that the decoder reads."""
    return model.encode(ids, mask, **keywords.evaluation_flag(model.encode))


def decoder(model: AbstractModule, memory: Nest) -> Callable[..., Nest]:
    """The function from ids to logits."""
    if not has_encoder(model):
        return functools.partial(model, **keywords.evaluation_flag(model))
    flag = keywords.evaluation_flag(model.decode)
    return lambda ids, **cache: model.decode(ids, memory, **cache, **flag)


def next_logits(
    model: AbstractModule, memory: Nest, text: tf.Tensor, lengths: tf.Tensor, cache: Nest
) -> tuple[tf.Tensor, Nest]:
    """The float32 `[rows, vocabulary]` logits after each row of `text`, and the extended cache.

    The cache must have read all tokens but the last. Whatever else it has read is forgotten.
    """
    call, last = decoder(model, memory), (lengths - 1)[:, None]
    if has_cache(model):
        logits, cache = call(tf.gather(text, last, batch_dims=1), cache=cut(cache, lengths - 1))
    else:
        logits = tf.gather(call(text[:, :-1]), last, batch_dims=1)
    logits = tf.cast(logits[:, 0], tf.float32)
    if logits.shape[1:] != [getattr(model, "vocab_size", logits.shape[-1])]:
        raise errors.IncompatibleShapeError(
            "Generating needs a language model, which gives a logit for each token of its "
            f"vocabulary, but {model.scope_name} gives outputs of shape {logits.shape[1:]}."
        )
    return logits, cache


def cut(cache: Nest, lengths: tf.Tensor) -> Nest:
    """The cache, having forgotten all from `lengths` on."""
    return map_layers(lambda layer: layer._replace(lengths=lengths), cache)


def map_layers(change: Callable[[AttentionCache], AttentionCache], cache: Nest) -> Nest:
    """A model's cache, with `change` applied to that of each attention layer."""
    if isinstance(cache, AttentionCache):
        return change(cache)
    if type(cache) not in (list, tuple):
        raise TypeError(
            "Generating needs a cache that is an AttentionCache, or a list or tuple of them, but "
            f"it holds a {type(cache).__name__}."
        )
    return type(cache)(map_layers(change, each) for each in cache)
