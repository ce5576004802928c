"""The type `vit`."""

import numpy as np

from ...architectures import ViT
from ..model_type import Arguments, Head, Layers, ModelType, Shapes
from ..repository import Json
from ..settings import Settings, activation_name

_LONGEST_SIDE = 2**16

# A layer's name in the files, and the name of its module in transformers 5, which adapters have.
_BLOCK = {
    "attention_norm": ("layernorm_before", "layernorm_before"),
    "attention/query": ("attention.attention.query", "attention.q_proj"),
    "attention/key": ("attention.attention.key", "attention.k_proj"),
    "attention/value": ("attention.attention.value", "attention.v_proj"),
    "attention/output": ("attention.output.dense", "attention.o_proj"),
    "mlp_norm": ("layernorm_after", "layernorm_after"),
    "mlp_up": ("intermediate.dense", "mlp.fc1"),
    "mlp_down": ("output.dense", "mlp.fc2"),
}
_LAYERS: Layers = {
    "patches": "embeddings.patch_embeddings.projection",
    "class_token": "embeddings.cls_token",
    "positions": "embeddings.position_embeddings",
    "norm": "layernorm",
    **{
        "block_{}/" + path: ("encoder.layer.{}." + stored, "layers.{}." + module)
        for path, (stored, module) in _BLOCK.items()
    },
}


def _sides(config: Settings, name: str, default: int) -> list[int]:
    """A height and a width, or one number for both."""
    if not isinstance(config.get(name), list):
        return [config.count(name, default, _LONGEST_SIDE)] * 2
    sides = config.counts(name, [])
    if len(sides) != 2 or max(sides) > _LONGEST_SIDE:
        config.reject(name, f"a height and a width of up to {_LONGEST_SIDE:,} pixels")
    return sides


def _arguments(config: Settings, task: str | None, labels: tuple[str, ...]) -> Arguments:
    config.get("encoder_stride")  # Only the head that restores masked patches uses it.
    return {
        "image_size": _sides(config, "image_size", 224),
        "patch_size": _sides(config, "patch_size", 16),
        "num_channels": config.count("num_channels", 3, most=4096),
        "hidden_size": config.count("hidden_size", 768),
        "num_layers": config.num_layers("num_hidden_layers", 12),
        "num_heads": config.count("num_attention_heads", 12),
        "mlp_size": config.count("intermediate_size", 3072),
        "qkv_bias": config.flag("qkv_bias", True),
        "activation": config.activation("hidden_act", "gelu"),
        "eps": config.positive("layer_norm_eps", 1e-12),
        "dropout_rate": config.rate("hidden_dropout_prob", 0.0),
        "attention_dropout_rate": config.rate("attention_probs_dropout_prob", 0.0),
        "task": task,
        "labels": labels,
    }


def _config(given: Arguments, shapes: Shapes) -> dict[str, Json]:
    return {
        **{x: given[x] for x in ("image_size", "patch_size", "num_channels", "qkv_bias")},
        "hidden_size": given["hidden_size"],
        "num_hidden_layers": given["num_layers"],
        "num_attention_heads": given["num_heads"],
        "intermediate_size": shapes["block_0/mlp_up/w"][1],
        "hidden_act": activation_name(given["activation"]),
        "layer_norm_eps": given["eps"],
        "hidden_dropout_prob": given["dropout_rate"],
        "attention_probs_dropout_prob": given["attention_dropout_rate"],
    }


def _no_images(config: Settings) -> list[np.ndarray]:
    """An empty batch, which takes no memory whatever size the config claims."""
    arguments = _arguments(config, None, ())
    return [np.zeros([0, *arguments["image_size"], arguments["num_channels"]], np.float32)]


_BARE = Head("ViTModel", unused=["pooler.dense"])
_HEADS = {
    None: _BARE,
    "classification": Head("ViTForImageClassification", "vit.", {"head/output": "classifier"}),
    "embedding": _BARE,
}
TYPES = [
    ModelType(
        "vit",
        ViT,
        _arguments,
        _LAYERS,
        _HEADS,
        _no_images,
        default_task="classification",
        ignored=r"embeddings\.mask_token",
        config=_config,
    )
]
