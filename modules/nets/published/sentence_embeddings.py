"""The files in which sentence-transformers says how a model's tokens become one vector.

`modules.json` lists the steps, and each step has a folder for its settings and weights.
"""

import contextlib
import dataclasses
import re
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ... import errors
from ...base import AbstractModule
from ...checkpoints import open_weights, write_weights
from ...checkpoints.keys import session_for
from ..architectures.activations import gelu, silu, standard
from ..architectures.heads import SentenceEmbedding
from ..architectures.tokens import Activation
from .model_type import Arguments, Head
from .repository import Json, Repository, as_json
from .saved_tensors import array_of, mesh_of, weights_of
from .settings import Settings
from .stored_model import StoredModel, tensors_in

MODULES, SETTINGS = "modules.json", "config_sentence_transformers.json"
_STEPS = re.compile(r"Transformer Pooling( Dense){0,16}( Normalize)?")

# For each way to pool: its name, and its flag in older files, which concatenate in this order.
_POOLINGS = {
    "first": ("cls", "pooling_mode_cls_token"),
    "max": ("max", "pooling_mode_max_tokens"),
    "mean": ("mean", "pooling_mode_mean_tokens"),
    "sum_over_root": ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    "mean_by_position": ("weightedmean", "pooling_mode_weightedmean_tokens"),
    "last": ("lasttoken", "pooling_mode_lasttoken"),
}
_TANH = "torch.nn.modules.activation.Tanh"
_ACTIVATIONS: dict[str, Activation | None] = {
    "torch.nn.modules.linear.Identity": None,
    _TANH: tf.tanh,
    "torch.nn.modules.activation.ReLU": tf.nn.relu,
    "torch.nn.modules.activation.GELU": gelu,
    "torch.nn.modules.activation.SiLU": silu,
}


class Recipe(NamedTuple):
    """What the files say.

    Attributes:
        options: The arguments of `SentenceEmbedding`.
        folders: The folder of each projection.
    """

    options: Arguments
    folders: list[str]


def model_settings(repository: Repository, ignore: Collection[str] = ()) -> Settings:
    """The settings of sentence-transformers that belong to no one step."""
    values = repository.read_json(SETTINGS) if repository.find(SETTINGS) else {}
    return Settings(values, f"The {SETTINGS} of {repository.name}", ignore)


def read(repository: Repository, ignore: Collection[str]) -> Recipe | None:
    """The repository's recipe, or None if it has no files of sentence-transformers."""
    if MODULES in ignore or repository.find(MODULES) is None:
        return None
    steps = repository.read_json(MODULES, list)
    steps = [Settings(x if isinstance(x, dict) else {}, MODULES) for x in steps]
    kinds = [re.sub(r"^sentence_transformers\.(\w+\.)*", "", str(x.get("type"))) for x in steps]
    folders = [str(each.get("path", "")) for each in steps]
    if not _STEPS.fullmatch(" ".join(kinds)) or folders[0]:
        raise errors.NotSupportedError(
            f"The {MODULES} of {repository.name} has the steps {kinds[:20]}. Sestet implements a "
            "Transformer in the main folder, a Pooling, any Dense layers and a Normalize, in that "
            "order. Leave out task to get the hidden states, and pool those yourself."
        )

    overall = model_settings(repository, ignore)
    if size := overall.count("truncate_dim", None):
        raise errors.NotSupportedError(
            f"{overall.source} has truncate_dim = {size}, which Sestet does not apply. Pass "
            f"ignore=['truncate_dim'], and take model(ids, mask)[:, :{size}]."
        )

    def settings_in(folder: str) -> Settings:
        file = f"{folder}/config.json"
        return Settings(repository.read_json(file), f"The {file} of {repository.name}", ignore)

    dense = [folder for kind, folder in zip(kinds, folders, strict=True) if kind == "Dense"]
    options = {
        "pooling": _pooling(settings_in(folders[1])),
        "projections": tuple(_projection(settings_in(each)) for each in dense),
        "normalize": kinds[-1] == "Normalize",
    }
    return Recipe(options, dense)


