"""The `config.json` of a model that is saved."""

import re
from collections.abc import Mapping

import tensorflow as tf

from ...base import AbstractModule
from ..architectures import heads
from .model_type import OUTPUT_TABLE, Names
from .repository import Json
from .saved_tensors import SavedWeight
from .settings import Settings

Config = dict[str, Json]

# Settings that point at the code or the files of another repository.
POINTERS = re.compile(r"_.*|auto_map|custom_pipelines|name_or_path|transformers_weights")
_LABELS = re.compile(r"id2label|label2id|num_labels")
_OF_ONE_HEAD = re.compile(r"problem_type|finetuning_task|sbert_.*|sentence_transformers")
_REWRITTEN = re.compile(r"architectures|(torch_)?dtype|tie_word_embeddings|eos_token_id")


def for_model(
    model: AbstractModule,
    weights: Mapping[str, SavedWeight],
    names: Names,
    settings: Config,
    dtype: tf.DType,
) -> Config:
    """`settings`, with the head, the tying and the type that the model has now."""
    config = without(settings, POINTERS, _LABELS)
    labels, classes = labels_of(model, weights, names), [names.head.architecture]
    named = {str(i): name for i, name in enumerate(labels)}
    if labels:
        config |= {"id2label": named, "label2id": {name: i for i, name in enumerate(labels)}}
    config |= {"architectures": classes, "dtype": dtype.name}
    if not is_same_head(settings, config):
        config = without(config, _OF_ONE_HEAD)
    padding = getattr(model, "padding_token", None)
    if (
        names.task == "classification"
        and config.get("pad_token_id") is None
        and padding is not None
    ):
        config["pad_token_id"] = int(padding)  # A decoder's classifier needs it for batches.
    if "torch_dtype" in config:  # Its name before release 4.56.
        config["torch_dtype"] = dtype.name
    return _untied(config, names) if OUTPUT_TABLE in weights else config


def without(config: Config, *patterns: re.Pattern[str]) -> Config:
    """The settings whose names match none of the patterns."""
    return {key: x for key, x in config.items() if not any(p.fullmatch(key) for p in patterns)}


def is_same_body(loaded: Config, other: Config) -> bool:
    """Whether `other` has all the settings of `loaded`, but for those that a save may change."""
    lasting = without(loaded, POINTERS, _LABELS, _OF_ONE_HEAD, _REWRITTEN)
    return all(other.get(key) == value for key, value in lasting.items())


def is_same_head(loaded: Config, saved: Config) -> bool:
    """Whether the class and the number of labels are the same. The labels' names may differ."""
    classes, labels = saved["architectures"], saved.get("id2label")
    had = len(loaded["id2label"]) if isinstance(loaded.get("id2label"), dict) else 2
    return (loaded.get("architectures") or classes) == classes and (
        not labels or len(labels) == had
    )


def labels_of(
    model: AbstractModule, weights: Mapping[str, SavedWeight], names: Names
) -> tuple[str, ...]:
    """The names to write, for a head whose number of outputs the config has to give."""
    if names.task not in heads.TASKS_WITH_LABELS or names.task == "question-answering":
        return ()
    layer = [*names.head.layers][-1]
    last = next(each for path, each in weights.items() if layer in (path, path.rpartition("/")[0]))
    count = last.shape[-1]
    labels = heads.label_names(names.task, getattr(model, "labels", ()) or count, model.scope_name)
    if len(labels) != count:
        raise ValueError(
            f"{model.scope_name} has {count} outputs, but its labels are {list(labels)}. Set "
            "model.labels to a name for each output."
        )
    return labels


def _untied(config: Config, names: Names) -> Config:
    """For T5 the setting also scales the outputs. transformers then sees that the tables differ."""
    untied = config | {"tie_word_embeddings": False}
    before, after = (
        names.model_type.arguments(Settings(each, "config.json"), None, ())
        for each in (config, untied)
    )
    is_only_change = after == before | {"tie_embeddings": False}
    return untied if before.get("tie_embeddings") and is_only_change else config
