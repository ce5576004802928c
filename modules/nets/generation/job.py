"""One call of `generate` or `stream`: its checked arguments, sizes and compiled functions."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ... import errors
from ..._core import dtensors, meshes, seeds
from ..._core.hints import Argument, Nest, Size, TensorLike
from ..._core.private_tf import tf_tapes
from ...base import AbstractModule
from ...custom_getters import evaluating
from ...layers.shapes import sizes_of, with_columns
from . import choice, language_models, processors, prompts, sharded, sizes
from .choice import LogitsProcessor
from .compiling import Compiled
from .conditions import Conditions
from .placement import Placement
from .steps import Progress


class Past(NamedTuple):
    """A cache that has already read the first `lengths` tokens of each prompt."""

    cache: Nest
    lengths: tf.Tensor


class Loop(NamedTuple):
    """A loop whose getters have been fixed.

    Attributes:
        run: Goes on from a state, up to the step with a given number.
        is_stepwise: Whether a stream must take one step at a time. That is so if `process_logits`
            reads something that may change between two steps, and for the processes of a mesh,
            which must all take the same steps.
    """

    run: Callable[[Progress, Size], Progress]
    is_stepwise: bool


class Job:
    """Prompts that are to be continued. The constructor checks the arguments of `generate`.

    Attributes:
        model: The language model.
        owner: What each error starts with.
        n: The most tokens to add.
        choice: How to pick them.
        placement: Where the model's weights are.
        prompts: What the decoder continues. With an encoder, that is only the start token.
    """

    def __init__(
        self,
        caller: str,
        model: AbstractModule,
        ids: TensorLike,
        n: TensorLike,
        prompt_lengths: TensorLike,
        process_logits: LogitsProcessor | None,
        seed: TensorLike,
        **options: Argument,
    ) -> None:
        language_models.check(caller, model)
        ids, n, prompt_lengths, seed, options = sharded.gathered(
            (ids, n, prompt_lengths, seed, options)
        )
        self.model, self._compiled = model, Compiled.of(model)
        self.owner = f"{caller} with {model.scope_name}"
        self._conditions = conditions = Conditions(self.owner)
        self.n = prompts.read_count(model, n, conditions)
        self.choice = choice.read(model, conditions, **options)
        if not (process_logits is None or callable(process_logits)):
            conditions.refuse(
                "process_logits must be one function", process_logits, error=TypeError
            )
        self._process_logits = process_logits

        added, self._source = sizes.larger(self.n, 1), None
        if language_models.has_encoder(model):
            self._source = prompts.read(model, ids, prompt_lengths, 1, conditions)
            ones = tf.ones_like(self._source.lengths)
            start = ones[:, None] * tf.cast(model.decoder_start_token, tf.int32)
            self.prompts = prompts.Prompts(start, ones, 1)
        else:
            self.prompts = prompts.read(model, ids, prompt_lengths, added, conditions)
        self._needed = self.prompts.width + added - 1  # The last new token is never read.

        language_models.connect(model)
        self.placement = Placement(model)
        samples = self.choice.temperature is not None
        if (mesh := self.placement.mesh) is not None:
            if not tf.executing_eagerly():
                raise errors.NotSupportedError(
                    f"{self.owner} cannot be part of a tf.function, because the model is on a "
                    "mesh, where DTensor lacks the ops that choose a token. Call it eagerly."
                )
            if samples and seed is None:
                seed = dtensors.agreed(seeds.next_seed(), mesh)
        self._seeds = seeds.Repeatable(seed, draw_now=samples)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """A block in which to call the functions. It must not stay open while user code runs."""
        from_the_start = self._seeds.from_the_start
        with meshes.only_on(None), from_the_start(), evaluating(), tf_tapes.stopped():
            yield

    def start(self, past: Past | None = None) -> tuple[Progress, Nest]:
        """Reads the prompts. Returns the state before the first step, and the encoder's memory."""
        ids, lengths, _ = self.prompts
        if self._can_try_the_model and not hasattr(self.model, "vocab_size"):
            self._compiled.trials.check_id(int(ids.numpy().max(initial=0)))
        slots = self._slots()
        text, cache = with_columns(ids, slots + 1), ()
        if language_models.has_cache(self.model):
            cache = self._filled_cache(text, slots, past)
        is_done = tf.zeros_like(lengths, tf.bool)
        return Progress(text, lengths, is_done, ~is_done, tf.constant(0), cache), self._memory()

    def loop(self, body: Callable[..., Progress], progress: Progress, memory: Nest) -> Loop:
        """`body`, which takes the arguments of `steps.advance`, with the getters now in force."""
        processor = self._processor(progress, memory)
        if self.placement.mesh is not None:
            eager = functools.partial(body, self._step_on_mesh(progress, memory), processor)
            return Loop(lambda now, until: eager(now, memory, self.choice, until), is_stepwise=True)
        use_xla = self.placement.suits_xla and not (processor and processor.needs_python)
        function = self._compiled.function(_loop, body, processor, use_xla=use_xla)
        traced = function.get_concrete_function(
            progress, memory, self.choice, tf.TensorSpec([], tf.int32)
        )

        def run(now: Progress, until: Size) -> Nest:
            return self._call(traced, now, memory, self.choice, tf.convert_to_tensor(until))

        return Loop(run, is_stepwise=processor is not None and processor.reads_state)

    def new_tokens(self, progress: Progress, first: int, end: Size) -> tf.Tensor:
        """The `[batch, end - first]` tokens of those steps. A row that stopped repeats its last."""
        places = self.prompts.lengths[:, None] + tf.range(first, end)
        places = tf.minimum(places, progress.lengths[:, None] - 1)
        tokens = tf.gather(progress.text, places, batch_dims=1)
        return self._conditions.checked(tokens, progress.has_logits)

    def _call(self, function: Callable[..., Nest], *arguments: Nest) -> Nest:
        if self.placement.mesh is not None:
            return sharded.call(self.placement.mesh, function, *arguments)
        with self.placement.beside_the_weights():
            return function(*arguments)

    def _step_on_mesh(self, progress: Progress, memory: Nest) -> language_models.NextLogits:
        """The model's part of a step, whose logits are brought to one device."""
        step = self._compiled.function(language_models.next_logits, use_xla=False)
        if self.choice.num_beams == 1:  # A stream keeps the getters that are in force now.
            inputs = memory, progress.text, progress.lengths, progress.cache
            step = self._call(step.get_concrete_function, *inputs)

        def next_logits(*inputs: Nest) -> tuple[tf.Tensor, Nest]:
            logits, cache = self._call(step, *inputs)
            return dtensors.whole(logits), cache

        return next_logits

    def _slots(self) -> Size:
        """The number of tokens that there is room for: rounded up, if the model takes that many."""
        limit = language_models.max_positions(self.model)
        rounded = sizes.rounded(self._needed, sizes.LEAST_TEXT, limit)
        if language_models.states_its_positions(self.model):
            return rounded
        if self._can_try_the_model:
            return self._compiled.trials.length_to_use(self._needed, rounded)
        return self._needed

    @property
    def _can_try_the_model(self) -> bool:
        return tf.executing_eagerly() and self._source is None

    def _memory(self) -> Nest:
        if self._source is None:
            return None
        ids, lengths, width = self._source
        if language_models.states_its_positions(self.model):
            limit = language_models.max_positions(self.model)
            width = sizes.rounded(width, sizes.LEAST_PROMPT, limit)
        encode = self._compiled.function(_encode, use_xla=self.placement.suits_xla)
        return self._call(encode, with_columns(ids, width), tf.sequence_mask(lengths, width))

    def _filled_cache(self, text: tf.Tensor, slots: Size, past: Past | None) -> Nest:
        """A cache that has read the prompts. The first step reads their last tokens again."""
        lengths = self.prompts.lengths
        if past is None:
            cache = self.model.initial_cache(sizes_of(text)[0], slots)
            first = tf.zeros_like(lengths)
            unread, least = self.prompts.width, sizes.LEAST_PROMPT
        else:
            resize = functools.partial(with_columns, count=slots, axis=2)
            cache = language_models.map_layers(
                lambda x: x._replace(keys=resize(x.keys), values=resize(x.values)), past.cache
            )
            first, least = past.lengths, sizes.LEAST_TURN
            unread = int(np.max(lengths - 1 - first, initial=0))
        if self._source is not None or (past is not None and unread == 0):
            return language_models.cut(cache, lengths - 1)
        width = sizes.rounded(unread, least, slots)
        first = tf.minimum(first, slots - width)  # So that the padding has room too.
        ids = tf.gather(text, first[:, None] + tf.range(width), batch_dims=1)
        read = self._compiled.function(_read, use_xla=self.placement.suits_xla)
        return self._call(read, ids, language_models.cut(cache, first))

    def _processor(self, progress: Progress, memory: Nest) -> processors.Traced | None:
        if self._process_logits is None:
            return None
        if (size := getattr(self.model, "vocab_size", None)) is None:
            step = self._compiled.function(language_models.next_logits, use_xla=False)
            inputs = memory, progress.text, progress.lengths, progress.cache
            size = step.get_concrete_function(*inputs).output_shapes[0].as_list()[-1]
        batch, columns = progress.text.shape.as_list()
        rows = batch and batch * self.choice.num_beams
        shapes = tf.TensorShape([rows, size]), tf.TensorShape([rows, columns])
        return processors.Traced(self._process_logits, *shapes, self.owner)


def _loop(model: AbstractModule, body: Callable[..., Progress], *arguments: Nest) -> Progress:
    return body(functools.partial(language_models.next_logits, model), *arguments)


def _encode(model: AbstractModule, ids: tf.Tensor, mask: tf.Tensor) -> Nest:
    with seeds.in_step(-1):
        return language_models.encode(model, ids, mask)


def _read(model: AbstractModule, ids: tf.Tensor, cache: Nest) -> Nest:
    """The extended cache. XLA does not compute the logits, which nothing uses."""
    with seeds.in_step(-1):
        return language_models.decoder(model, None)(ids, cache=cache)[1]
