"""The heads and settings that all types of `GPT2` and `Llama` have."""

from ..model_type import Arguments, Head
from ..repository import Json
from ..settings import Settings


def shared_arguments(
    config: Settings, task: str | None, labels: tuple[str, ...], vocab_size: int, is_tied: bool
) -> Arguments:
    """The arguments for the vocabulary and the head. `vocab_size` and `is_tied` are defaults."""
    config.require(is_causal=True)
    config.get("is_decoder")  # It is one either way.
    vocab_size, padding = config.count("vocab_size", vocab_size), config.get("pad_token_id")
    if padding is not None and type(padding) is not int:
        config.reject("pad_token_id", "the id of a token")
    # Some files name a padding token that was never added to the table, so no text has it.
    has_padding = padding is not None and -vocab_size <= padding < vocab_size
    rate = config.rate("classifier_dropout", config.rate("hidden_dropout", 0.1))
    return {
        "vocab_size": vocab_size,
        "padding_token": padding if has_padding else None,
        "tie_embeddings": config.flag("tie_word_embeddings", is_tied) and task is None,
        "task": task,
        "labels": labels,
        "head_options": {"dropout_rate": rate} if task == "token-classification" else {},
    }


def shared_config(given: Arguments) -> dict[str, Json]:
    """The inverse of `shared_arguments`. Without the nulls, transformers would assume some ids."""
    return {
        "vocab_size": given["vocab_size"],
        "pad_token_id": given["padding_token"],
        "bos_token_id": None,
        "eos_token_id": None,
        "tie_word_embeddings": given["tie_embeddings"],
        "classifier_dropout": (given["head_options"] or {}).get("dropout_rate", 0.0),
    }


def heads_of(
    name: str,
    prefix: str = "model.",
    language_model: str = "ForCausalLM",
    by_token: str = "score",
    answering_prefix: str = "transformer.",
) -> dict[str | None, Head]:
    """Those of the classes whose names start with `name`."""
    spans = {"head/output": "qa_outputs"}
    return {
        None: Head(name + language_model, prefix, {"head": "lm_head"}),
        "classification": Head(
            f"{name}ForSequenceClassification", prefix, {"head/output": "score"}
        ),
        "token-classification": Head(
            f"{name}ForTokenClassification", prefix, {"head/output": by_token}
        ),
        "question-answering": Head(f"{name}ForQuestionAnswering", answering_prefix, spans),
        "embedding": Head(f"{name}Model"),
    }
