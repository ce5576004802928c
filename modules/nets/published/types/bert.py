"""The types `bert`, `roberta`, `xlm-roberta` and `distilbert`."""

import tensorflow as tf

from ...architectures import BERT
from ...architectures.activations import gelu
from ..model_type import Arguments, Head, Layers, ModelType, Shapes, within
from ..repository import Json
from ..settings import Settings, activation_name

_BLOCK = {
    "attention/query": "attention.self.query",
    "attention/key": "attention.self.key",
    "attention/value": "attention.self.value",
    "attention/output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "mlp_up": "intermediate.dense",
    "mlp_down": "output.dense",
    "mlp_norm": "output.LayerNorm",
}
_EMBEDDINGS = {
    "tokens": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "token_types": "embeddings.token_type_embeddings",
    "norm": "embeddings.LayerNorm",
}
_LAYERS = _EMBEDDINGS | within("block_{}", "encoder.layer.{}", _BLOCK)

_DISTILBERT_BLOCK = {
    "attention/query": "attention.q_lin",
    "attention/key": "attention.k_lin",
    "attention/value": "attention.v_lin",
    "attention/output": "attention.out_lin",
    "attention_norm": "sa_layer_norm",
    "mlp_up": "ffn.lin1",
    "mlp_down": "ffn.lin2",
    "mlp_norm": "output_layer_norm",
}
_DISTILBERT_LAYERS = _EMBEDDINGS | within("block_{}", "transformer.layer.{}", _DISTILBERT_BLOCK)


def _shared_arguments(
    config: Settings, task: str | None, labels: tuple[str, ...], vocab_size: int, padding: int
) -> Arguments:
    config.require(is_causal=False, position_embedding_type="absolute")
    vocab_size = config.count("vocab_size", vocab_size)
    return {
        "vocab_size": vocab_size,
        "max_positions": config.count("max_position_embeddings", 512),
        "padding_token": config.padding_token(padding, vocab_size),
        "tie_embeddings": config.flag("tie_word_embeddings", True),
        "task": task,
        "labels": labels,
    }


def _bert(
    config: Settings,
    task: str | None,
    labels: tuple[str, ...],
    vocab_size: int = 30522,
    padding: int = 0,
) -> Arguments:
    rate = config.rate("hidden_dropout_prob", 0.1)
    dropping = {"dropout_rate": config.rate("classifier_dropout", rate)}
    return _shared_arguments(config, task, labels, vocab_size, padding) | {
        "hidden_size": config.count("hidden_size", 768),
        "num_layers": config.num_layers("num_hidden_layers", 12),
        "num_heads": config.count("num_attention_heads", 12),
        "mlp_size": config.count("intermediate_size", 3072),
        "num_token_types": config.count("type_vocab_size", 2),
        "activation": config.activation("hidden_act", "gelu"),
        "eps": config.positive("layer_norm_eps", 1e-12),
        "dropout_rate": rate,
        "attention_dropout_rate": config.rate("attention_probs_dropout_prob", 0.1),
        "head_options": dropping if task in ("classification", "token-classification") else {},
    }


def _roberta(
    config: Settings, task: str | None, labels: tuple[str, ...], vocab_size: int = 50265
) -> Arguments:
    arguments = _bert(config, task, labels, vocab_size, padding=1)
    padding = arguments["padding_token"]
    if padding is None or padding + 1 >= arguments["max_positions"]:
        config.reject("pad_token_id", "an id below max_position_embeddings, where positions start")
    arguments["max_positions"] -= padding + 1
    arguments["head_options"] |= {
        "classification": {"drops_inputs": True},
        "masked-lm": {"activation": gelu},  # Whatever hidden_act says.
    }.get(task or "", {})
    return arguments | {"positions_skip_padding": True}


def _xlm_roberta(config: Settings, task: str | None, labels: tuple[str, ...]) -> Arguments:
    return _roberta(config, task, labels, vocab_size=30522)


def _distilbert(config: Settings, task: str | None, labels: tuple[str, ...]) -> Arguments:
    config.get("sinusoidal_pos_embds")  # It only says how the stored table was first filled.
    head_options: dict[str | None, Arguments] = {
        "classification": {
            "activation": tf.nn.relu,
            "dropout_rate": config.rate("seq_classif_dropout", 0.2),
        },
        "question-answering": {"dropout_rate": config.rate("qa_dropout", 0.1)},
    }
    return _shared_arguments(config, task, labels, vocab_size=30522, padding=0) | {
        "hidden_size": config.count("hidden_size", config.count("dim", 768)),
        "num_layers": config.num_layers("num_hidden_layers", config.num_layers("n_layers", 6)),
        "num_heads": config.count("num_attention_heads", config.count("n_heads", 12)),
        "mlp_size": config.count("hidden_dim", 3072),
        "num_token_types": 0,
        "activation": config.activation("activation", "gelu"),
        "dropout_rate": config.rate("dropout", 0.1),
        "attention_dropout_rate": config.rate("attention_dropout", 0.1),
        "drops_attention_output": False,
        "head_options": head_options.get(task),
    }


