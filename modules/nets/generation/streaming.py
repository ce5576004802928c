"""Continuing prompts, with each step's tokens handed over as soon as they are there."""

import collections
import math
import time
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from ... import errors
from ..._core import context, meshes
from ..._core.hints import Scalar, TensorLike
from ..._core.private_tf import tf_functions, tf_variables
from ...base import AbstractModule
from . import language_models, steps
from .choice import LogitsProcessor
from .job import Job, Past
from .steps import Progress

# Each call of the loop has some overhead, so one call takes as many steps as fit into this time.
_SECONDS_PER_CALL = 0.1


class PromptCache:
    """The tokens that a `Stream` has read, with their keys and values. It never changes."""

    def __init__(self, model: AbstractModule, getters: Hashable, progress: Progress) -> None:
        self._model, self._getters, self._progress = model, getters, progress

    def _past_of(self, job: Job, getters: Hashable) -> Past | None:
        """The cache, and how many tokens at the start of each prompt it has read."""
        owner, read = job.owner, self._progress
        if job.model is not self._model:
            raise ValueError(
                f"{owner} got the cache of another model. Leave it out, and the prompts are read "
                "anew. An adapted model and its base each need their own."
            )
        if language_models.has_encoder(job.model):
            raise errors.NotSupportedError(
                f"{owner} got a cache, but an encoder reads each prompt as a whole. Leave it out."
            )
        if getters != self._getters:
            return None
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

    def __init__(self, job: Job, cache: PromptCache | None) -> None:
        self._job = job
        with job.running():
            self._getters = context.current().rules.trace_key()
            start, memory = job.start(None if cache is None else cache._past_of(job, self._getters))
            self._progress, body = start, steps.advance
            if job.placement.mesh is None:
                with job.placement.beside_the_weights():
                    variables = tf.nest.map_structure(tf_variables.scratch, start.cache)
                self._progress, body = start._replace(cache=variables), steps.advance_in_place
            self._loop = job.loop(body, self._progress, memory)
        self._waiting: collections.deque[tf.Tensor] = collections.deque()
        self._steps_handed_out, self._steps_per_call = 0, 1

    @property
    def cache(self) -> PromptCache:
        """What has been read so far, for the next call of `stream`. It can be taken at any time."""
        values = tf.nest.map_structure(tf.convert_to_tensor, self._progress.cache)
        return PromptCache(self._job.model, self._getters, self._progress._replace(cache=values))

    def __next__(self) -> tf.Tensor:
        if not self._waiting:
            with meshes.only_on(None):
                if self._steps_handed_out == int(self._progress.step):
                    self._take_steps()
                self._waiting.extend(tf.unstack(self._new_tokens(), axis=1))
        self._steps_handed_out += 1
        return meshes.constant(self._waiting.popleft())

    def _take_steps(self) -> None:
        before, first, began = self._progress, self._steps_handed_out, time.perf_counter()
        if first == self._job.n or before.is_done.numpy().all():
            raise StopIteration
        with self._job.running():
            after = self._loop.run(before, min(first + self._steps_per_call, self._job.n))
        self._progress = after._replace(cache=after.cache or before.cache)  # Variables stay.
        if not self._loop.is_stepwise:
            seconds_per_step = (time.perf_counter() - began) / (int(after.step) - first)
            self._steps_per_call = math.ceil(_SECONDS_PER_CALL / seconds_per_step)

    def _new_tokens(self) -> tf.Tensor:
        """The tokens that have not been handed out, up to any step that failed."""
        now, first = self._progress, self._steps_handed_out
        # A row that fails stops growing, so its length tells the step.
        added = now.lengths.numpy() - self._job.prompts.lengths.numpy()
        end = int(added[~now.has_logits.numpy()].min(initial=int(now.step)))
        if end > first:  # The error is for a later call.
            now = now._replace(has_logits=tf.constant(True))
        return self._job.new_tokens(now, first, end)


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

    It gives the same tokens as `generate`, whose docstring explains the arguments. It ends after
    `n` steps, or with the step in which the last row gives its stop token. It only works eagerly,
    and without beams.

    The call itself reads the prompts, and fixes which getters apply. The steps run as you iterate,
    and quick ones several at a time. But if `process_logits` reads a `tf.Variable` or calls Python,
    each step waits until you ask for it, so that you can steer the next token.

    To go on with a conversation, pass all of it as the prompt, and the `cache` of the last stream.
    The tokens at the start that the cache already has are not read again. So the result is the same
    as without the cache, even if an earlier turn was changed, or the last stream was left early.
    Under another `use_getter` block, all tokens are read again. But a cache cannot tell that the
    weights have changed, so drop it after training.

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
    with meshes.only_on(None):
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
        return Stream(job, cache)
