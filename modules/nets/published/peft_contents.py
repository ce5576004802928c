"""Which weight of a model each tensor of an adapter is for."""

import collections
import dataclasses
import re
import warnings
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ... import errors
from ...checkpoints.sources import WeightFile
from ..architectures.heads import TASKS_WITH_LABELS
from .model_type import OUTPUT_TABLE, Head, Names
from .peft_format import BATCH_COUNT, MAGNITUDE, PREFIX, WRAPPED, Weight, task_type
from .stored_model import StoredTensor, prefix_in, tensors_in

_LAYER_AND_TENSOR = re.compile(rf"(.*?)\.?((?<![^.])lora_.+|(?:{WRAPPED}\.)?[^.]*)")
# With bias="all", PEFT writes the bias of a saved layer three times.
_SPARE_BIAS = re.compile(r"(.*\.)?(original_module|modules_to_save)\.(.*\.)?bias")
_USUAL_HEADS = ("classifier", "score", "qa_outputs", "pooler", "cls")

Tensors = dict[str, StoredTensor]


class Contents(NamedTuple):
    """The tensors of an adapter that a model has a place for.

    Attributes:
        names: What the file calls the model's layers.
        factors: For the name of each adapted layer, its weight and its tensors.
        whole: For the path of a weight, the values that the file has for it, by their keys.
    """

    names: Names
    factors: dict[str, tuple[Weight, Tensors]]
    whole: dict[str, Tensors]


def contents_of(
    file: WeightFile, owner: str, names: Names, weights: Mapping[str, Weight], task: object
) -> Contents:
    """Sorts a file's tensors for the model called `owner`. `task` is the config's `task_type`."""
    layers = _by_layer(file)
    prefix = prefix_in(layers, names.model_type)
    names = dataclasses.replace(names, prefix=prefix)
    kernels = {x: w for w in weights.values() if w.is_adaptable for x in names.of(w.scope)}
    paths = {x: w.path for w in weights.values() for x in names.keys(w.path) + w.their_keys(names)}
    if not any(x.startswith("lora_") for tensors in layers.values() for x in tensors):
        raise ValueError(f"{file.path} adapts no layer of {owner}.")
    _leave_out_other_heads(layers, owner, names, task, in_use={*kernels, *map(_layer_of, paths)})

    found = Contents(names, {}, collections.defaultdict(dict))
    for layer, tensors in layers.items():
        for name, tensor in tensors.items():
            key = f"{layer}.{name.removeprefix(WRAPPED + '.')}".lstrip(".")
            if name.startswith("lora_") and layer in kernels:
                found.factors.setdefault(layer, (kernels[layer], {}))[1][name] = tensor
            elif key in paths:
                found.whole[paths[key]][key] = tensor
            elif name.startswith("lora_"):
                is_tied = layer in map(_layer_of, names.keys(OUTPUT_TABLE))
                raise errors.NotSupportedError(
                    f"{file.path} has {tensor.key!r}, but {owner} has no such kernel or table to "
                    f"adapt.{' Its logits use the table of tokens.' * is_tied}"
                )
            elif not re.fullmatch(names.model_type.ignored, key.removeprefix(prefix)):
                raise errors.NotSupportedError(
                    f"{file.path} has {tensor.key!r}, which is no part of LoRA, and no weight of "
                    f"{owner}. Is the adapter for another base model?"
                )
    return found


def _layer_of(key: str) -> str:
    return key.rpartition(".")[0]


def _by_layer(file: WeightFile) -> dict[str, Tensors]:
    """For each layer, its tensors by the rest of their keys."""
    found: dict[str, Tensors] = collections.defaultdict(dict)
    for key, tensor in tensors_in(file).items():
        parts = _LAYER_AND_TENSOR.fullmatch(key.removeprefix(PREFIX))
        layer, name = parts.groups() if parts else (key, "")
        if name != BATCH_COUNT and not _SPARE_BIAS.fullmatch(key):
            found[layer][MAGNITUDE if name == f"{MAGNITUDE}.weight" else name] = tensor
    return found


def _layers_of(head: Head, names: Names) -> list[str]:
    """What the file would call the layers of a head. The last one gives the outputs."""
    names = dataclasses.replace(names, head=head)
    return [name for path in head.layers for name in names.of(path)]


def _leave_out_other_heads(
    layers: dict[str, Tensors], owner: str, names: Names, declared: object, in_use: Collection[str]
) -> None:
    """Takes the layers of a head that the model lacks out of `layers`, and warns or raises.

    A model without a head is one that `from_pretrained` has left the heads out of, so it may take
    the rest of any adapter. So may a classifier, if the adapter was for predicting tokens.
    """
    heads = names.model_type.heads
    spare = {names.prefix + layer for head in heads.values() for layer in head.unused}
    for layer in spare.difference(in_use):
        layers.pop(layer, None)
    # The heads of two tasks may have the same names, so the config has the last word.
    labelled = [x for x in TASKS_WITH_LABELS if x in heads and task_type(heads[x])]
    named = [task for task in labelled if task_type(heads[task]) == declared]
    if named and names.head.layers and heads[named[0]] != names.head:
        in_use = set(in_use).difference(_layers_of(heads[named[0]], names))

    def has(head: Head) -> list[str]:
        return [x for x in _layers_of(head, names) if x in layers and x not in in_use]

    tasks = [task for task in (*named, *heads) if has(heads[task])]
    others = {layer for task in tasks for layer in has(heads[task])}
    others.update(x for x in layers if x not in in_use and _is_outside_body(x, names))
    if not others:
        return
    first = next(iter(layers[min(others)].values()))
    problem = f"{first.file.path} has {first.key!r}, which is part of a head that {owner} lacks."
    if tasks:
        output = layers.get(_layers_of(heads[tasks[0]], names)[-1], {})
        problem += f" To use that head, load the base model with {arguments_for(tasks[0], output)}."
    if names.head.layers and (not tasks or tasks[0] in TASKS_WITH_LABELS):
        raise ValueError(problem)
    warnings.warn(f"{problem} Only the rest of the adapter is loaded.", stacklevel=1)
    for layer in others:
        del layers[layer]


def _is_outside_body(layer: str, names: Names) -> bool:
    if names.prefix:
        return not layer.startswith(names.prefix)
    return layer.partition(".")[0] in _USUAL_HEADS


def count_of_labels(output: Tensors) -> int | None:
    """The number of outputs of the dense layer that has these tensors, if they show it."""
    return next((x.shape[0] for name, x in output.items() if x.shape and "_A" not in name), None)


def arguments_for(task: str | None, output: Tensors) -> str:
    """Those of `from_pretrained` for a head whose last layer has these tensors."""
    count = task in TASKS_WITH_LABELS and count_of_labels(output)
    return f"task={task!r}, num_labels={count}" if count else f"task={task!r}"