def _shared_config(given: Arguments, shapes: Shapes) -> dict[str, Json]:
    return {
        "vocab_size": given["vocab_size"],
        "max_position_embeddings": shapes["positions/embeddings"][0],  # RoBERTa has spare rows.
        "pad_token_id": given["padding_token"],
        "tie_word_embeddings": given["tie_embeddings"],
    }


def _bert_config(given: Arguments, shapes: Shapes) -> dict[str, Json]:
    return _shared_config(given, shapes) | {
        "hidden_size": given["hidden_size"],
        "num_hidden_layers": given["num_layers"],
        "num_attention_heads": given["num_heads"],
        "intermediate_size": shapes["block_0/mlp_up/w"][1],
        "type_vocab_size": given["num_token_types"],
        "hidden_act": activation_name(given["activation"]),
        "layer_norm_eps": given["eps"],
        "hidden_dropout_prob": given["dropout_rate"],
        "attention_probs_dropout_prob": given["attention_dropout_rate"],
        "classifier_dropout": (given["head_options"] or {}).get("dropout_rate"),
    }


def _distilbert_config(given: Arguments, shapes: Shapes) -> dict[str, Json]:
    return _shared_config(given, shapes) | {
        "dim": given["hidden_size"],
        "n_layers": given["num_layers"],
        "n_heads": given["num_heads"],
        "hidden_dim": shapes["block_0/mlp_up/w"][1],
        "activation": activation_name(given["activation"]),
        "dropout": given["dropout_rate"],
        "attention_dropout": given["attention_dropout_rate"],
    }


def _heads(
    name: str, prefix: str, classifier: tuple[str, str], masked_lm: Layers, has_pooler: bool = True
) -> dict[str | None, Head]:
    """Those of the classes whose names start with `name`."""
    bare = Head(f"{name}Model", unused=["pooler.dense"] if has_pooler else [])
    by_row = dict(zip(["head/hidden", "head/output"], classifier, strict=True))
    by_token, spans = {"head/output": "classifier"}, {"head/output": "qa_outputs"}
    return {
        None: bare,
        "classification": Head(f"{name}ForSequenceClassification", prefix, by_row),
        "token-classification": Head(f"{name}ForTokenClassification", prefix, by_token),
        "question-answering": Head(f"{name}ForQuestionAnswering", prefix, spans),
        "masked-lm": Head(f"{name}ForMaskedLM", prefix, masked_lm),
        "embedding": bare,
    }


_BERT_HEADS = _heads(
    "Bert",
    "bert.",
    ("{prefix}pooler.dense", "classifier"),
    {
        "head/hidden": "cls.predictions.transform.dense",
        "head/norm": "cls.predictions.transform.LayerNorm",
        "head/b": ("cls.predictions.decoder.bias", "cls.predictions.bias"),
        "head": "cls.predictions.decoder",
    },
)
_DISTILBERT_HEADS = _heads(
    "DistilBert",
    "distilbert.",
    ("pre_classifier", "classifier"),
    {"head/hidden": "vocab_transform", "head/norm": "vocab_layer_norm", "head": "vocab_projector"},
    has_pooler=False,
)


def _roberta_heads(name: str) -> dict[str | None, Head]:
    masked_lm: Layers = {
        "head/hidden": "lm_head.dense",
        "head/norm": "lm_head.layer_norm",
        "head/b": ("lm_head.decoder.bias", "lm_head.bias"),
        "head": "lm_head.decoder",
    }
    return _heads(name, "roberta.", ("classifier.dense", "classifier.out_proj"), masked_lm)


TYPES = [
    ModelType("bert", BERT, _bert, _LAYERS, _BERT_HEADS, config=_bert_config),
    ModelType(
        "distilbert",
        BERT,
        _distilbert,
        _DISTILBERT_LAYERS,
        _DISTILBERT_HEADS,
        config=_distilbert_config,
    ),
    ModelType("roberta", BERT, _roberta, _LAYERS, _roberta_heads("Roberta"), config=_bert_config),
    ModelType("xlm-roberta", BERT, _xlm_roberta, _LAYERS, _roberta_heads("XLMRoberta")),
]
