"""Turning each model type's `config.json` into the arguments of its class.

The defaults are those that transformers assumes for a setting that the file leaves out.
"""

import math
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from ..._core.hints import Argument
from ...layers.multi_head.rotary import geometric
from ..architectures.activations import silu, tanh_gelu
from .settings import Settings

Arguments: TypeAlias = dict[str, Argument]

_ACTIVATIONS = {
    **dict.fromkeys(["gelu", "gelu_python"], tf.nn.gelu),
    **dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], tanh_gelu),
    **dict.fromkeys(["silu", "swish"], silu),
    "relu": tf.nn.relu,
    "tanh": tf.tanh,
}

# Settings that do not change what a model computes: records of its origin, defaults for training
# and for generating, and those of heads that are not loaded.
HARMLESS = "|".join(
    [
        r"_.*|architectures|auto_map|(torch_)?dtype|transformers\.js_config|.*_version|is_llama_config",
        r".*_token_ids?|tokenizer_class|prefix|task_specific_params|finetuning_task|n_ctx",
        r"initializer_range|gradient_checkpointing|use_cache|pretraining_tp|torchscript",
        r"output_.*|return_dict.*|chunk_size_feed_forward|reorder_and_upcast_attn|use_bfloat16",
        r"(max|min)_length|do_sample|temperature|top_[kp]|num_beam.*|.*_penalty|early_stopping",
        r"id2label|label2id|num_labels|problem_type|classifier_dropout|summary_.*|pooler_.*",
        r"typical_p|.*no_repeat_ngram_size|num_return_sequences|remove_invalid_values|bad_words_ids",
        r"(begin_)?suppress_tokens|max_new_tokens|tie_encoder_decoder|tf_legacy_loss|unsloth_.*",
        r"name_or_path|attn_implementation|max_sequence_length|image_size|predict_special_tokens",
        r"out_features|out_indices|stage_names|directionality|sbert_.*|sentence_transformers",
    ]
)


def check_common(config: Settings) -> None:
    """Refuses what any type of model may ask for, and none here implements."""
    config.require(
        quantization_config=None,
        pruned_heads=None,
        add_cross_attention=False,
        is_encoder_decoder=False,
        sliding_window=None,
        attention_chunk_size=None,
        per_layer_config=None,
        transformers_weights="model.safetensors",
    )
    if config.get("layer_types", []) != ["full_attention"] * len(config.get("layer_types", [])):
        config.refuse("layer_types", "full_attention")


def gpt2(config: Settings) -> Arguments:
    """The arguments of `GPT2`."""
    config.require(is_causal=True, n_special=0)
    config.get("is_decoder")  # It is one either way.
    size = config.count("hidden_size", config.count("n_embd", 768))
    layers = config.count("num_hidden_layers", config.count("n_layer", 12))
    heads = config.count("num_attention_heads", config.count("n_head", 12))
    scale = math.sqrt(heads / size) if config.flag("scale_attn_weights", True) else 1.0
    return {
        "vocab_size": config.count("vocab_size", 50257),
        "hidden_size": size,
        "num_layers": layers,
        "num_heads": heads,
        "mlp_size": config.count("n_inner", None),
        "max_positions": config.count("max_position_embeddings", config.count("n_positions", 1024)),
        "activation": config.choice("activation_function", "gelu_new", _ACTIVATIONS),
        "tie_embeddings": config.flag("tie_word_embeddings", True),
        "eps": config.positive("layer_norm_epsilon", 1e-5),
        "dropout_rate": config.rate("resid_pdrop", 0.1),
        "attention_dropout_rate": config.rate("attn_pdrop", 0.1),
        "embedding_dropout_rate": config.rate("embd_pdrop", 0.1),
        "attention_scale": scale,
        "scale_by_depth": config.flag("scale_attn_by_inverse_layer_idx", False),
    }


def llama(config: Settings) -> Arguments:
    """The arguments of `Llama`."""
    config.require(is_causal=True, rope_interleaved=False, partial_rotary_factor=1)
    config.get("is_decoder")  # It is one either way.
    size, heads = config.count("hidden_size", 4096), config.count("num_attention_heads", 32)
    key_size = config.count("head_dim", size // heads)
    return {
        "vocab_size": config.count("vocab_size", 32000),
        "hidden_size": size,
        "num_layers": config.count("num_hidden_layers", 32),
        "num_heads": heads,
        "mlp_size": config.count("intermediate_size", 11008),
        "num_key_heads": config.count("num_key_value_heads", heads),
        "key_size": key_size,
        "rotary": _rotary(config, key_size),
        "activation": config.choice("hidden_act", "silu", _ACTIVATIONS),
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


def bert(config: Settings) -> Arguments:
    """The arguments of `BERT`."""
    config.require(is_decoder=False, is_causal=False, position_embedding_type="absolute")
    config.get("tie_word_embeddings")  # That concerns a head.
    return {
        "vocab_size": config.count("vocab_size", 30522),
        "hidden_size": config.count("hidden_size", 768),
        "num_layers": config.count("num_hidden_layers", 12),
        "num_heads": config.count("num_attention_heads", 12),
        "mlp_size": config.count("intermediate_size", 3072),
        "max_positions": config.count("max_position_embeddings", 512),
        "num_token_types": config.count("type_vocab_size", 2),
        "activation": config.choice("hidden_act", "gelu", _ACTIVATIONS),
        "eps": config.positive("layer_norm_eps", 1e-12),
        "dropout_rate": config.rate("hidden_dropout_prob", 0.1),
        "attention_dropout_rate": config.rate("attention_probs_dropout_prob", 0.1),
    }


def resnet(config: Settings) -> Arguments:
    """The arguments of `ResNet`, but for the number of classes, which its weights tell."""
    config.require(hidden_act="relu")
    config.get("tie_word_embeddings")  # Old releases wrote it for every type of model.
    config.get("is_decoder")
    return {
        "depths": config.counts("depths", [3, 4, 6, 3]),
        "channels": config.counts("hidden_sizes", [256, 512, 1024, 2048]),
        "stem_channels": config.count("embedding_size", 64),
        "bottleneck": config.choice(
            "layer_type", "bottleneck", {"basic": False, "bottleneck": True}
        ),
        "stride_in_first_stage": config.flag("downsample_in_first_stage", False),
        "stride_first": config.flag("downsample_in_bottleneck", False),
    }
