"""The type `gpt2`."""

import math

from ...architectures import GPT2
from ..model_type import Arguments, ModelType, Shapes, within
from ..repository import Json
from ..settings import Settings, activation_name
from .decoders import heads_of, shared_arguments, shared_config

_BLOCK = {
    "attention_norm": "ln_1",
    "attention/query_key_value": "attn.c_attn",
    "attention/output": "attn.c_proj",
    "mlp_norm": "ln_2",
    "mlp_up": "mlp.c_fc",
    "mlp_down": "mlp.c_proj",
}
_LAYERS = {
    "tokens": "wte",
    "positions": "wpe",
    **within("block_{}", "h.{}", _BLOCK),
    "norm": "ln_f",
}


def _arguments(config: Settings, task: str | None, labels: tuple[str, ...]) -> Arguments:
    config.require(n_special=0)
    size = config.count("hidden_size", config.count("n_embd", 768))
    layers = config.num_layers("num_hidden_layers", config.num_layers("n_layer", 12))
    heads = config.count("num_attention_heads", config.count("n_head", 12))
    scale = math.sqrt(heads / size) if config.flag("scale_attn_weights", True) else 1.0
    return shared_arguments(config, task, labels, vocab_size=50257, is_tied=True) | {
        "hidden_size": size,
        "num_layers": layers,
        "num_heads": heads,
        "mlp_size": config.count("n_inner", None),
        "max_positions": config.count("max_position_embeddings", config.count("n_positions", 1024)),
        "activation": config.activation("activation_function", "gelu_new"),
        "eps": config.positive("layer_norm_epsilon", 1e-5),
        "dropout_rate": config.rate("resid_pdrop", 0.1),
        "attention_dropout_rate": config.rate("attn_pdrop", 0.1),
        "embedding_dropout_rate": config.rate("embd_pdrop", 0.1),
        "attention_scale": scale,
        "scale_by_depth": config.flag("scale_attn_by_inverse_layer_idx", False),
    }


def _config(given: Arguments, shapes: Shapes) -> dict[str, Json]:
    return shared_config(given) | {
        "n_embd": given["hidden_size"],
        "n_layer": given["num_layers"],
        "n_head": given["num_heads"],
        "n_inner": given["mlp_size"],
        "n_positions": given["max_positions"],
        "activation_function": activation_name(given["activation"]),
        "layer_norm_epsilon": given["eps"],
        "resid_pdrop": given["dropout_rate"],
        "attn_pdrop": given["attention_dropout_rate"],
        "embd_pdrop": given["embedding_dropout_rate"],
        "scale_attn_weights": given["attention_scale"] != 1,
        "scale_attn_by_inverse_layer_idx": given["scale_by_depth"],
    }


TYPES = [
    ModelType(
        "gpt2",
        GPT2,
        _arguments,
        _LAYERS,
        heads_of("GPT2", "transformer.", "LMHeadModel", by_token="classifier"),
        ignored=r".*\.attn\.(masked_)?bias",  # The causal mask, in old files.
        stores_inputs_first=True,
        config=_config,
    )
]
