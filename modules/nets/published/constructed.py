"""Finding the type and settings of a model that was constructed, and not loaded.

`ModelType.config` proposes settings from the constructor's arguments. They count only if loading
them would construct a module with the same layers and attributes.
"""

import inspect
import json
import math
import numbers
import re
import reprlib
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from ... import errors
from ..._core import naming
from ..._core.hints import Argument
from ...base import AbstractModule
from ...checkpoints.sources import Shape
from ...layers.dropout import Dropout
from ..architectures.activations import standard
from . import saved_config
from .model_type import Arguments, Names
from .registry import MODEL_TYPES, names_for
from .saved_config import Config
from .saved_tensors import SavedWeight
from .settings import Settings

# Arguments that the weights have absorbed, that are saved apart, or that only act in training.
_NOT_SETTINGS = ("dtype", "custom_getter", "name", "stop_tokens", "remat", "cross_replica")
_NOT_COMPARED = re.compile(r".*__.*|.*dropout_rate|drops_.*|labels|_(original_)?name")


def describe(model: AbstractModule, weights: Mapping[str, SavedWeight]) -> tuple[Names, Config]:
    """The first registered type that can express the model, and the settings for it."""
    cls = type(model)
    model_types = [each for each in MODEL_TYPES.values() if each.module is cls and each.config]
    if not model_types:
        raise errors.NotSupportedError(
            f"{model.scope_name} is not from from_pretrained, and no registered ModelType of "
            f"exactly the class {cls.__name__} has a `config` to write its settings. Register one, "
            "or use save_weights."
        )
    given, shapes = _arguments_of(model), {path: each.shape for path, each in weights.items()}
    reasons: dict[str, list[str]] = {}
    for model_type in model_types:
        try:
            names = names_for(model, "save_pretrained", model_type)
            return names, _checked_config(
                names, given, shapes, saved_config.labels_of(model, weights, names)
            )
        except (ValueError, errors.NotSupportedError) as error:
            reasons.setdefault(str(error), []).append(model_type.name)
    listed = "".join(f"\n  {', '.join(types)}: {reason}" for reason, types in reasons.items())
    raise errors.NotSupportedError(
        f"No type of transformers can describe {model.scope_name}. Use save_weights.{listed}"
    )


def _checked_config(
    names: Names, given: Arguments, shapes: Mapping[str, Shape], labels: tuple[str, ...]
) -> Config:
    model_type = names.model_type
    assert model_type.config is not None
    proposed = {"model_type": model_type.name, **model_type.config(given, shapes)}
    config: Config = json.loads(json.dumps(proposed, default=lambda x: np.asarray(x).tolist()))
    read = model_type.arguments(Settings(config, "Its config.json"), names.task, labels)
    if read.get("tie_embeddings"):  # The loader then goes by the weights.
        read["tie_embeddings"] = given["tie_embeddings"]
    if names.task == "embedding" and "head_options" in given:  # They are saved in `modules.json`.
        read["head_options"] = given["head_options"]
    with tf.Graph().as_default():  # So that the two modules take no names from the program.
        ours, theirs = (_attributes(model_type.module(**each)) for each in (given, read))
    for name in {**ours, **theirs}:
        own, loaded = ours.get(name), theirs.get(name)
        if not _is_same(own, loaded):
            raise ValueError(
                f"Loading would give {name} = {_shown(loaded)}, and not {_shown(own)}."
            )
    return config


def _arguments_of(model: AbstractModule) -> Arguments:
    """The constructor's arguments, with their defaults."""
    parameters = inspect.signature(type(model).__init__).parameters
    defaults = {x: each.default for x, each in parameters.items() if each.default is not each.empty}
    try:
        found = {**defaults, **(getattr(model, "_arguments", None) or model.get_config())}
    except NotImplementedError:
        raise errors.NotSupportedError(
            f"{model.scope_name} is a copy, and lacks the arguments of its constructor. Construct "
            "the model again and call it, give it the weights of snt.merged(model) with "
            "snt.copy_variables, and save that."
        ) from None
    return {x: standard(found[x]) for x in found if x not in _NOT_SETTINGS}


def _attributes(model: AbstractModule) -> dict[str, object]:
    """By path, the plain attributes of a module's layers, but for those of dropout and labels."""
    found: dict[str, object] = {}  # A bound method is there as its function, which all share.
    for module in (model, *model.submodules):
        if not isinstance(module, AbstractModule) or isinstance(module, Dropout):
            continue
        path = naming.relative(module.scope_name, model.scope_name) or "model"
        found[path] = type(module)
        for name, value in vars(module).items():
            if _is_plain(value) and not _NOT_COMPARED.fullmatch(name):
                found[f"{path}.{name.lstrip('_')}"] = getattr(value, "__func__", value)
    return found


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    is_function = callable(value) and not isinstance(value, tf.Module)
    return is_function or isinstance(value, numbers.Number | str | np.ndarray | None)


def _is_same(first: Argument, second: Argument) -> bool:
    if isinstance(first, list | tuple | np.ndarray) and isinstance(
        second, list | tuple | np.ndarray
    ):
        return len(first) == len(second) and all(map(_is_same, first, second))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second)
    return first is second or (np.isscalar(first) and np.isscalar(second) and bool(first == second))


def _shown(value: object) -> str:
    return getattr(value, "__name__", None) or reprlib.repr(value)
