"""The type `t5`."""

from collections.abc import Sequence

import numpy as np

from ...architectures import T5
from ...architectures.t5 import ENCODER_TASKS
from ..model_type import Arguments, Head, Layers, ModelType, Shapes, within
from ..repository import Json
from ..settings import ACTIVATIONS, Settings, activation_name

_PROJECTIONS = {"query": "q", "key": "k", "value": "v", "output": "o"}
_MLP = {
    "mlp_norm": "layer_norm",
    "mlp_up": "DenseReluDense.wi",
    "mlp_gate": "DenseReluDense.wi_0",
    "mlp_up_gated": "DenseReluDense.wi_1",
    "mlp_down": "DenseReluDense.wo",
}
# For each `feed_forward_proj`: whether the MLP is gated, and the name of its activation.
_KINDS_OF_MLP = {
    **{name: (False, name) for name in ACTIVATIONS},
    **{f"gated-{name}": (True, name) for name in ACTIVATIONS},
    "gated-gelu": (True, "gelu_new"),
}
_MOST_DISTANCE = 1_000_000


def _stack(name: str, attentions: dict[str, str]) -> dict[str, str]:
    """The files number the parts of a block, and keep the bias in the first attention."""
    ours, theirs = f"{name}/block_{{}}", f"{name}.block.{{}}.layer"
    layers = {
        f"{name}/position_bias": (
            f"{name}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        ),
        f"{name}/norm": f"{name}.final_layer_norm",
    }
    for i, (path, attention) in enumerate(attentions.items()):
        layers[f"{ours}/{path}/norm"] = f"{theirs}.{i}.layer_norm"
        layers |= within(f"{ours}/{path}/attention", f"{theirs}.{i}.{attention}", _PROJECTIONS)
    return layers | within(ours, f"{theirs}.{len(attentions)}", _MLP)


_LAYERS: Layers = {
    "tokens": ("shared", "encoder.embed_tokens", "decoder.embed_tokens"),
    **_stack("encoder", {"self": "SelfAttention"}),
    **_stack("decoder", {"self": "SelfAttention", "cross": "EncDecAttention"}),
}
_CLASSIFIER = {
    "head/hidden": "classification_head.dense",
    "head/output": "classification_head.out_proj",
}
_HEADS = {
    None: Head("T5ForConditionalGeneration", "", {"head": "lm_head"}),
    "classification": Head("T5ForSequenceClassification", "transformer.", _CLASSIFIER),
    "token-classification": Head(
        "T5ForTokenClassification", "transformer.", {"head/output": "classifier"}
    ),
    "question-answering": Head("T5ForQuestionAnswering", "", {"head/output": "qa_outputs"}),
    "embedding": Head("T5EncoderModel"),
}
# The first checkpoints have a bias for cross-attention, which nothing reads.
_IGNORED = r"decoder\.block\.0\.layer\.1\.EncDecAttention\.relative_attention_bias\.weight"


def _arguments(config: Settings, task: str | None, labels: tuple[str, ...]) -> Arguments:
    config.require(is_causal=False)
    config.get("is_encoder_decoder")  # The task decides that.
    config.get("n_positions")  # The length of the texts that it was trained on.
    vocab_size = config.count("vocab_size", 32128)
    depth = config.num_layers("num_hidden_layers", config.num_layers("num_layers", 6))
    # A file of the encoder alone still has the decoder's settings.
    read_depth = config.count if task in ENCODER_TASKS else config.num_layers
    gated, activation = config.choice("feed_forward_proj", "relu", _KINDS_OF_MLP)
    end = config.token("eos_token_id", 1, vocab_size) if task == "classification" else None
    dropping = {"dropout_rate": config.rate("classifier_dropout", 0.0)}
    return _output_settings(config) | {
        "vocab_size": vocab_size,
        "hidden_size": config.count("hidden_size", config.count("d_model", 512)),
        "num_layers": depth,
        "num_decoder_layers": read_depth("num_decoder_layers", depth),
        "num_heads": config.count("num_attention_heads", config.count("num_heads", 8)),
        "mlp_size": config.count("d_ff", 2048),
        "key_size": config.count("head_dim", config.count("d_kv", 64)),
        "activation": config.activation("dense_act_fn", activation),
        "gated": config.flag("is_gated_act", gated),
        "num_buckets": config.count("relative_attention_num_buckets", 32),
        "max_distance": config.count("relative_attention_max_distance", 128, _MOST_DISTANCE),
        "eps": config.positive("layer_norm_epsilon", 1e-6),
        "dropout_rate": config.rate("dropout_rate", 0.1),
        "decoder_start_token": config.token("decoder_start_token_id", 0, vocab_size),
        "end_token": end,
        "task": task,
        "labels": labels,
        "head_options": dropping if task in ("classification", "token-classification") else {},
    }


def _output_settings(config: Settings) -> Arguments:
    """Up to its release 4, transformers had one setting for both tying and scaling.

    Later ones write the scaling apart, and tie unless the file has a kernel that differs.
    """
    is_first_kind = config.flag("tie_word_embeddings", True)
    return {
        "tie_embeddings": is_first_kind or "scale_decoder_outputs" in config,
        "scale_logits": config.flag("scale_decoder_outputs", is_first_kind),
    }


def _config(given: Arguments, shapes: Shapes) -> dict[str, Json]:
    name = activation_name(given["activation"])
    # The name `gated-gelu` stands for the approximation, so exact GELU goes by its other name.
    name = "gelu_python" if given["gated"] and name == "gelu" else name
    return {
        "vocab_size": given["vocab_size"],
        "d_model": given["hidden_size"],
        "num_layers": given["num_layers"],
        "num_decoder_layers": given["num_decoder_layers"] or given["num_layers"],
        "num_heads": given["num_heads"],
        "d_ff": shapes["encoder/block_0/mlp_down/w"][0],
        "d_kv": given["key_size"] or given["hidden_size"] // given["num_heads"],
        "feed_forward_proj": "gated-" * given["gated"] + name,
        "relative_attention_num_buckets": given["num_buckets"],
        "relative_attention_max_distance": given["max_distance"],
        "layer_norm_epsilon": given["eps"],
        "dropout_rate": given["dropout_rate"],
        "decoder_start_token_id": given["decoder_start_token"],
        "eos_token_id": given["end_token"],
        "classifier_dropout": (given["head_options"] or {}).get("dropout_rate", 0.0),
        "tie_word_embeddings": given["scale_logits"],  # See `_output_settings`.
        "scale_decoder_outputs": given["scale_logits"],
    }


def _inputs(config: Settings) -> Sequence[np.ndarray]:
    """The second is the decoder's ids, or with a task the mask."""
    ends = config.token_ids("eos_token_id") or [1]  # A classifier needs that token.
    end = ends[0] if 0 <= ends[0] < config.count("vocab_size", 32128) else 0
    return [np.array([[end]], np.int32), np.ones([1, 1], np.int32)]


TYPES = [
    ModelType("t5", T5, _arguments, _LAYERS, _HEADS, _inputs, ignored=_IGNORED, config=_config)
]
