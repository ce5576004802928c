"""Continuing prompts, with each step's tokens handed over as soon as they are there."""

import collections
import time
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from ... import errors
from ..._core.hints import Scalar, TensorLike
from ..._core.private_tf import tf_functions
from ...base import AbstractModule
from . import language_models
from .choice import LogitsProcessor
from .job import Job, Past
from .steps import Progress

# Each call of the loop copies the cache. So that this costs little, one call takes several steps,
# but no more than fit into about this time.
_SECONDS_AHEAD = 0.1


class PromptCache:
    """The tokens that a `Stream` has read, with their keys and values. It never changes.

    It holds for the weights and getters that the model had then: do not use it after training.
    """

    def __init__(self, model: AbstractModule, progress: Progress) -> None:
        self._model, self._progress = model, progress

    def _past_of(self, job: Job, model: AbstractModule) -> Past:
        """The cache, and how many tokens at the start of each prompt it has read."""
        owner, read = f"stream with {model.scope_name}", self._progress
        if model is not self._model:
            raise ValueError(
                f"{owner} got the cache of another model. Leave it out, and the prompts are read "
                "anew. An adapted model and its base each need their own."
            )
        if language_models.has_encoder(model):
            raise errors.NotSupportedError(
                f"{owner} got a cache, but an encoder reads each prompt as a whole. Leave it out."
            )
        old, new = read.text.numpy(), job.prompts.ids.numpy()
        if len(old) != len(new):
            raise ValueError(
                f"{owner} got {len(new)} prompts and a cache of {len(old)}. Pass a prompt for each "
                "row of the cache, or leave it out."
            )
        width = min(old.shape[1], new.shape[1])
        in_common = np.cumprod(old[:, :width] == new[:, :width], 1).sum(1, np.int32)
        # The cache lacks the last token of its text, and the first step reads that of the prompt.
        most = tf.minimum(read.lengths, job.prompts.lengths) - 1
        return Past(read.cache, tf.minimum(in_common, most))


class Stream(Iterator[tf.Tensor]):
    """What `stream` returns: an iterator over the `[batch]` tokens of each step."""

    def __init__(self, job: Job, model: AbstractModule, past: Past | None) -> None:
        self._job, self._model = job, model
        with job.running():
            self._progress, memory = job.start(past)
            self._loop = job.loop(self._progress, memory)
        self._waiting: collections.deque[tf.Tensor] = collections.deque()
        self._steps_per_call = 1

    @property
    def cache(self) -> PromptCache:
        """What has been read so far, for the next call of `stream`. It can be taken at any time."""
        return PromptCache(self._model, self._progress)

    def __next__(self) -> tf.Tensor:
        while not self._waiting:
            self._advance()
        return self._waiting.popleft()

    def _advance(self) -> None:
        job, first = self._job, int(self._progress.step)
        if first == job.n or self._progress.is_done.numpy().all():
            raise StopIteration
        began = time.perf_counter()
        with job.running():
            progress = self._loop(self._progress, min(first + self._steps_per_call, job.n))
        end = int(progress.step)
        if end > first + 1 and not progress.has_logits.numpy().all():
            self._steps_per_call = (end - first) // 2  # The steps before the error come first.
            return
        tokens = job.new_tokens(progress, first, end)
        self._progress = progress
        self._waiting.extend(tf.unstack(tokens, axis=1))
        seconds_per_step = (time.perf_counter() - began) / (end - first)
        self._steps_per_call = max(1, int(_SECONDS_AHEAD / seconds_per_step))


@tf_functions.hidden_from_autograph
def stream(
    model: AbstractModule,
    prompts: TensorLike,
    n: int | tf.Tensor,
    prompt_lengths: TensorLike = None,
    *,
    temperature: Scalar | None = None,
    top_k: int | None = None,
    top_p: Scalar | None = None,
    min_p: Scalar | None = None,
    repetition_penalty: Scalar | None = None,
    num_beams: int = 1,
    process_logits: LogitsProcessor | None = None,
    seed: int | TensorLike = None,
    stop_token: int | Sequence[int] | None = None,
    cache: PromptCache | None = None,
) -> Stream:
    """Continues each prompt as `generate` does, and yields the `[batch]` tokens of each step.

    It takes the arguments of `generate`, gives the same tokens, and shares its compilations. It
    ends after `n` steps, or with the step in which the last row gives its stop token.

    The call itself reads the prompts, and fixes which getters apply. The steps run as you iterate,
    about a tenth of a second ahead of you at most. It only works eagerly, and without beams.

    To go on with a conversation, pass all of it as the prompt, and the `cache` of the last stream.
    The tokens at the start that the cache already has are not read again. So the result is the same
    as without the cache, even if an earlier turn was changed, or the last stream was left early.

    >>> model = snt.nets.Llama(vocab_size=100, hidden_size=16, num_layers=1, num_heads=2)
    >>> text = [5, 8, 13]
    >>> reply = snt.nets.stream(model, [text], 4)
    >>> text += [int(tokens[0]) for tokens in reply]
    >>> len(list(snt.nets.stream(model, [[*text, 21, 34]], 4, cache=reply.cache)))
    4
    """
    language_models.check("stream", model)
    owner = f"stream with {model.scope_name}"
    if not tf.executing_eagerly():
        raise errors.NotSupportedError(
            f"{owner} hands its tokens to Python, so it cannot be part of a graph or a "
            "tf.function. Use generate there."
        )
    if num_beams != 1:
        raise errors.NotSupportedError(
            f"{owner} got num_beams={num_beams!r}, but a beam search only knows its first token "
            "when it has ended. Use generate."
        )
    if not isinstance(cache, PromptCache | None):
        raise TypeError(
            f"{owner}: cache must be the attribute `cache` of an earlier stream, but got a "
            f"{type(cache).__name__}."
        )
    job = Job(
        "stream",
        model,
        prompts,
        n,
        prompt_lengths,
        process_logits,
        seed,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        repetition_penalty=repetition_penalty,
        stop_token=stop_token,
    )
    return Stream(job, model, None if cache is None else cache._past_of(job, model))
