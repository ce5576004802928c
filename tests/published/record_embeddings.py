"""Has sentence-transformers write tiny models, with its answers. Run it as record.py is run."""

import shutil
import tempfile

import numpy as np
import tokenizers
import torch
import transformers as hf
from record import RECORDED
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

EVERY_POOLING = ("lasttoken", "mean", "cls", "weightedmean", "max", "mean_sqrt_len_tokens")
KEPT = ("config.json", "modules.json", "model.safetensors")

# The recorded model, and the steps after it.
CASES = {
    "bert": ("bert/default", lambda: [modules.Pooling(8, "mean"), modules.Normalize()]),
    "roberta": (
        "roberta/default",
        lambda: [
            modules.Pooling(8, EVERY_POOLING),
            modules.Dense(48, 6),
            modules.Dense(6, 4, bias=False, activation_function=None),
        ],
    ),
    "qwen3": ("qwen3/default", lambda: [modules.Pooling(8, "lasttoken"), modules.Normalize()]),
    "t5": ("t5/default", lambda: [modules.Pooling(8), modules.Dense(8, 5), modules.Normalize()]),
}


def body_of(name, scratch):
    """sentence-transformers wants a tokenizer beside the model, though it is given ids."""
    shutil.copytree(RECORDED / "tasks" / name, scratch, dirs_exist_ok=True)
    letters = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, "?"))
    hf.PreTrainedTokenizerFast(tokenizer_object=letters, pad_token="?").save_pretrained(scratch)
    return modules.Transformer(scratch)


@torch.no_grad()
def record(folder, name, steps):
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        model = SentenceTransformer(modules=[body_of(name, scratch), *steps()]).eval()
        model.save(str(folder), create_model_card=False)
    for file in list(folder.rglob("*.*")):
        if file.name not in KEPT:
            file.unlink()
    given = np.load(RECORDED / "tasks" / name / "answers.npz")
    ids, mask = torch.tensor(given["ids"]), torch.tensor(given["mask"])
    outputs = model({"input_ids": ids, "attention_mask": mask})["sentence_embedding"]
    np.savez_compressed(folder / "answers.npz", ids=ids, mask=mask, outputs=outputs)


if __name__ == "__main__":
    for model_type, case in CASES.items():
        folder = RECORDED / "tasks" / model_type / "embedding"
        if not (folder / "answers.npz").exists():
            record(folder, *case)
