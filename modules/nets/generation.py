"""Continuing prompts with a language model, in one compiled loop."""

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .. import errors
from .._core import seeds
from .._core.hints import Argument, Nest, Size, TensorLike
from .._core.private_tf import tf_functions
from ..base import AbstractModule
from ..custom_getters import evaluating
from ..layers import checks, keywords
from ..layers.multi_head import AttentionCache
from ..layers.shapes import sizes_of
from ..transforms.dry_run import build
from . import prompts, sampling
from .architectures import tokens

# Sizes are rounded up to powers of two from these on, since each new one is compiled anew.
_LEAST_PROMPT, _LEAST_TOTAL = 16, 64


class _Choice(NamedTuple):
    """How to pick tokens. Tensors can change without a new compilation."""

    temperature: tf.Tensor | None  # None to take the likeliest token.
    top_k: int | None
    top_p: tf.Tensor | None
    stop_tokens: tf.Tensor


@tf_functions.hidden_from_autograph
def generate(
    model: AbstractModule,
    ids: TensorLike,
    n: int,
    prompt_lengths: TensorLike = None,
    *,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | TensorLike = None,
    stop_token: int | Sequence[int] | None = None,
) -> tf.Tensor:
    """Continues each prompt, and returns the `[batch, n]` new tokens as int32.

    With an encoder and a decoder, as in `T5`, the encoder reads the prompts, once. The result is
    what the decoder writes after its start token.

    It takes the likeliest token each time, unless one of `temperature`, `top_k` and `top_p` is
    given. Those apply in that order. Getters apply as inside `evaluating()`, without dropout.

    The whole loop is one XLA function, which takes some seconds to compile. It is compiled again
    for each batch size, `top_k` and set of getters, and for each length of the prompts and of the
    whole text. Lengths that are known in Python are rounded up to powers of two first.

    Args:
        model: A module that maps `[batch, length]` ids to the logits of each next token. If it has
            `initial_cache(batch_size, length)` and takes `cache=`, as `GPT2` and `Llama` do, a step
            reads one token. Otherwise each step reads the whole text again, and the model must be
            causal. It gets `is_training=False` if it has that argument. Its attributes
            `stop_tokens`, `vocab_size` and `max_positions` are used if it has them.
            A model with the attribute `decoder_start_token` is used through two methods instead.
            `encode(ids, mask)` returns a memory: any nest of tensors whose first axis is the batch.
            `decode(ids, memory)` gives the logits, and takes `cache=` as described above.
        ids: The `[batch, length]` prompts, padded on the right with any value.
        n: The number of tokens to add.
        prompt_lengths: The length of each prompt without its padding; by default there is none.
        temperature: Divides the logits before sampling; by default 1. With 0 it does not sample.
        top_k: Samples from this many of the likeliest tokens.
        top_p: Samples from the fewest of the likeliest tokens that have this probability together.
        seed: Makes the draws repeatable, as `use_seed` does.
        stop_token: One token or several that end a row; by default the model's `stop_tokens`, and
            with `()` none. The rest of the row repeats that token, and the loop ends when all have.

    Raises:
        tf.errors.InvalidArgumentError: The logits are NaN, `inf` or all `-inf`. In a `tf.function`
            or a session it is also raised for an id outside the vocabulary, a wrong prompt length
            and a text beyond the model's positions. XLA drops such errors, so inside a function of
            your own with `jit_compile=True`, all tokens of that row are -1.

    >>> model = snt.nets.Llama(vocab_size=100, hidden_size=16, num_layers=1, num_heads=2)
    >>> snt.nets.generate(model, [[5, 8, 13], [7, 0, 0]], 4, prompt_lengths=[3, 1]).shape
    TensorShape([2, 4])
    """
    if not isinstance(model, AbstractModule):
        raise TypeError(f"generate takes a module, but got {model!r}. Wrap it in snt.Module.")
    if isinstance(model, tokens.TokenModel) and model.task is not None:
        raise ValueError(
            f"generate needs a language model, but {model.scope_name} has the task {model.task!r}."
        )
    n, choice = checks.as_size(n, "n", model), _choice(model, temperature, top_k, top_p, stop_token)
    has_encoder = hasattr(model, "decoder_start_token")
    added = min(n, 1) if has_encoder else n  # With an encoder, the prompts do not grow.
    ids, lengths, longest, conditions = prompts.read(model, ids, prompt_lengths, added)
    if n == 0:
        return ids[:, :0]

    limit = getattr(model, "max_positions", None)
    width, source = _rounded(longest, _LEAST_PROMPT, limit), None
    if has_encoder:  # The decoder continues a prompt of one token.
        tokens.check_length(n, limit or n, model)
        source = tf.pad(ids, [(0, 0), (0, width - longest)]), tf.sequence_mask(lengths, width)
        ids = tf.fill([sizes_of(ids)[0], 1], tf.cast(model.decoder_start_token, tf.int32))
        lengths, longest, width = tf.ones_like(lengths), 1, 1
    # The last new token is never read, so it needs no position.
    total = _rounded(longest + n - 1, _LEAST_TOTAL, limit)
    text = tf.pad(ids, [(0, 0), (0, total + 1 - longest)])
    if not model.is_connected:
        build(model, *[text[:1, :1]] * (2 if has_encoder else 1), **keywords.evaluation_flag(model))
    with seeds.use_seed(seeds.next_seed() if seed is None else seed), evaluating():
        loop = _compiled_loop(model)
        text, is_finite = loop(source, text[:, :width], text, lengths, tf.constant(n), choice)
    new = tf.gather(text, lengths[:, None] + tf.range(n), batch_dims=1)
    not_finite = (
        "the logits are NaN or infinite, so there is no next token. Look for weights that have "
        "diverged. If the model is float16, it may overflow: load it as bfloat16 or float32."
    )
    new = _repeating_stop(new, choice.stop_tokens)
    return prompts.checked(new, [*conditions, prompts.Condition(is_finite, not_finite)], model)


