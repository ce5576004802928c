"""The description of a type of model, which drives loading, saving and the names in PEFT."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from ..._core.hints import Argument
from ..._core.roles import Role
from ...base import AbstractModule
from ...checkpoints import layouts
from ...checkpoints.sources import Shape
from ..architectures.heads import TASKS_WITH_LABELS
from .repository import Json
from .settings import Settings

Arguments: TypeAlias = dict[str, Argument]
Layers: TypeAlias = Mapping[str, str | tuple[str, ...]]
Shapes: TypeAlias = Mapping[str, Shape]

# A model whose `tie_embeddings` is true uses the first of these weights in place of the second.
TABLE, OUTPUT_TABLE = "tokens/embeddings", "head/w"


@dataclasses.dataclass(frozen=True)
class Head:
    """How transformers stores a model for one task.

    Attributes:
        architecture: The name of transformers' class, such as `"BertForMaskedLM"`.
        prefix: What that class puts before the names of the body, such as `"bert."`.
        layers: The head's layers, in the form of `ModelType.layers`. Their names get no prefix,
            unless they start with `{prefix}`. The last one gives the outputs.
        unused: The layers or tensors of the body that transformers' class has and the module does
            not use, such as a pooler.
    """

    architecture: str
    prefix: str = ""
    layers: Layers = dataclasses.field(default_factory=dict)
    unused: Sequence[str] = ()


def _one_token(config: Settings) -> Sequence[np.ndarray]:
    return [np.zeros([1, 1], np.int32)]


@dataclasses.dataclass(frozen=True)
class ModelType:
    """Describes one `model_type` of transformers. Pass it to `register_model_type`.

    `from_pretrained`, `save_pretrained`, `from_peft` and `save_peft` then work for that type.
    examples/port_dinov2.py has a whole one.

    Attributes:
        name: The `model_type` in `config.json`.
        module: The module's class. Its layers must get their variables during a call, as the
            built-in layers do, and be constructed in `_build` or inside `snt.scope_of(self)`. If
            the constructor has the argument `dtype`, `custom_getter` or `remat`, then
            `from_pretrained` can pass its own on.
        arguments: Makes the constructor's other arguments from the `Settings` of `config.json`,
            the task, and the names of the task's labels.
        layers: For the path of each layer in the body, its name in the files. `{}` stands for a
            number, as in `{"block_{}/up": "layers.{}.mlp.fc1"}`. The key may also be the path of a
            single variable, with the whole name of its tensor. A tuple gives other names that a
            file may use instead of the first. If transformers renames a layer as it loads it, put
            that name last, since adapters have it. For a table that several of its layers share,
            give all their names.
        heads: The `Head` of each task. The key None is for a call without `task`.
        inputs: Makes the arguments of a small first call from the settings; by default one token.
        default_task: The task for a call without `task`, if the file has its head.
        ignored: A regular expression for tensors of the body that transformers does not read
            either. Any other tensor of the body that has no variable is an error.
        stores_inputs_first: Whether the body's dense kernels are `[inputs, outputs]`, as GPT-2's
            are, and not in PyTorch's order.
        config: The inverse of `arguments`, so that `save_pretrained` can write a module that was
            constructed and not loaded. It makes the content of `config.json` from the
            constructor's arguments and the shapes of the weights by path. A module that those
            settings would not give again is refused.
    """

    name: str
    module: type[AbstractModule]
    arguments: Callable[[Settings, str | None, tuple[str, ...]], Arguments]
    layers: Layers
    heads: Mapping[str | None, Head]
    inputs: Callable[[Settings], Sequence[np.ndarray]] = _one_token
    default_task: str | None = None
    ignored: str = ""
    stores_inputs_first: bool = False
    config: Callable[[Arguments, Shapes], dict[str, Json]] | None = None

    def __post_init__(self) -> None:
        owner = f"The ModelType {self.name!r}"
        if not (isinstance(self.module, type) and issubclass(self.module, AbstractModule)):
            raise TypeError(
                f"{owner}: module must be a subclass of snt.AbstractModule, but is {self.module!r}."
            )
        heads = self.heads if isinstance(self.heads, Mapping) else {}
        if None not in heads or not all(isinstance(each, Head) for each in heads.values()):
            raise ValueError(
                f"{owner}: heads must be a dict of snt.nets.Head by task, with the key None for a "
                f"call without a task, but is {self.heads!r}."
            )
        if self.default_task not in heads:
            raise ValueError(
                f"{owner}: default_task must be one of the keys of heads, {list(heads)}, but is "
                f"{self.default_task!r}."
            )
        for task, head in heads.items():
            if not head.layers and task in (*TASKS_WITH_LABELS, self.default_task or ""):
                raise ValueError(f"{owner}: the Head of {task!r} needs the names of its layers.")
            if isinstance(head.unused, str):
                raise TypeError(f"{owner}: unused must be a list, such as [{head.unused!r}].")
        for table in self.layers, *(head.layers for head in heads.values()):
            for path, names in table.items():
                for name in (names,) if isinstance(names, str) else names:
                    if name.count("{}") > path.count("{}"):
                        raise ValueError(
                            f"{owner}: {name!r} has a {{}} for which {path!r} has no number."
                        )


def within(ours: str, theirs: str, layers: Mapping[str, str]) -> dict[str, str]:
    """The entries of `ModelType.layers` for the layers inside a block."""
    return {f"{ours}/{path}": f"{theirs}.{name}" for path, name in layers.items()}


@dataclasses.dataclass(frozen=True)
class Names:
    """What one file calls the layers and variables of a model.

    Attributes:
        prefix: The one that the file has before the names of the body.
        task: That of `head`, if these are the names of a module that is to be saved.
    """

    model_type: ModelType
    head: Head
    prefix: str
    task: str | None = None

    def of(self, path: str) -> list[str]:
        """The names that the description gives for `path`, with the usual one first."""
        for table, start in (self.head.layers, ""), (self.model_type.layers, self.prefix):
            for pattern, names in table.items():
                if found := re.fullmatch(re.escape(pattern).replace(r"\{\}", r"(\d+)"), path):
                    names = (names,) if isinstance(names, str) else names
                    return [start + x.format(*found.groups(), prefix=self.prefix) for x in names]
        return []

    def keys(self, path: str) -> list[str]:
        """The keys that the variable at `path` may have, with the usual one first."""
        layer, _, leaf = path.rpartition("/")
        leaves = layouts.torch_spellings(leaf)[::-1]
        return self.of(path) or [f"{name}.{each}" for each in leaves for name in self.of(layer)]

    def is_of_head(self, path: str) -> bool:
        """Whether the variable at `path` belongs to the head."""
        return path in self.head.layers or path.rpartition("/")[0] in self.head.layers

    def turn(self, path: str, shape: Shape, role: Role, given: Shape) -> layouts.Turn:
        """How a tensor of the shape `given` in the file becomes the variable's value."""
        if self.model_type.stores_inputs_first and not self.is_of_head(path):
            return layouts.unturned(shape)
        turn = layouts.from_torch(path, shape, role, 0, given)
        if isinstance(turn, str):
            raise ValueError(
                f"It is not known how PyTorch orders the axes of {path!r}. Give add_variable a "
                "role: 'kernel' for a matrix that PyTorch transposes, or else 'embedding'."
            )
        return turn
