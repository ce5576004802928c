"""The tiny models that transformers wrote, and a Hub cache that holds them."""

import json
import shutil
import string
from pathlib import Path

import numpy as np

import sestet as snt
from sestet.nets.published.types import BUILT_IN

RECORDED = Path(__file__).parent / "recorded"
COMMIT = "c0ffee" + "0" * 34


def answers(name):
    with np.load(RECORDED / name / "answers.npz") as file:
        return dict(file)


def assert_gives_answers(model, name, atol=5e-5):
    recorded = answers(name)
    if "images" in recorded:
        pairs = [(model(recorded["images"], is_training=False), recorded["outputs"])]
    else:
        ids, is_real = recorded["ids"], recorded["mask"] == 1
        masked = model(ids, mask=recorded["mask"]).numpy()
        pairs = [(model(ids), recorded["outputs"]), (masked[is_real], recorded["masked"][is_real])]
    if "typed" in recorded:
        pairs.append((model(ids, token_types=recorded["token_types"]), recorded["typed"]))
    for ours, theirs in pairs:
        np.testing.assert_allclose(np.float32(ours), theirs.reshape(ours.shape), atol=atol)


def copy(name, folder, **settings):
    """A copy of a recorded folder, with other settings."""
    shutil.copytree(RECORDED / name, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    (file,) = folder.glob("*config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    return folder


def change_tensors(folder, change):
    """Replaces the tensors of the folder's file by `change(tensors)`."""
    from safetensors.numpy import load_file, save_file

    (file,) = folder.glob("*.safetensors")
    save_file(change(load_file(file)), file, {"format": "pt"})
    return folder


def add_tokenizer(folder):
    """Gives a language model a token for each letter."""
    vocabulary = {letter: i for i, letter in enumerate("?\n .," + string.ascii_lowercase)}
    tokenizer = {  # Written as JSON, since release 0 of tokenizers cannot read what 1 saves.
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "unk_token": "?"},
        "decoder": {"type": "Fuse"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def offline_hub(monkeypatch, cache, models):
    """Makes the Hub's client find each recorded model under a name, and nothing else."""
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    for name, recorded in models.items():
        repository = cache / f"models--{name.replace('/', '--')}"
        add_tokenizer(copy(recorded, repository / "snapshots" / COMMIT))
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text(COMMIT)


def recorded_tasks():
    """`"type/task"` for each head of each built-in type. Embeddings have tests of their own."""
    return [
        f"{each.name}/{task or 'default'}"
        for each in BUILT_IN
        for task in each.heads
        if task != "embedding"
    ]


def load_task(name, folder=None, **options):
    """The model of `"type/task"`, from its recorded folder or from another."""
    task = name.partition("/")[2]
    folder = folder or RECORDED / "tasks" / name
    return snt.nets.from_pretrained(folder, task=None if task == "default" else task, **options)


def task_outputs(model, name, **options):
    """What the model gives for the recorded inputs of `"type/task"`."""
    inputs = answers(f"tasks/{name}")
    del inputs["outputs"]
    first = inputs.pop("images") if "images" in inputs else inputs.pop("ids")
    return model(first, **inputs, **{"is_training": False} | options)


def assert_does_task(outputs, name, atol=5e-5):
    """Compares `task_outputs` with those of transformers, except at padding."""
    recorded = answers(f"tasks/{name}")
    ours, theirs = np.float32(outputs), recorded["outputs"]
    assert ours.shape == theirs.shape
    by_token = ours.ndim == 3 and "mask" in recorded and "decoder_ids" not in recorded
    where = recorded["mask"] == 1 if by_token else ...
    np.testing.assert_allclose(ours[where], theirs[where], atol=atol)
