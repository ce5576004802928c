"""Fine-tunes a published language model on a text file with LoRA, and prints what it writes.

Usage: finetune_text.py FILE. The last tenth of the text is held out, to measure the loss on.
The output folder gets the adapter in PEFT's format, a plot of the loss, and a checkpoint: run the
same command again, or with more steps, and it goes on from there.
"""

import hashlib
import json
import os
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf
import tqdm
from absl import app, flags, logging

import sestet as snt
from common import extras, hub
from common.texts import read_text

MODEL = flags.DEFINE_string(
    "model", "HuggingFaceTB/SmolLM2-135M-Instruct", "The name or folder of a GPT-2 or Llama."
)
OUTPUT = flags.DEFINE_string("output", "runs/finetune_text", "The folder for the results.")
ENCODING = flags.DEFINE_string("encoding", "utf-8-sig", "The file's encoding, such as cp1252.")
STEPS = flags.DEFINE_integer("steps", 100, "Training steps in all.", lower_bound=1)
BATCH_SIZE = flags.DEFINE_integer("batch_size", 2, "Excerpts in a step.", lower_bound=1)
LENGTH = flags.DEFINE_integer("length", 128, "Tokens in an excerpt.", lower_bound=1)
RANK = flags.DEFINE_integer("rank", 8, "The rank of the adapter.", lower_bound=1)
LEARNING_RATE = flags.DEFINE_float("learning_rate", 1e-3, "Adam's step size.", lower_bound=0)
SAVE_EVERY = flags.DEFINE_integer("save_every", 20, "Steps between checkpoints.", lower_bound=1)
PROMPT = flags.DEFINE_string("prompt", None, "By default, the start of the held-out text.")
SAMPLE_LENGTH = flags.DEFINE_integer("sample_length", 80, "Tokens to write.", lower_bound=1)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the adapter, batches and sample.", lower_bound=0)

HELD_OUT_EXCERPTS = 8  # At most so many are measured, which keeps a long text quick.


