"""The model types, and what transformers calls each of their layers."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ..architectures import BERT, GPT2, Llama, ResNet
from . import configs
from .settings import Settings

HEAD = "head"  # The scope of the layer that gives the logits.


class Family(NamedTuple):
    """One `model_type`.

    Attributes:
        architecture: Its class.
        arguments: Reads the class's arguments from `config.json`.
        body: The prefix that a model with a head puts before all other layers.
        layers: For each scope, with `{}` for its numbers, that layer's name in the files.
        stores_inputs_first: Whether the kernels of the body are `[inputs, outputs]`, as ours are.
    """

    architecture: type[BERT | GPT2 | Llama | ResNet]
    arguments: Callable[[Settings], configs.Arguments]
    body: str
    layers: dict[str, str]
    stores_inputs_first: bool = False

    def has(self, scope: str) -> bool:
        """Whether the files have a name for the scope."""
        return re.sub(r"\d+", "{}", scope) in self.layers

    def layer_name(self, scope: str, body: str) -> str:
        """The name of a scope such as `block_0/norm`, in a file that has the prefix `body`."""
        name = self.layers[re.sub(r"\d+", "{}", scope)].format(*re.findall(r"\d+", scope))
        return name if scope == HEAD else body + name


def _within(ours: str, theirs: str, layers: dict[str, str]) -> dict[str, str]:
    return {f"{ours}/{scope}": f"{theirs}.{name}" for scope, name in layers.items()}


_GPT2_BLOCK = {
    "attention_norm": "ln_1",
    "attention/query_key_value": "attn.c_attn",
    "attention/output": "attn.c_proj",
    "mlp_norm": "ln_2",
    "mlp_up": "mlp.c_fc",
    "mlp_down": "mlp.c_proj",
}
_GPT2 = {
    "tokens": "wte",
    "positions": "wpe",
    **_within("block_{}", "h.{}", _GPT2_BLOCK),
    "norm": "ln_f",
    HEAD: "lm_head",
}

_LLAMA_BLOCK = {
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
_LLAMA = {
    "tokens": "embed_tokens",
    **_within("block_{}", "layers.{}", _LLAMA_BLOCK),
    "norm": "norm",
    HEAD: "lm_head",
}

_BERT_BLOCK = {
    "attention/query": "attention.self.query",
    "attention/key": "attention.self.key",
    "attention/value": "attention.self.value",
    "attention/output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "mlp_up": "intermediate.dense",
    "mlp_down": "output.dense",
    "mlp_norm": "output.LayerNorm",
}
_BERT = {
    "tokens": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "token_types": "embeddings.token_type_embeddings",
    "norm": "embeddings.LayerNorm",
    **_within("block_{}", "encoder.layer.{}", _BERT_BLOCK),
}

_CONV_NORM = {"conv": "convolution", "norm": "normalization"}
_RESNET_BLOCK = {
    **_within("layer_{}", "layer.{}", _CONV_NORM),
    **_within("shortcut", "shortcut", _CONV_NORM),
}
_RESNET = {
    **_within("stem", "embedder.embedder", _CONV_NORM),
    **_within("stage_{}_block_{}", "encoder.stages.{}.layers.{}", _RESNET_BLOCK),
    HEAD: "classifier.1",
}

FAMILIES = {
    "bert": Family(BERT, configs.bert, "bert.", _BERT),
    "gpt2": Family(GPT2, configs.gpt2, "transformer.", _GPT2, stores_inputs_first=True),
    "llama": Family(Llama, configs.llama, "model.", _LLAMA),
    "resnet": Family(ResNet, configs.resnet, "resnet.", _RESNET),
}
