"""The tensors of a published model, and what their names say about it."""

import collections
import itertools
import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ... import errors
from ...checkpoints.sources import Shape, WeightFile
from .model_type import OUTPUT_TABLE, TABLE, Head, ModelType, Names

# What PyTorch puts into the keys of a model that was compiled, or wrapped for several devices.
_WRAPPERS = re.compile(r"^(module\.)+|(?<![^.])_orig_mod\.")
# Tensors that transformers stores beside the weights, and can work out again or never reads.
_NOT_WEIGHTS = re.compile(r".*\.(inv_freq|position_ids|token_type_ids|num_batches_tracked)")


class StoredTensor(NamedTuple):
    """Where a tensor lies."""

    file: WeightFile
    key: str

    @property
    def shape(self) -> Shape:
        """Its shape, from the file's header."""
        return self.file.shapes[self.key]

    def read(self) -> np.ndarray:
        """Its value."""
        return self.file[self.key]


def tensors_in(file: WeightFile) -> dict[str, StoredTensor]:
    """A file's tensors, under the keys that a plain PyTorch model would have."""
    tensors = {_WRAPPERS.sub("", key): StoredTensor(file, key) for key in file}
    if len(tensors) < len(file):
        raise ValueError(
            f"{file.path} has a tensor twice: with _orig_mod. or module., and without."
        )
    return tensors


def prefix_in(keys: Collection[str], model_type: ModelType) -> str:
    """What a file's keys have before the names of the body, which may be nothing."""
    prefixes = [head.prefix for head in model_type.heads.values() if head.prefix]
    return next((x for x in prefixes for key in keys if key.startswith(x)), "")


class StoredModel:
    """The weights of one type of model.

    Attributes:
        source: The model's name or folder, for messages.
        prefix: What the keys have before the names of the body.
    """

    def __init__(self, model_type: ModelType, file: WeightFile, source: str) -> None:
        self.model_type, self.tensors, self.source = model_type, tensors_in(file), source
        self.prefix = prefix_in(self.tensors, model_type)

    def names(self, head: Head) -> Names:
        """What this file calls the layers of a model with that head."""
        return Names(self.model_type, head, self.prefix)

    def first_of(self, keys: Collection[str]) -> str | None:
        """The first of the keys that the file has."""
        return next((key for key in keys if key in self.tensors), None)

    def of_layer(self, head: Head, path: str) -> StoredTensor | None:
        """The main tensor of one entry of `head.layers`."""
        keys = [name + x for name in self.names(head).of(path) for x in ("", ".weight", ".gamma")]
        return self.tensors.get(self.first_of(keys) or "")

    def output_of(self, head: Head) -> StoredTensor | None:
        """The kernel of the head's last layer."""
        return self.of_layer(head, [*head.layers][-1]) if head.layers else None

    def tied_keys(self) -> list[str]:
        """All keys under which the file may keep a table that the logits share."""
        all_names = list(map(self.names, self.model_type.heads.values()))
        return [key for path in (TABLE, OUTPUT_TABLE) for x in all_names for key in x.keys(path)]

    def shares_table(self, head: Head) -> bool:
        """Whether `head` has logits that use the table of tokens, if the config ties the two.

        A kernel that was trained apart is used whatever the config says, as in transformers.
        """
        ours, other = (self.first_of(self.names(head).keys(x)) for x in (TABLE, OUTPUT_TABLE))
        if ours is None or other is None:
            return bool(self.names(head).keys(OUTPUT_TABLE))
        return np.array_equal(self.tensors[ours].read(), self.tensors[other].read())

    def _refuse_second_table(self, names: Names) -> None:
        """The model has one table of tokens, so its copies under other names must be equal."""
        copies = [self.tensors[key] for key in names.keys(TABLE) if key in self.tensors]
        for first, other in itertools.pairwise(copies):
            if not np.array_equal(first.read(), other.read(), equal_nan=True):
                raise errors.NotSupportedError(
                    f"{self.source} has other values in {other.key!r} than in {first.key!r}, but "
                    "the model has one table of tokens for both."
                )

    def bytes_for(self, head: Head, new_layers: Collection[str], is_tied: bool) -> int:
        """The size of the tensors that the description names, without other heads or copies."""
        patterns = [
            name.format(*"#" * path.count("{}"), prefix=self.prefix)
            for layers, start in ((self.model_type.layers, "{prefix}"), (head.layers, ""))
            for path, names in layers.items()
            for name in (start + x for x in ([names] if isinstance(names, str) else names))
            if path not in new_layers
        ]
        layers = "|".join(re.escape(each).replace(r"\#", r"\d+") for each in patterns)
        keys = {key for key in self.tensors if re.fullmatch(rf"({layers})(\.\w+)?", key)}
        if is_tied and (table := self.first_of(self.tied_keys())):
            keys = keys - {*self.tied_keys()} | {table}
        tensors = [self.tensors[key] for key in keys if not _NOT_WEIGHTS.fullmatch(key)]
        return sum(each.file.size_of(each.key) for each in tensors)

    def most_layers(self) -> int:
        """The length of the longest list of layers, such as `h.0`, `h.1` and so on."""
        numbers = collections.defaultdict(set)
        for key in self.tensors:
            # Two levels, for stages and the blocks in each.
            for found in itertools.islice(re.finditer(r"(?<![^.])\d+\.", key), 2):
                numbers[key[: found.start()]].add(found[0])
        return max(map(len, numbers.values()), default=0)

    def refuse_unused(self, used: Collection[str], head: Head) -> None:
        """Other heads may be left in the file, but no part of the body or of a layer in use."""
        names = self.names(head)
        of_head = tuple(f"{name}." for path in head.layers for name in names.of(path))
        # The table may lie under the name of another head's logits, which are not in use for that.
        of_others = {*self.tied_keys()} - {*names.keys(TABLE), *names.keys(OUTPUT_TABLE)}
        used = {*used} - of_others
        self._refuse_second_table(names)
        # The table's other names may lie in a part that the task does not use, such as a decoder.
        others = set(used).difference(self.tied_keys())
        in_body = (x.removeprefix(self.prefix) for x in others if not x.startswith(of_head))
        starts = {f"{self.prefix}{key.partition('.')[0]}." for key in in_body}
        starts.update(key.rpartition(".")[0] + "." for key in used if key.endswith(".weight"))
        spare = {self.prefix + x for each in self.model_type.heads.values() for x in each.unused}
        in_use, allowed = tuple(starts), {*used, *self.tied_keys(), *spare}
        for key in self.tensors:
            if (
                key.startswith(in_use)
                and allowed.isdisjoint([key, key.rpartition(".")[0]])
                and not _NOT_WEIGHTS.fullmatch(key)
                and not re.fullmatch(self.model_type.ignored, key.removeprefix(self.prefix))
            ):
                raise errors.NotSupportedError(
                    f"{self.source} has the tensor {key!r}, which has no place in the model that "
                    "its config.json describes."
                )
