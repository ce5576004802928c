"""Trains an LSTM to predict the next character of a text, and prints what it writes.

Usage: char_lstm.py [FILE]. With no file, it learns from its own source.
"""

import functools
import os
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf
import tqdm
from absl import app, flags, logging

import sestet as snt
from common.texts import read_text

ENCODING = flags.DEFINE_string("encoding", "utf-8-sig", "The file's encoding, such as cp1252.")
STEPS = flags.DEFINE_integer("steps", 1000, "Training steps.", lower_bound=1)
BATCH_SIZE = flags.DEFINE_integer("batch_size", 32, "Excerpts in a step.", lower_bound=1)
LENGTH = flags.DEFINE_integer("length", 64, "Characters in an excerpt.", lower_bound=1)
HIDDEN_SIZE = flags.DEFINE_integer("hidden_size", 128, "Units in each layer.", lower_bound=1)
LAYERS = flags.DEFINE_integer("layers", 1, "Stacked LSTMs.", lower_bound=1)
LEARNING_RATE = flags.DEFINE_float("learning_rate", 1e-2, "Adam's step size.", lower_bound=0)
SAMPLE_EVERY = flags.DEFINE_integer("sample_every", 250, "Steps between samples.", lower_bound=1)
SAMPLE_LENGTH = flags.DEFINE_integer("sample_length", 200, "Characters to write.", lower_bound=1)
TEMPERATURE = flags.DEFINE_float("temperature", 0.7, "Lower is more cautious.", lower_bound=1e-3)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the weights, batches and samples.", lower_bound=0)


class CharacterModel(snt.AbstractModule):
    """One-hot inputs, stacked LSTMs and a linear read-out, which together are one core."""

    def __init__(self, alphabet_size: int, hidden_size: int, layers: int) -> None:
        super().__init__()
        with snt.scope_of(self):
            one_hot = functools.partial(tf.one_hot, depth=alphabet_size)
            lstms = [snt.LSTM(hidden_size) for _ in range(layers)]
            read_out = snt.Linear(alphabet_size)
            self._core = snt.DeepRNN([one_hot, *lstms, read_out], skip_connections=False)

    def _build(self, characters: tf.Tensor) -> tf.Tensor:
        """Maps `[time, batch]` characters to the logits of those that follow them."""
        state = self._core.initial_state(tf.shape(characters)[1])
        return snt.dynamic_unroll(self._core, characters, state)[0]

    def write(self, first: tf.Tensor, length: int, temperature: float) -> tf.Tensor:
        """Continues from one character, by feeding each one that it draws back in."""

        def draw(_: tf.Tensor, carried: tuple) -> tuple:
            logits, state = self._core(*carried)
            character = tf.random.categorical(logits / temperature, 1, tf.int32)[:, 0]
            return character, (character, state)

        start = tf.reshape(first, [1]), self._core.initial_state(1)
        return snt.dynamic_unroll(draw, tf.range(length), start)[0][:, 0]


def train(text: str) -> None:
    """Trains on random excerpts of `text`, and prints a sample now and then."""
    code_points = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    alphabet, characters = np.unique(code_points, return_inverse=True)
    characters = characters.astype(np.int32)
    print(f"{len(characters)} characters, {len(alphabet)} distinct", flush=True)

    tf.random.set_seed(SEED.value)
    generator = np.random.default_rng(SEED.value)
    length = min(LENGTH.value, len(characters) - 1)
    model = CharacterModel(len(alphabet), HIDDEN_SIZE.value, LAYERS.value)
    optimizer = tf.keras.optimizers.Adam(LEARNING_RATE.value, global_clipnorm=1.0)
    write = tf.function(model.write)

    @tf.function
    def train_step(excerpts: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            logits = model(excerpts[:-1])
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(excerpts[1:], logits)
            bits = tf.reduce_mean(losses) / np.log(2)
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(bits, variables), variables, strict=True))
        return bits

    with tqdm.trange(1, STEPS.value + 1, desc="training", unit="step", mininterval=0.5) as bar:
        for step in bar:
            starts = generator.integers(len(characters) - length, size=BATCH_SIZE.value)
            bits = float(train_step(characters[starts + np.arange(length + 1)[:, None]]))
            bar.set_postfix(bits=f"{bits:.3f}", refresh=False)
            if step % SAMPLE_EVERY.value == 0 or step == STEPS.value:
                drawn = write(tf.constant(characters[0]), SAMPLE_LENGTH.value, TEMPERATURE.value)
                sample = text[0] + "".join(map(chr, alphabet[drawn.numpy()]))
                bar.write(f"--- step {step}: {bits:.3f} bits per training character\n{sample}")


def main(argv: list[str]) -> None:
    """Runs the demo."""
    if len(argv) > 2:
        raise app.UsageError(f"unexpected argument {argv[2]!r}; pass one text file")
    logging.set_verbosity(logging.WARNING)
    sys.stdout.reconfigure(errors="replace")  # The terminal may lack some of the text's characters.
    train(read_text(Path(argv[1] if argv[1:] else __file__).expanduser(), ENCODING.value))


if __name__ == "__main__":
    app.run(main)