def _pooling(config: Settings) -> tuple[str, ...]:
    flagged = [name for name, flag in _POOLINGS.values() if config.flag(flag, False)]
    modes = config.get("pooling_mode", flagged or "mean")
    modes = modes if isinstance(modes, list) else [modes]
    ours = {name: how for how, (name, _) in _POOLINGS.items()}
    if not modes or not all(isinstance(each, str) and each in ours for each in modes):
        config.refuse("pooling_mode", ", ".join(ours))
    config.require(include_prompt=True)
    config.refuse_unread(r"(word_)?embedding_dimension")
    return tuple(ours[each] for each in modes)


def _projection(config: Settings) -> tuple[int, bool, Activation | None]:
    name = "sentence_embedding"
    config.require(use_residual=False, module_input_name=name, module_output_name=name)
    if (size := config.count("out_features", None)) is None:
        config.reject("out_features", "a whole number")
    found = (
        size,
        config.flag("bias", True),
        config.choice("activation_function", _TANH, _ACTIVATIONS),
    )
    config.refuse_unread("in_features")
    return found


def add_projections(
    recipe: Recipe,
    repository: Repository,
    stored: StoredModel,
    head: Head,
    files: contextlib.ExitStack,
) -> Head:
    """Adds the projections' tensors to `stored`, and returns `head` with their names."""
    layers = {}
    for i, folder in enumerate(recipe.folders):
        file = files.enter_context(open_weights(repository.weights(f"{folder}/model")))
        stored.tensors |= {f"Dense {i}: {key}": x for key, x in tensors_in(file).items()}
        layers[f"head/projection_{i}"] = f"Dense {i}: linear"
    return dataclasses.replace(head, layers={**head.layers, **layers})


def is_projection(path: str) -> bool:
    """Whether the variable at `path` is stored in a step's folder, apart from the others."""
    return path.startswith("head/projection_")


def files_for(model: AbstractModule) -> dict[str, bytes]:
    """By path, the files that describe the model's pooling, if it is an embedding of text."""
    head = getattr(model, "_head", None)
    if not isinstance(head, SentenceEmbedding) or not hasattr(model, "embed"):
        return {}
    steps: list[tuple[str, dict[str, bytes]]] = [
        ("Pooling", {"config.json": as_json(_pooling_config(head, model._tokens.embed_dim))})
    ]
    session = session_for(model)
    mesh = mesh_of(model)
    weights = {path: array_of(each, session, mesh) for path, each in weights_of(head).items()}
    for i, (size, use_bias, activation) in enumerate(head.projections):
        tensors = {"linear.weight": np.asarray(weights[f"projection_{i}/w"], np.float32).T}
        if use_bias:
            tensors["linear.bias"] = np.asarray(weights[f"projection_{i}/b"], np.float32)
        config = {
            "in_features": tensors["linear.weight"].shape[1],
            "out_features": size,
            "bias": use_bias,
            "activation_function": _name_of(activation, head),
        }
        steps.append(
            ("Dense", {"config.json": as_json(config), "model.safetensors": _as_file(tensors)})
        )
    steps += [("Normalize", {})] * head.normalize

    files: dict[str, bytes] = {}
    listed = []
    for i, (kind, contents) in enumerate([("Transformer", {}), *steps]):
        folder, type_name = f"{i}_{kind}" if i else "", f"sentence_transformers.models.{kind}"
        listed.append({"idx": i, "name": str(i), "path": folder, "type": type_name})
        files |= {f"{folder}/{name}": content for name, content in contents.items()}
    return files | {MODULES: as_json(listed)}


def _pooling_config(head: SentenceEmbedding, size: int) -> dict[str, Json]:
    """With the flags that every release reads, unless they would give another order."""
    config: dict[str, Json] = {"word_embedding_dimension": size}
    if list(head.pooling) == [how for how in _POOLINGS if how in head.pooling]:
        return config | {flag: how in head.pooling for how, (_, flag) in _POOLINGS.items()}
    return config | {"pooling_mode": [_POOLINGS[how][0] for how in head.pooling]}


def _name_of(activation: Activation | None, head: SentenceEmbedding) -> str:
    for name, known in _ACTIVATIONS.items():
        if known is standard(activation):
            return name
    raise errors.NotSupportedError(
        f"{head.scope_name} has the activation {activation!r}, for which sentence-transformers has "
        "no name. Use save_weights."
    )


def _as_file(tensors: dict[str, np.ndarray]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = write_weights(Path(folder, "model.safetensors"), tensors, {"format": "pt"})
        return Path(path).read_bytes()
