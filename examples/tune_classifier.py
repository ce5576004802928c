"""Tunes a published model with LoRA to classify the texts of a CSV file, and publishes it.

Usage: tune_classifier.py FILE. The file's header names a column of texts and a column of labels.
A fifth of each label's rows is held out, to measure the accuracy on. The output folder opens with
snt.nets.from_pretrained(folder, task="classification"), and with transformers.

The default model is small enough for a CPU, and reads English. For other languages, pass
--model=sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2.
"""

import math
import os
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf
import tqdm
from absl import app, flags, logging

import sestet as snt
from common import hub
from common.tables import read_labelled
from sestet import custom_getters as getters

MODEL = flags.DEFINE_string(
    "model", "sentence-transformers/all-MiniLM-L6-v2", "The name or folder of a text model."
)
OUTPUT = flags.DEFINE_string("output", "runs/tune_classifier", "The folder for the tuned model.")
TEXT_COLUMN = flags.DEFINE_string("text_column", "text", "The header of the texts.")
LABEL_COLUMN = flags.DEFINE_string("label_column", "label", "The header of the labels.")
ENCODING = flags.DEFINE_string("encoding", None, "Such as cp1252. By default, UTF-8 or UTF-16.")
EPOCHS = flags.DEFINE_integer("epochs", 4, "Passes over the training rows.", lower_bound=1)
BATCH_SIZE = flags.DEFINE_integer("batch_size", 16, "Texts in a step.", lower_bound=1)
LENGTH = flags.DEFINE_integer("length", 256, "Texts are cut to so many tokens.", lower_bound=4)
RANK = flags.DEFINE_integer("rank", 8, "The rank of the adapter.", lower_bound=1)
LEARNING_RATE = flags.DEFINE_float("learning_rate", 1e-3, "Adam's top step size.", lower_bound=0)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the split, weights and batches.", lower_bound=0)

TOKENS = tf.TensorSpec([None, None], tf.int32)
Example = tuple[list[int], int]  # The ids of a text's tokens, and the number of its label.
Row = tuple[str, str]  # A text and its label.


def split(rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """The rows to train on, and a random fifth of each label's rows to hold out."""
    counts = Counter(label for _, label in rows)
    if len(counts) < 2:
        sys.exit(f"error: a classifier needs two labels or more, but the file has {list(counts)}.")
    wanted = {label: round(count / 5) for label, count in counts.items()}
    rare = [label for label in counts if not wanted[label]]
    if sum(counts[label] for label in rare) > len(rows) / 2:
        sys.exit(
            f"error: {len(rows)} rows are too few for {len(counts)} labels, such as "
            f"{rare[0][:40]!r}. Most labels need three rows or more. Check --label_column."
        )
    if rare:
        shown = ", ".join(repr(label[:40]) for label in rare[:10]) + ", ..." * (len(rare) > 10)
        print(f"note: too rare to hold out, so only trained on: {shown}.", file=sys.stderr)
    training, held_out = [], []
    for index in np.random.default_rng(SEED.value).permutation(len(rows)):
        _, label = rows[index]
        (held_out if wanted[label] > 0 else training).append(rows[index])
        wanted[label] -= 1
    return training, held_out


def batches(examples: list[Example]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The padded ids, the mask and the labels of each batch."""
    for start in range(0, len(examples), BATCH_SIZE.value):
        texts, labels = zip(*examples[start : start + BATCH_SIZE.value], strict=True)
        ids, mask = np.zeros([2, len(texts), max(map(len, texts))], np.int32)
        for row, text in enumerate(texts):
            ids[row, : len(text)], mask[row, : len(text)] = text, 1
        yield ids, mask, np.int32(labels)


def train(model: snt.AbstractModule, examples: list[Example]) -> None:
    """Trains with a learning rate that rises for a tenth of the steps, and then falls to zero."""
    steps = EPOCHS.value * math.ceil(len(examples) / BATCH_SIZE.value)
    schedule = tf.keras.optimizers.schedules.CosineDecay(
        0.0, steps - steps // 10, warmup_target=LEARNING_RATE.value, warmup_steps=steps // 10
    )
    optimizer = tf.keras.optimizers.Adam(schedule, global_clipnorm=1.0)
    variables, generator = list(model.trainable_variables), np.random.default_rng(SEED.value)
    optimizer.build(variables)

    @tf.function(input_signature=[TOKENS, TOKENS, tf.TensorSpec([None], tf.int32)])
    def step(ids: tf.Tensor, mask: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            logits = model(ids, mask=mask, is_training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    with tqdm.tqdm(desc="training", total=steps, unit="step") as bar:
        for _ in range(EPOCHS.value):
            for batch in batches([examples[i] for i in generator.permutation(len(examples))]):
                if not math.isfinite(loss := float(step(*batch))):
                    sys.exit(f"error: the loss is {loss}. Pass a lower --learning_rate.")
                bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
                bar.update()


def report(model: snt.AbstractModule, training: list[Example], held_out: list[Example]) -> None:
    """Prints the held-out accuracy, beside that of always answering the most common label."""
    ((majority, _),) = Counter(label for _, label in training).most_common(1)
    right = sum(
        np.sum(np.argmax(model(ids, mask=mask, is_training=False), axis=-1) == labels)
        for ids, mask, labels in batches(sorted(held_out, key=lambda each: len(each[0])))
    )
    baseline = np.mean([label == majority for _, label in held_out])
    print(
        f"Held-out accuracy: {right / len(held_out):.1%} ({right} of {len(held_out)}). "
        f"Always answering the most common label: {baseline:.1%}."
    )


def encode(rows: list[Row], labels: list[str], tokenizer: Any) -> list[Example]:
    """Turns texts into ids, and labels into numbers."""
    numbers = {label: number for number, label in enumerate(labels)}
    return [(tokenizer.encode(text).ids, numbers[label]) for text, label in rows]


def run(rows: list[Row], folder: Path) -> None:
    """Loads the model with a new head, tunes it, and publishes it."""
    labels, parts = sorted({label for _, label in rows}), split(rows)
    print(f"{len(parts[0])} rows to train on, {len(parts[1])} held out, {len(labels)} labels.")
    hub.file(MODEL.value, "tokenizer.json")  # These two fail now, and not after a long wait.
    folder.mkdir(parents=True, exist_ok=True)
    tf.keras.utils.set_random_seed(SEED.value)

    base = snt.nets.from_pretrained(MODEL.value, task="classification", labels=labels)
    lora, trained = getters.lora(RANK.value), getters.override_args(trainable=True)
    model = snt.adapt(base, {".*/attention/": lora, "head/": trained, ...: getters.non_trainable})
    longest = min(LENGTH.value, getattr(base, "max_positions", None) or LENGTH.value)
    tokenizer = hub.tokenizer(MODEL.value, longest)
    training, held_out = (encode(part, labels, tokenizer) for part in parts)
    train(model, training)
    report(model, training, held_out)
    snt.nets.save_pretrained(model, folder)
    print(f"Published the model in {folder}.")


def main(argv: list[str]) -> None:
    """Runs the program."""
    if len(argv) != 2:
        raise app.UsageError("pass one CSV file")
    logging.set_verbosity(logging.WARNING)
    path = Path(argv[1]).expanduser()
    rows = read_labelled(path, TEXT_COLUMN.value, LABEL_COLUMN.value, ENCODING.value)
    try:
        run(rows, Path(OUTPUT.value).expanduser())
    except (OSError, snt.NotSupportedError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped.")


if __name__ == "__main__":
    app.run(main)
