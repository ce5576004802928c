"""Adds what is missing to fixtures/: `python -m tests.conformance.record`.

It replaces nothing. Users have files like these, so a test that fails on one has found a break.
"""

import json
import tempfile

import numpy as np
import tensorflow as tf

import sestet as snt
from tests.conformance import checks, results
from tests.conformance.catalogue import CATALOGUE, FIXTURES


def record_files():
    entry = CATALOGUE["AbstractModule"]
    critic = results.connected(entry)
    tf.train.Checkpoint(model=critic).write(str(FIXTURES / "checkpoint"))
    snt.save_weights(critic, FIXTURES / "weights")
    results.export(entry, critic, FIXTURES / "saved_model")
    (x,) = entry.example()
    training = critic(x)
    answers = {"x": x, "training": training, "then_inference": critic(x, is_training=False)}
    write("answers.json", {key: np.asarray(value).tolist() for key, value in answers.items()})


def record_keys():
    file = FIXTURES / "keys.json"
    recorded = json.loads(file.read_text()) if file.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        for name in CATALOGUE.keys() - recorded.keys():
            saver = tf.train.Checkpoint(model=results.connected(CATALOGUE[name]))
            recorded[name] = checks.checkpoint_keys(saver.write(f"{folder}/checkpoint"))
    write(file.name, recorded)


def write(name, values):
    lines = (f"  {json.dumps(key)}: {json.dumps(values[key])}" for key in sorted(values))
    (FIXTURES / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if not (FIXTURES / "answers.json").exists():
        record_files()
    record_keys()
