"""The type `llama`."""

import math

import numpy as np

from ....layers.multi_head.rotary import geometric
from ...architectures import Llama
from ..model_type import Arguments, Head, ModelType, within
from ..settings import Settings

_BLOCK = {
    "attention_norm": "input_layernorm",
    "attention/query": "self_attn.q_proj",
    "attention/key": "self_attn.k_proj",
    "attention/value": "self_attn.v_proj",
    "attention/output": "self_attn.o_proj",
    "mlp_norm": "post_attention_layernorm",
    "mlp_gate": "mlp.gate_proj",
    "mlp_up": "mlp.up_proj",
    "mlp_down": "mlp.down_proj",
}
_LAYERS = {
    "tokens": "embed_tokens",
    **within("block_{}", "layers.{}", _BLOCK),
    "norm": "norm",
}


def _arguments(config: Settings, task: str | None, labels: tuple[str, ...]) -> Arguments:
    config.require(is_causal=True, rope_interleaved=False, partial_rotary_factor=1)
    config.get("is_decoder")  # It is one either way.
    size, heads = config.count("hidden_size", 4096), config.count("num_attention_heads", 32)
    key_size = config.count("head_dim", size // heads)
    return {
        "vocab_size": config.count("vocab_size", 32000),
        "hidden_size": size,
        "num_layers": config.num_layers("num_hidden_layers", 32),
        "num_heads": heads,
        "mlp_size": config.count("intermediate_size", 11008),
        "num_key_heads": config.count("num_key_value_heads", heads),
        "key_size": key_size,
        "rotary": _rotary(config, key_size),
        "activation": config.activation("hidden_act", "silu"),
        "tie_embeddings": config.flag("tie_word_embeddings", False),
        "eps": config.positive("rms_norm_eps", 1e-6),
        "attention_bias": config.flag("attention_bias", False),
        "mlp_bias": config.flag("mlp_bias", False),
        "attention_dropout_rate": config.rate("attention_dropout", 0.0),
    }


def _rotary(config: Settings, key_size: int) -> float | list[float]:
    """The base, or the frequencies of a model that was stretched to longer texts."""
    older, newer = config.section("rope_scaling"), config.section("rope_parameters")
    rope = older if older.unread() else newer
    base = rope.positive("rope_theta", config.positive("rope_theta", 10_000))
    if newer.positive("rope_theta", base) != base:
        raise ValueError(
            f"{config.source} has rope_scaling, with a rope_theta of {base}, and rope_parameters "
            f"with {newer.get('rope_theta')}. Give both the same, or pass ignore=['rope_scaling'] "
            "or ignore=['rope_parameters']."
        )
    trained_length = config.count("max_position_embeddings", 2048)
    rope.require(partial_rotary_factor=1)
    key = "type" if rope.get("type") and not rope.get("rope_type") else "rope_type"
    kind = rope.choice(key, "default", {each: each for each in ("default", "linear", "llama3")})
    usual = geometric(base, key_size)
    if kind == "linear":
        usual = usual / rope.positive("factor")
    elif kind == "llama3":  # Slow waves are stretched by the factor, and fast ones not at all.
        turns = usual * rope.count("original_max_position_embeddings", trained_length) / math.tau
        bounds = rope.number("low_freq_factor"), rope.number("high_freq_factor")
        if bounds[0] > bounds[1]:
            rope.reject("high_freq_factor", f"at least low_freq_factor, which is {bounds[0]}")
        usual = usual * np.interp(turns, bounds, [1 / rope.positive("factor"), 1])
    for name in rope.unread():
        rope.refuse(name, f"the settings of the type {kind}")
    return base if kind == "default" else usual.tolist()


TYPES = [
    ModelType(
        "llama",
        Llama,
        _arguments,
        _LAYERS,
        {None: Head("LlamaForCausalLM", "model.", {"head": "lm_head"})},
    )
]