def _choice(
    model: AbstractModule, temperature: Argument, top_k: Argument, top_p: Argument, stop: Argument
) -> _Choice:
    def refuse(wanted: str, given: object) -> None:
        raise ValueError(f"generate with {model.scope_name}: {wanted}, but got {given!r}.")

    if temperature is not None and not (
        isinstance(temperature, numbers.Real) and 0 <= float(temperature) < np.inf
    ):
        refuse("temperature must be a finite number, 0 or more", temperature)
    if top_p is not None and not (isinstance(top_p, numbers.Real) and 0 < float(top_p) <= 1):
        refuse("top_p must be above 0 and at most 1", top_p)
    top_k = None if top_k is None else checks.as_count(top_k, "top_k", model)
    stops = np.ravel(getattr(model, "stop_tokens", ()) if stop is None else stop)
    if stops.size and stops.dtype.kind not in "iu":
        refuse("stop_token must be the id of a token, or several ids", stops.tolist())
    size = prompts.num_ids(model)
    if stop is not None and np.any((stops < 0) | (stops >= size)):
        refuse(f"stop_token must be among the ids 0 to {size - 1}, or () for no stop", stop)
    stop_tokens = tf.constant(stops.astype(np.int32))
    if temperature is None and (top_k, top_p) != (None, None):
        temperature = 1.0
    if not temperature:
        return _Choice(None, None, None, stop_tokens)
    top_p = None if top_p in (None, 1) else tf.constant(float(top_p))
    temperature = max(float(temperature), float(np.finfo(np.float32).tiny))
    return _Choice(tf.constant(temperature), top_k, top_p, stop_tokens)


def _rounded(size: Size, least: int, limit: int | None) -> Size:
    if not isinstance(size, int):
        return size
    size = max(least, 1 << (size - 1).bit_length())
    return size if limit is None else min(size, limit)


class _Compiled:
    """A model's loop. Its traces refer to the model, so only the model itself can keep it."""

    def __init__(self, model: AbstractModule) -> None:
        self.model = model
        self.loop = tf.function(functools.partial(_loop, model), jit_compile=True, autograph=False)

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()  # A copy or pickle of the model compiles its own.


def _compiled_loop(model: AbstractModule) -> Callable[..., tuple[tf.Tensor, tf.Tensor]]:
    compiled = vars(model).get("_generation")
    if compiled is None or compiled.model is not model:
        compiled = model.__dict__["_generation"] = _Compiled(model)
    return compiled.loop


