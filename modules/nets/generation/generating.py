"""Continuing prompts, all at once."""

from collections.abc import Sequence

import tensorflow as tf

from ..._core import meshes
from ..._core.hints import Scalar, TensorLike
from ..._core.private_tf import tf_functions
from ...base import AbstractModule
from . import beams, steps
from .choice import LogitsProcessor
from .job import Job


@tf_functions.hidden_from_autograph
def generate(
    model: AbstractModule,
    ids: TensorLike,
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
) -> tf.Tensor:
    """Continues each prompt, and returns the `[batch, n]` new tokens as int32.

    With an encoder and a decoder, as in `T5`, the encoder reads the prompts, once. The result is
    what the decoder writes after its start token.

    At each step the logits go through `repetition_penalty` and then `process_logits`. It takes the
    likeliest token, unless one of `temperature`, `top_k`, `top_p` and `min_p` is given. Then it
    samples, and those apply in that order. Getters apply as inside `evaluating()`, without dropout.

    `n`, the seed and all arguments that are floats may be scalar tensors, so a server can take them
    with each request.

    One XLA function reads the prompts and another is the loop, and each takes some seconds to
    compile. That happens again for each batch size, `top_k`, `num_beams` and set of getters, and
    for each length of the prompts and of the whole text. Lengths are rounded up to powers of two
    first, also where only the running graph knows them. The functions run on the device that has
    the weights. If those are on several devices, XLA is not used.

    A model on a mesh stays there, with its cache, and gives the tokens that one device would. Call
    `generate` eagerly, with the same arguments in all processes. Each step runs the model on all
    rows, without XLA, and chooses the tokens on one device. The result is an ordinary tensor, or
    under `dtensor.default_mesh` a replicated one.

    Args:
        model: A module that maps `[batch, length]` ids to the logits of each next token. If it has
            `initial_cache(batch_size, length)` and takes `cache=`, as `GPT2` and `Llama` do, a step
            reads one token. Otherwise each step reads the whole text again, and the model must be
            causal. It gets `is_training=False` if it has that argument. Its attributes
            `stop_tokens`, `vocab_size` and `max_positions` are used if it has them. Give it
            the last two before you serve it, with `max_positions=None` for no limit. Without them a
            graph cannot check the ids and positions, and is compiled for each length.
            A model with the attribute `decoder_start_token` is used through two methods instead.
            `encode(ids, mask)` returns a memory: any nest of tensors whose first axis is the batch.
            `decode(ids, memory)` gives the logits, and takes `cache=` as described above.
            If it has never been called, it is first called with the ids of both parts.
        ids: The prompts: a list of them, which may differ in length, a `tf.RaggedTensor`, or a
            `[batch, length]` tensor.
        n: The number of tokens to add.
        prompt_lengths: For prompts that are padded on the right, with any value, the length of each
            without its padding.
        temperature: Divides the logits before sampling; by default 1. With 0 it does not sample.
        top_k: Samples from this many of the likeliest tokens. 0 means no limit.
        top_p: Samples from the fewest of the likeliest tokens that have this probability together.
        min_p: Samples from the tokens whose probability is at least this share of the highest.
        repetition_penalty: For each token that the row already has, in its prompt too, it divides a
            positive logit and multiplies a negative one. So above 1 it discourages repeats. What an
            encoder reads does not count.
        num_beams: Above 1, it keeps this many texts for each prompt in a beam search, and returns
            the finished one whose new tokens have the highest mean log-probability. A search ends
            when that many have finished, and no unfinished text has a higher mean than the worst of
            them. These are transformers' rules with its default `length_penalty` and
            `early_stopping`. Beams cannot be combined with sampling.
        process_logits: A function of `(logits, tokens, lengths)` that returns new logits, with -inf
            for a token that must not come next. `logits` is `[rows, vocabulary]` float32. `tokens`
            is `[rows, columns]`: each prompt and what has been added to it, followed by zeros from
            `lengths` on. In a beam search each prompt has `num_beams` rows, one after the other,
            and the logits are log-probabilities. The function is traced, as by `tf.function`. If a
            value that it reads has changed since an earlier call, the loop is compiled again,
            unless that is a `tf.Variable`. With `tf.numpy_function` or `tf.print`, the loop runs
            without XLA.
        seed: Makes the draws repeatable, as `use_seed` does.
        stop_token: One token or several that end a row; by default the model's `stop_tokens`, and
            with `()` none. The rest of the row repeats that token, and the loop ends when all have.

    Raises:
        ValueError: An id is outside the vocabulary, a text would go beyond the model's positions,
            or another argument is out of its range.
        tf.errors.InvalidArgumentError: The logits are NaN, `inf` or all `-inf`. In a `tf.function`,
            a session or a SavedModel, it is also raised in place of `ValueError` for a value that
            was not known in the trace. XLA drops such errors, so inside a function of your own with
            `jit_compile=True`, all tokens of that row are -1.

    >>> model = snt.nets.Llama(vocab_size=100, hidden_size=16, num_layers=1, num_heads=2)
    >>> snt.nets.generate(model, [[5, 8, 13], [7]], 4).shape
    TensorShape([2, 4])
    """
    with meshes.only_on(None):
        job = Job(
            "generate",
            model,
            ids,
            n,
            prompt_lengths,
            process_logits,
            seed,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            repetition_penalty=repetition_penalty,
            num_beams=num_beams,
            stop_token=stop_token,
        )
        tokens = _tokens_of(job)
    return meshes.constant(tokens)


def _tokens_of(job: Job) -> tf.Tensor:
    if isinstance(job.n, int) and job.n == 0:
        return job.prompts.ids[:, :0]
    body = steps.advance if job.choice.num_beams == 1 else beams.search
    with job.running():
        progress, memory = job.start()
        progress = job.loop(body, progress, memory).run(progress, job.n)
    return job.new_tokens(progress, 0, job.n)
