"""The types `llama`, `mistral`, `qwen2` and `qwen3`."""

from typing import NamedTuple

import numpy as np

from ...architectures import Llama
from ..model_type import Arguments, ModelType, Shapes, within
from ..repository import Json
from ..settings import Settings, activation_name
from .decoders import heads_of, shared_arguments, shared_config
from .rotary import rotary_arguments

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
_HEAD_NORMS = within(
    "block_{}/attention", "layers.{}.self_attn", {"query_norm": "q_norm", "key_norm": "k_norm"}
)
_LARGEST_HEAD = 4096  # Its frequencies are computed before the weights can be checked.
_FULL, _SLIDING = "full_attention", "sliding_attention"


class _Defaults(NamedTuple):
    """What transformers takes for settings that a type's `config.json` lacks."""

    vocab_size: int
    mlp_size: int
    length: int
    key_heads: int | None = None
    key_size: int | None = None


_LLAMA = _Defaults(32000, 11008, 2048)
_MISTRAL = _Defaults(32000, 14336, 131072, key_heads=8)
_QWEN2 = _Defaults(151936, 22016, 32768, key_heads=32)
_QWEN3 = _QWEN2._replace(key_size=128)


def _body(
    config: Settings, task: str | None, labels: tuple[str, ...], defaults: _Defaults
) -> Arguments:
    config.require(rope_interleaved=False, use_mrope=False)
    # A type that has no such setting ignores it. A bias in the weights is never passed over.
    config.get("attention_bias"), config.get("mlp_bias")
    size, heads = config.count("hidden_size", 4096), config.count("num_attention_heads", 32)
    key_size = config.count("head_dim", defaults.key_size or size // heads, _LARGEST_HEAD)
    if not 1 <= key_size <= _LARGEST_HEAD:
        config.reject("hidden_size", f"1 to {_LARGEST_HEAD:,} for each of the {heads} heads")
    arguments = shared_arguments(config, task, labels, defaults.vocab_size, is_tied=False)
    has_bias = config.flag("token_classification_bias", True)
    if task == "token-classification":
        arguments["head_options"]["use_bias"] = has_bias
    return arguments | {
        "hidden_size": size,
        "num_layers": config.num_layers("num_hidden_layers", 32),
        "num_heads": heads,
        "mlp_size": config.count("intermediate_size", defaults.mlp_size),
        "num_key_heads": _unless_null(config, "num_key_value_heads", defaults.key_heads) or heads,
        "key_size": key_size,
        **rotary_arguments(config, key_size, defaults.length),
        "activation": config.activation("hidden_act", "silu"),
        "eps": config.positive("rms_norm_eps", 1e-6),
        "attention_dropout_rate": config.rate("attention_dropout", 0.0),
    }


def _llama(config: Settings, task: str | None, labels: tuple[str, ...]) -> Arguments:
    biases = {name: config.flag(name, False) for name in ("attention_bias", "mlp_bias")}
    return _body(config, task, labels, _LLAMA) | biases


def _mistral(config: Settings, task: str | None, labels: tuple[str, ...]) -> Arguments:
    arguments = _body(config, task, labels, _MISTRAL)
    window = _unless_null(config, "sliding_window", 4096)
    return arguments | {"window": _windows(config, arguments["num_layers"], window, first=0)}


def _qwen(
    config: Settings, task: str | None, labels: tuple[str, ...], defaults: _Defaults
) -> Arguments:
    arguments, window = _body(config, task, labels, defaults), None
    config.get("sliding_window")  # Most files give one, and do not use it.
    if config.flag("use_sliding_window", False):
        window = _unless_null(config, "sliding_window", 4096)
    first = config.get("max_window_layers", 28)  # Despite its name, the layers without a window.
    if type(first) is not int:
        config.reject("max_window_layers", "a whole number")
    return arguments | {"window": _windows(config, arguments["num_layers"], window, first)}


def _qwen2(config: Settings, task: str | None, labels: tuple[str, ...]) -> Arguments:
    biases = {"attention_bias": True, "attention_output_bias": False}
    return _qwen(config, task, labels, _QWEN2) | biases


def _qwen3(config: Settings, task: str | None, labels: tuple[str, ...]) -> Arguments:
    own = {"attention_bias": config.flag("attention_bias", False), "head_norms": True}
    return _qwen(config, task, labels, _QWEN3) | own


def _unless_null(config: Settings, name: str, default: int | None) -> int | None:
    """A count that has its default if it is absent, but is None if it is null."""
    return config.count(name, None if name in config else default)


def _windows(config: Settings, layers: int, window: int | None, first: int) -> list[int | None]:
    """Each layer's window. Without `layer_types`, the layers from `first` on have one."""
    kinds = config.get("layer_types")
    if kinds is None:
        return [window if i >= first else None for i in range(layers)]
    if not isinstance(kinds, list) or len(kinds) != layers:
        config.reject("layer_types", f"a list with an entry for each of the {layers} layers")
    if any(each not in (_FULL, _SLIDING) for each in kinds):
        config.refuse("layer_types", f"{_FULL}, {_SLIDING}")
    if window is None and _SLIDING in kinds:
        config.reject("layer_types", f"all {_FULL}, since no sliding_window is in use")
    return [window if each == _SLIDING else None for each in kinds]


def _config(given: Arguments, shapes: Shapes) -> dict[str, Json]:
    if np.ndim(given["rotary"]):
        raise ValueError(f"It needs a base for rotary, but the model has {given['rotary']!r:.40}.")
    return shared_config(given) | {
        "hidden_size": given["hidden_size"],
        "num_hidden_layers": given["num_layers"],
        "num_attention_heads": given["num_heads"],
        "num_key_value_heads": given["num_key_heads"] or given["num_heads"],
        "head_dim": given["key_size"] or given["hidden_size"] // given["num_heads"],
        "intermediate_size": shapes["block_0/mlp_up/w"][1],
        "rope_theta": float(given["rotary"]),
        "hidden_act": activation_name(given["activation"]),
        "rms_norm_eps": given["eps"],
        "attention_bias": given["attention_bias"],
        "mlp_bias": given["mlp_bias"],
        "attention_dropout": given["attention_dropout_rate"],
    }


def _mistral_config(given: Arguments, shapes: Shapes) -> dict[str, Json]:
    return _config(given, shapes) | {"sliding_window": np.ravel(given["window"])[0]}


def _qwen_config(given: Arguments, shapes: Shapes) -> dict[str, Json]:
    windows = np.broadcast_to(given["window"], given["num_layers"]).tolist()
    return _config(given, shapes) | {
        "use_sliding_window": any(windows),
        "sliding_window": next(filter(None, windows), None),
        "layer_types": [_SLIDING if each else _FULL for each in windows],
    }


TYPES = [
    ModelType("llama", Llama, _llama, _LAYERS, heads_of("Llama"), config=_config),
    ModelType(
        "mistral",
        Llama,
        _mistral,
        _LAYERS,
        heads_of("Mistral", answering_prefix="model."),
        config=_mistral_config,
    ),
    ModelType("qwen2", Llama, _qwen2, _LAYERS, heads_of("Qwen2"), config=_qwen_config),
    ModelType(
        "qwen3", Llama, _qwen3, _LAYERS | _HEAD_NORMS, heads_of("Qwen3"), config=_qwen_config
    ),
]
