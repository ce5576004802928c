"""The types of model that are known, and which of them a module has."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...base import AbstractModule
from ...util import variables_by_path
from .model_type import ModelType, Names
from .repository import Json
from .types import BUILT_IN

MODEL_TYPES = {each.name: each for each in BUILT_IN}


def register_model_type(model_type: ModelType) -> None:
    """Lets `from_pretrained`, `save_pretrained` and the PEFT functions handle another type.

    It replaces any earlier description of the same name, for the rest of the process.
    """
    if not isinstance(model_type, ModelType):
        raise TypeError(f"register_model_type takes a snt.nets.ModelType, but got {model_type!r}.")
    MODEL_TYPES[model_type.name] = model_type


class Origin(NamedTuple):
    """Where `from_pretrained` got a module from.

    Attributes:
        name: The name on the Hub, or the folder's absolute path.
        revision: The commit on the Hub.
        config: What `config.json` said.
        shapes: Those of the stored tensors, by their keys without the prefix of the body.
        new_paths: The layers or variables that are not from those files, such as a new head.
    """

    name: str
    revision: str | None
    task: str | None
    config: dict[str, Json]
    shapes: Mapping[str, Sequence[int]]
    new_paths: Sequence[str] = ()

    def attach_to(self, model: AbstractModule) -> None:
        """Keeps it as text, which copies and pickles carry along and checkpoints ignore."""
        model._origin = json.dumps(self._asdict())


def origin_of(model: AbstractModule) -> Origin | None:
    """That of a module from `from_pretrained`, or of an adapted, merged or other copy of one."""
    text = getattr(model, "_origin", None)
    return None if text is None else Origin(**json.loads(text))


def names_for(model: AbstractModule, caller: str, model_type: ModelType | None = None) -> Names:
    """The module's type and head, and the names that transformers' class for that head has.

    A module that was not loaded has `model_type`, or else the first type of its class.
    """
    if origin := origin_of(model):
        model_type, task = MODEL_TYPES.get(origin.config["model_type"]), origin.task
    else:
        of_class = (each for each in MODEL_TYPES.values() if isinstance(model, each.module))
        model_type, task = model_type or next(of_class, None), getattr(model, "task", None)
    if model_type is None:
        classes = sorted({each.module.__name__ for each in MODEL_TYPES.values()})
        raise TypeError(
            f"{caller} takes a {', '.join(classes)} or another registered type, whose layers have "
            f"names in transformers, but got a {type(model).__name__}. Describe it with "
            "snt.nets.register_model_type, or use save_weights and load_weights."
        )
    usual, asked = (
        Names(model_type, model_type.heads[each], model_type.heads[each].prefix, each)
        for each in (task or model_type.default_task, task)
    )
    return usual if any(map(usual.is_of_head, variables_by_path(model))) else asked