class Tuner:
    """A model with an adapter on its attention, and all that a checkpoint must keep of it."""

    def __init__(self, base: snt.AbstractModule) -> None:
        lora, frozen = snt.custom_getters.lora(RANK.value), snt.custom_getters.non_trainable
        self.model = snt.adapt(base, {".*/attention/": lora, ...: frozen})
        self.factors = list(self.model.trainable_variables)
        self.optimizer = tf.keras.optimizers.Adam(LEARNING_RATE.value, global_clipnorm=1.0)
        self.optimizer.build(self.factors)
        # A row for each step from 0: its training loss, and its held-out loss or NaN.
        self.losses = tf.Variable(tf.zeros([0, 2]), shape=[None, 2], trainable=False)
        self.checkpoint = tf.train.Checkpoint(
            factors=self.factors, optimizer=self.optimizer, losses=self.losses
        )
        self.loss = tf.function(self._loss, jit_compile=True)
        self.step = tf.function(self._step, jit_compile=True)

    def _loss(self, excerpts: tf.Tensor, is_training: bool = False) -> tf.Tensor:
        logits = self.model(excerpts[:, :-1], is_training=is_training)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(excerpts[:, 1:], logits)
        return tf.reduce_mean(losses)

    def _step(self, excerpts: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape, snt.use_seed(seed):
            loss = self._loss(excerpts, is_training=True)
        gradients = tape.gradient(loss, self.factors)
        self.optimizer.apply_gradients(zip(gradients, self.factors, strict=True))
        return loss

    def held_out_loss(self, ids: np.ndarray) -> float:
        """The mean over excerpts that are spread evenly over `ids`."""
        length = min(LENGTH.value, len(ids) - 1)
        count = min(HELD_OUT_EXCERPTS, (len(ids) - 1) // length)
        starts = np.linspace(0, len(ids) - length - 1, count, dtype=int)
        return float(np.mean([self.loss(ids[None, i : i + length + 1]) for i in starts]))


def claim(folder: Path, text: str) -> None:
    """Notes what a run depends on, and refuses to go on from a run that had other settings."""
    settings = {each.name: each.value for each in (MODEL, RANK, LENGTH, BATCH_SIZE, SEED)}
    settings["text"] = hashlib.sha256(text.encode()).hexdigest()
    file = folder / "run.json"
    if file.exists() and tf.train.latest_checkpoint(folder):
        earlier = json.loads(file.read_bytes())
        if others := [name for name in settings if earlier.get(name) != settings[name]]:
            sys.exit(f"error: {folder} holds a run with another {others[0]}. Pass a new --output.")
    else:
        folder.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(settings))


def plot(losses: np.ndarray, path: Path) -> None:
    """Draws the loss of each step, and the held-out loss wherever it was measured."""
    figure = extras.require("matplotlib.figure").Figure(figsize=(6, 3.5), layout="constrained")
    axes, measured = figure.subplots(), np.flatnonzero(~np.isnan(losses[:, 1]))
    axes.plot(losses[:, 0], alpha=0.5, label="training batch")
    axes.plot(measured, losses[measured, 1], "o-", label="held-out text")
    axes.set(xlabel="step", ylabel="loss, nats per token")
    axes.legend()
    figure.savefig(path, dpi=120)


def train(tuner: Tuner, ids: np.ndarray, held_out: np.ndarray, folder: Path) -> None:
    """Trains on random excerpts of `ids`, from the last checkpoint if there is one."""
    manager = tf.train.CheckpointManager(tuner.checkpoint, folder, max_to_keep=1)
    if manager.restore_or_initialize():
        tuner.optimizer.learning_rate = LEARNING_RATE.value
        losses = tuner.losses.numpy().tolist()
        print(f"Going on after step {len(losses) - 1}.", flush=True)
    else:
        losses = [[np.nan, tuner.held_out_loss(held_out)]]
    length, last = min(LENGTH.value, len(ids) - 1), STEPS.value
    steps = range(len(losses), last + 1)
    with tqdm.tqdm(steps, "training", last, initial=min(len(losses) - 1, last), unit="step") as bar:
        for step in bar:
            # The draws depend on the step alone, so a run that was stopped gives the same result.
            generator = np.random.default_rng([SEED.value, step])
            starts = generator.integers(len(ids) - length, size=(BATCH_SIZE.value, 1))
            seed = tf.constant(generator.integers(2**31, size=2), tf.int32)
            losses.append([float(tuner.step(ids[starts + np.arange(length + 1)], seed)), np.nan])
            if not np.isfinite(losses[-1][0]):
                sys.exit(f"error: the loss is {losses[-1][0]}. Pass a lower --learning_rate.")
            bar.set_postfix(loss=f"{losses[-1][0]:.3f}", refresh=False)
            if step % SAVE_EVERY.value == 0 or step == last:
                losses[-1][1] = tuner.held_out_loss(held_out)
                bar.write(f"step {step}: held-out loss {losses[-1][1]:.3f}")
                tuner.losses.assign(losses)
                manager.save(step)
                plot(np.array(losses), folder / "loss.png")
    print(f"Held-out loss: {losses[0][1]:.3f} before, {losses[-1][1]:.3f} after.")


def run(text: str, folder: Path) -> None:
    """Loads the model, trains and saves its adapter, and continues the prompt."""
    extras.require("matplotlib")
    tokenizer = hub.tokenizer(MODEL.value)
    ids = np.array(tokenizer.encode(text).ids, np.int32)
    if len(ids) < 20:
        sys.exit(f"error: the text has {len(ids)} tokens. It needs at least 20.")
    ids, held_out = np.split(ids, [len(ids) - len(ids) // 10])
    prompt = tokenizer.encode(PROMPT.value).ids if PROMPT.value else held_out[:12].tolist()
    claim(folder, text)
    print(
        f"{len(ids)} tokens to train on, {len(held_out)} held out. Loading the model.", flush=True
    )

    tf.random.set_seed(SEED.value)
    model = snt.nets.from_pretrained(MODEL.value)
    if not isinstance(model, snt.nets.GPT2 | snt.nets.Llama):
        sys.exit(f"error: {MODEL.value} does not write text. Pass a GPT-2 or Llama as --model.")
    longest = max(LENGTH.value, len(prompt) + SAMPLE_LENGTH.value - 1)
    if longest > getattr(model, "max_positions", longest):
        sys.exit(
            f"error: {MODEL.value} reads at most {model.max_positions} tokens. Lower --length or "
            "--sample_length."
        )
    tuner = Tuner(model)
    train(tuner, ids, held_out, folder)
    snt.nets.save_peft(tuner.model, folder / "adapter", base_model=MODEL.value)
    print(f"Wrote {folder / 'adapter'} and {folder / 'loss.png'}. It now writes:\n", flush=True)
    options = {"temperature": 0.7, "top_p": 0.9, "seed": SEED.value}
    new = snt.nets.generate(tuner.model, [prompt], SAMPLE_LENGTH.value, **options)
    print(tokenizer.decode(prompt + new[0].numpy().tolist()))


def main(argv: list[str]) -> None:
    """Runs the program."""
    if len(argv) != 2:
        raise app.UsageError("pass one text file")
    logging.set_verbosity(logging.WARNING)
    sys.stdout.reconfigure(errors="replace")  # The terminal may lack some of the text's characters.
    text = read_text(Path(argv[1]).expanduser(), ENCODING.value)
    try:
        run(text, Path(OUTPUT.value).expanduser())
    except (OSError, snt.NotSupportedError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command goes on from the last checkpoint.")


if __name__ == "__main__":
    app.run(main)
