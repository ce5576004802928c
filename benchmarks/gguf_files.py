"""Writes a published Llama with tied embeddings as a GGUF file, which is llama.cpp's format.

llama.cpp's own converter is only in its sources, so this uses the `gguf` package of its makers.
"""

import json
from pathlib import Path

import gguf
import huggingface_hub
import ml_dtypes  # noqa: F401  It gives NumPy the type bfloat16.
import numpy as np
import safetensors.numpy


def write(model: str, path: Path) -> None:
    """Writes the weights of `model` in float32, with its settings and its vocabulary."""

    def published(name: str) -> Path:
        return Path(huggingface_hub.hf_hub_download(model, name))

    config = json.loads(published("config.json").read_bytes())
    layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    ids = json.loads(published("tokenizer.json").read_bytes())["model"]["vocab"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    gguf.SpecialVocab(published("tokenizer.json").parent, load_merges=True).add_to_gguf(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, weight in safetensors.numpy.load_file(published("model.safetensors")).items():
        if "q_proj" in name or "k_proj" in name:
            weight = _halves_interleaved(weight, config["hidden_size"] // heads)
        writer.add_tensor(names.get_name(name, [".weight"]), weight.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _halves_interleaved(weight: np.ndarray, head_size: int) -> np.ndarray:
    """llama.cpp rotates neighbouring units of a head, where transformers pairs its two halves."""
    rows = np.arange(len(weight)).reshape(-1, 2, head_size // 2)
    return weight[rows.transpose(0, 2, 1).ravel()]