def _loop(
    model: AbstractModule,
    source: tuple[tf.Tensor, tf.Tensor] | None,
    start: tf.Tensor,
    text: tf.Tensor,
    lengths: tf.Tensor,
    n: tf.Tensor,
    choice: _Choice,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Writes up to `n` tokens into each row of `text`, from its length on.

    `source` is the encoder's ids and mask, if there is an encoder. It also returns, for each row,
    whether its logits were finite until it stopped.
    """
    batch, columns = sizes_of(text)
    call = _decoder(model, source)
    cache: Nest = ()
    if has_cache := hasattr(model, "initial_cache"):
        # The first step reads each prompt's last token again. So no logits of the prompts are
        # needed, and XLA does not compute them.
        _, cache = call(start, cache=model.initial_cache(batch, columns - 1))
        cache = _cut(cache, lengths - 1)

    def step(i: tf.Tensor, text: tf.Tensor, done: tf.Tensor, valid: tf.Tensor, cache: Nest) -> Nest:
        last = (lengths + i - 1)[:, None]
        if has_cache:
            logits, cache = call(tf.gather(text, last, batch_dims=1), cache=cache)
        else:
            logits = tf.gather(call(text[:, :-1]), last, batch_dims=1)
        logits = tf.cast(logits[:, 0], tf.float32)
        if logits.shape[1:] != [getattr(model, "vocab_size", logits.shape[-1])]:
            raise errors.IncompatibleShapeError(
                f"generate needs a language model, which gives a logit for each token of its "
                f"vocabulary, but {model.scope_name} gives outputs of shape {logits.shape[1:]}."
            )
        if choice.temperature is None:
            token = tf.argmax(logits, -1, tf.int32)
        else:
            token = sampling.sample(logits, choice.temperature, choice.top_k, choice.top_p)
        has_choice = sampling.has_a_likeliest(logits)
        token = tf.where(has_choice, token, 0)  # The model goes on to read it.
        text = tf.where(tf.equal(tf.range(columns), last + 1), token[:, None], text)
        valid &= done | has_choice
        return i + 1, text, done | ~valid | _is_among(token, choice.stop_tokens), valid, cache

    def goes_on(i: tf.Tensor, text: tf.Tensor, done: tf.Tensor, *_: Nest) -> tf.Tensor:
        return (i < n) & ~tf.reduce_all(done)

    done, valid = tf.zeros([batch], tf.bool), tf.ones([batch], tf.bool)
    _, text, _, valid, _ = tf.while_loop(goes_on, step, (0, text, done, valid, cache))
    return text, valid


def _decoder(
    model: AbstractModule, source: tuple[tf.Tensor, tf.Tensor] | None
) -> Callable[..., Nest]:
    """The function from ids to logits. An encoder runs here, before the first step."""
    if source is None:
        return functools.partial(model, **keywords.evaluation_flag(model))
    memory = model.encode(*source, **keywords.evaluation_flag(model.encode))
    return functools.partial(model.decode, memory=memory, **keywords.evaluation_flag(model.decode))


def _cut(cache: Nest, lengths: tf.Tensor) -> Nest:
    """A cache, or a list or tuple of them, that has forgotten all from `lengths` on."""
    if isinstance(cache, AttentionCache):
        return cache._replace(lengths=lengths)
    if type(cache) not in (list, tuple):
        raise TypeError(
            "generate needs a cache that is an AttentionCache, or a list or tuple of them, but it "
            f"holds a {type(cache).__name__}."
        )
    return type(cache)(_cut(each, lengths) for each in cache)


def _is_among(ids: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
    return tf.reduce_any(tf.equal(ids[..., None], wanted), -1)


def _repeating_stop(new: tf.Tensor, stop_tokens: tf.Tensor) -> tf.Tensor:
    """`new`, with each row's first stop token in place of all that follows it."""
    stops = tf.cumsum(tf.cast(_is_among(new, stop_tokens), tf.int32), 1)
    first = tf.reduce_sum(tf.cast(tf.equal(stops, 0), tf.int32), 1, keepdims=True)
    return tf.gather(new, tf.minimum(tf.range(tf.shape(new)[1]), first), batch_dims=1)
