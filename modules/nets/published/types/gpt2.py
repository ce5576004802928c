"""The type `gpt2`."""

import math

from ...architectures import GPT2
from ..model_type import Arguments, ModelType, within
from ..settings import Settings
from .decoders import heads_of, shared_arguments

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


TYPES = [
    ModelType(
        "gpt2",
        GPT2,
        _arguments,
        _LAYERS,
        heads_of("GPT2", "transformer.", "LMHeadModel", by_token="classifier"),
        ignored=r".*\.attn\.(masked_)?bias",  # The causal mask, in old files.
        stores_inputs_first=True,
    )
]
