"""Finding the type and settings of a model that was constructed, and not loaded.

`ModelType.config` proposes settings from the constructor's arguments. They count only if loading
them would construct a module with the same layers and attributes.
"""

import ast
import inspect
import json
import math
import numbers
import re
import reprlib
from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from ... import errors
from ..._core import naming
from ..._core.hints import Argument
from ...base import AbstractModule
from ...checkpoints.sources import Shape
from ...layers.dropout import Dropout
from ..architectures.activations import silu
from . import saved_config
from .model_type import Arguments, Names
from .registry import MODEL_TYPES, names_for
from .saved_config import Config
from .saved_tensors import SavedWeight
from .settings import Settings

# Arguments that the weights have absorbed, that are saved apart, or that only act in training.
_NOT_SETTINGS = ("dtype", "custom_getter", "name", "stop_tokens", "remat", "cross_replica")
_NOT_COMPARED = re.compile(r".*__.*|.*dropout_rate|drops_.*|labels|_(original_)?name")
_DELIMITERS = re.compile(r"""'(\\.|[^'\\])*'|"(\\.|[^"\\])*"|[][(){},]""")  # Or a whole string.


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
        found = defaults | model.get_config()
    except NotImplementedError:
        found = _arguments_in_repr(model, defaults)
    return {
        x: silu if found[x] is tf.nn.silu else found[x] for x in found if x not in _NOT_SETTINGS
    }


def _arguments_in_repr(model: AbstractModule, defaults: Arguments) -> Arguments:
    """A copy or a pickle has its arguments only as text, with each function by its bare name."""
    functions: dict[str, set[Callable[..., object]]] = {}
    for module in (model, *model.submodules):
        plain = tf.nest.flatten([each for each in vars(module).values() if _is_plain(each)])
        for value in filter(inspect.isroutine, plain):
            functions.setdefault(value.__name__, set()).add(value)

    def value_of(node: ast.expr) -> Argument:
        if isinstance(node, ast.Name):
            (function,) = functions.get(node.id, set())
            return function
        if isinstance(node, ast.List | ast.Tuple):
            return [value_of(each) for each in node.elts]
        if isinstance(node, ast.Dict):
            return {
                value_of(k): value_of(x) for k, x in zip(node.keys, node.values, strict=True) if k
            }
        return ast.literal_eval(node)

    # A function that is called as the default is does not show in the text.
    texts = {name: each.__name__ for name, each in defaults.items() if inspect.isroutine(each)}
    found = dict(defaults)
    for name, text in (texts | _texts_by_name(repr(model))).items():
        try:
            found[name] = (
                None if name in _NOT_SETTINGS else value_of(ast.parse(text, mode="eval").body)
            )
        except (SyntaxError, ValueError):
            raise errors.NotSupportedError(
                f"{model.scope_name} is a copy, and knows its argument {name} only as the text "
                f"{text}. Construct the model again, give it the weights of snt.merged(model) with "
                "snt.copy_variables, and save that."
            ) from None
    return found


def _texts_by_name(call: str) -> dict[str, str]:
    """The arguments in `Class(name=text, ...)`, whose texts need not be Python."""
    pieces, depth, start = [], 0, call.index("(") + 1
    for token in _DELIMITERS.finditer(call, start):
        if depth == 0 and token[0] in (",", ")"):
            pieces.append(call[start : token.start()].strip().partition("="))
            start = token.end()
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
    return {name: text for name, _, text in pieces if text}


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
