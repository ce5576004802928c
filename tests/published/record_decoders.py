"""Records what transformers computes for many configs of decoders, and its tables' gradients.

Run it as record.py is run, after record_tasks.py. It writes recorded/decoders/ anew.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from record import RECORDED, SIZES, randomise

FOLDER = RECORDED / "decoders"
IDS = np.array([[5, 9, 30, 7, 11, 3, 8, 21, 14, 6, 17, 4]])
# 0 and 1 are the padding tokens of the recorded types.
PADDED = np.array([[5, 9, 1, 7, 0, 3, 2], [8, 30, 2, 0, 0, 0, 0], [0, 0, 0, 1, 6, 4, 30]])

SMALL = SIZES | {"vocab_size": 31, "num_key_value_heads": 1, "head_dim": 16}
# The weights that each type's configs are tried on.
WEIGHTS = {"llama": "llama", "mistral": "llama", "qwen2": "qwen2", "qwen3": "qwen3"}
ALTERNATING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 3}
SLIDING = {"use_sliding_window": True, "sliding_window": 4}
TRAINED = "original_max_position_embeddings"


def yarn(**settings):
    rope = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0, TRAINED: 512}
    return {"rope_parameters": rope | settings}


COMMON = {
    "attention_dropout": 0.0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "hidden_act": "silu",
    "initializer_range": 0.02,
    "max_position_embeddings": 32768,
    "rms_norm_eps": 1e-5,
    "torch_dtype": "bfloat16",
    "transformers_version": "4.43.1",
    "use_cache": True,
}
QWEN = COMMON | {"rope_theta": 1e6, "use_sliding_window": False, "max_window_layers": 1}
LLAMA_3 = COMMON | {"attention_bias": False, "mlp_bias": False, "pretraining_tp": 1}
LLAMA_3 |= {"rope_theta": 5e5, "eos_token_id": [2, 3, 4]}
LLAMA_3["rope_scaling"] = {"rope_type": "llama3", "factor": 32.0, TRAINED: 8192}
LLAMA_3["rope_scaling"] |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
CONFIGS = {
    "llama/tiny_llama": COMMON | {"pretraining_tp": 1, "rope_scaling": None, "rope_theta": 1e4},
    "llama/3.2": LLAMA_3,
    "llama/unsloth": LLAMA_3 | {"pad_token_id": 4, "unsloth_fixed": True, "unsloth_version": "1"},
    "llama/padding_of_minus_one": {"pad_token_id": -1},
    "llama/yarn": yarn(),
    "llama/yarn_finetuned": yarn(finetuned=True, attn_factor=0.87),
    "llama/yarn_attention_factor": yarn(attention_factor=0.7, mscale=3.0, mscale_all_dim=1.0),
    "llama/yarn_mscale_alone": yarn(mscale=3.0),
    "llama/yarn_both_mscales": yarn(mscale=3.0, mscale_all_dim=0.5),
    "llama/yarn_betas": yarn(beta_fast=60, beta_slow=9.5),
    "llama/yarn_empty_betas": yarn(beta_fast=0, beta_slow=None, attention_factor=None),
    "llama/yarn_equal_betas": yarn(beta_fast=20, beta_slow=20, truncate=False),
    "llama/yarn_untruncated": yarn(truncate=False),
    "llama/yarn_null_truncate": yarn(truncate=None),
    "llama/yarn_null_factor": yarn(factor=None) | {"max_position_embeddings": 4096},
    "llama/yarn_shrinking": yarn(factor=0.5),
    "llama/yarn_short": yarn(**{TRAINED: 4}),
    "llama/yarn_outer_length": yarn() | {TRAINED: 64},
    "mistral/v0.1": COMMON | {"rope_theta": 1e4, "sliding_window": 4},
    "mistral/v0.3": COMMON | {"rope_theta": 1e6, "sliding_window": None},
    "mistral/unread_biases": {"attention_bias": True, "mlp_bias": False},
    "mistral/alternating": ALTERNATING,
    "mistral/yarn_default_length": {"rope_scaling": {"type": "yarn", "factor": 8.0}},
    "qwen2/2.5": QWEN | {"sliding_window": 2, "use_mrope": False},
    "qwen2/2.5_yarn": QWEN | {"rope_scaling": {"type": "yarn", "factor": 4.0, TRAINED: 32768}},
    "qwen2/upper_window": SLIDING | {"max_window_layers": 1},
    "qwen2/all_windows": SLIDING | {"max_window_layers": 0},
    "qwen2/default_window_layers": SLIDING,
    "qwen2/null_window": SLIDING | {"max_window_layers": 0, "sliding_window": None},
    "qwen2/alternating": SLIDING | ALTERNATING | {"max_window_layers": 1},
    "qwen3/3": QWEN | {"attention_bias": False, "rope_scaling": None, "sliding_window": None},
    "qwen3/window_and_yarn": SLIDING | yarn() | {"max_window_layers": 1, "rms_norm_eps": 0.1},
}
GRADIENTS = [
    *(f"{each}/masked-lm" for each in ["bert", "distilbert", "roberta", "xlm-roberta"]),
    *(f"{each}/default" for each in ["gpt2", "llama", "mistral", "qwen2", "qwen3"]),
    *(f"{each}/classification" for each in ["gpt2", "llama"]),
]
TABLES = {
    "tokens": ("word_embeddings.weight", "wte.weight", "embed_tokens.weight"),
    "positions": ("position_embeddings.weight", "wpe.weight"),
}


def write_weights(model_type):
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(model_type, **SMALL, tie_word_embeddings=True)
    model = hf.AutoModelForCausalLM.from_config(config)
    randomise(model.state_dict().items())
    with tempfile.TemporaryDirectory() as folder:
        model.to(torch.float16).save_pretrained(folder)
        shutil.copyfile(Path(folder, "model.safetensors"), FOLDER / f"{model_type}.safetensors")


@torch.no_grad()
def last_logits(config, weights):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copyfile(FOLDER / weights, Path(folder, "model.safetensors"))
        Path(folder, "config.json").write_text(json.dumps(config))
        model = hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        return model(torch.tensor(IDS)).logits[0, -1].numpy()


def load(name, cls=None):
    folder = RECORDED / "tasks" / name
    cls = cls or getattr(hf, hf.AutoConfig.from_pretrained(folder).architectures[0])
    return cls.from_pretrained(folder).eval()


def gradients(name):
    """Of the sum of the outputs' sines. There is no mask, so the padding affects the outputs."""
    model = load(name)
    model(torch.tensor(PADDED))[0].sin().sum().backward()
    return {
        f"{name}/{table}": weight.grad.numpy()
        for key, weight in model.named_parameters()
        for table, endings in TABLES.items()
        if key.endswith(endings)
    }


@torch.no_grad()
def row_results(model_type):
    """For padding on both sides: the classes without a mask, and the last hidden states."""
    ids = torch.tensor(PADDED)
    return {
        f"{model_type}/classes": load(f"{model_type}/classification")(ids).logits.numpy(),
        f"{model_type}/last": load(f"{model_type}/default", hf.AutoModel)(ids)[0][:, -1].numpy(),
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for each in set(WEIGHTS.values()):
        write_weights(each)
    cases, logits = {}, []
    for name, settings in CONFIGS.items():
        model_type = name.partition("/")[0]
        config = {"model_type": model_type, "tie_word_embeddings": True} | SMALL | settings
        cases[name] = {"weights": f"{WEIGHTS[model_type]}.safetensors", "config": config}
        logits.append(last_logits(**cases[name]))
    lines = (f"  {json.dumps(name)}: {json.dumps(case)}" for name, case in cases.items())
    (FOLDER / "cases.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    found = {"ids": IDS, "logits": np.stack(logits), "padded": PADDED}
    for each in [*map(gradients, GRADIENTS), *map(row_results, ["gpt2", *WEIGHTS])]:
        found |= each
    np.savez_compressed(FOLDER / "answers.npz", **found)
