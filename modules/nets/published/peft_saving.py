"""Writing an adapter in PEFT's files."""

import json
import os
import warnings

import numpy as np
import tensorflow as tf

from ... import errors
from ..._core.private_tf import tf_functions
from ...base import AbstractModule
from ...checkpoints import write_weights
from ...util import variables_by_path
from ..architectures import BERT, GPT2, ResNet
from . import peft_format
from .families import HEAD
from .loading import require_eager
from .peft_format import CONFIG, PREFIX, STEM, Weight
from .repository import Json, Location


@tf_functions.hidden_from_autograph
def save_peft(model: AbstractModule, folder: Location, base_model: str | None = None) -> None:
    """Writes the model's LoRA or DoRA adapter as a folder that PEFT and `load_peft` read.

    Args:
        model: A `GPT2`, `Llama`, `BERT` or `ResNet` with `lora` on some of its weights.
        folder: It gets `adapter_config.json` and `adapter_model.safetensors`, in float32.
        base_model: The name of the model that was adapted, for readers that load it themselves.
    """
    require_eager("save_peft")
    family, weights = peft_format.family_of(model, "save_peft"), peft_format.weights_of(model)
    adapted = [each for each in weights if any(x.kind == "lora" for x in each.getters)]
    if not adapted:
        raise ValueError(
            f"{model.scope_name} has no adapter to save. Attach one: "
            "snt.add_getter(model, snt.custom_getters.lora(rank))."
        )
    is_bare = isinstance(model, BERT) or (
        isinstance(model, ResNet) and all(each.scope != HEAD for each in weights)
    )
    for weight in weights:
        _check_getters(model, weight)
    tensors: dict[str, np.ndarray] = {}
    settings = {}
    for weight in adapted:
        if not family.has(weight.scope):
            raise ValueError(f"PEFT has no name for {weight.path!r}. Use save_weights.")
        layer = family.layer_name(weight.scope, "" if is_bare else family.body)
        settings[layer] = weight.getters[-1].settings
        tensors |= {f"{PREFIX}{layer}.{key}": x for key, x in _tensors(model, weight).items()}
    config = _config(model, settings) | {"base_model_name_or_path": base_model}
    _warn_of_other_trainable_weights(model)

    folder = os.path.expanduser(folder)
    path, text = os.path.join(folder, CONFIG), json.dumps(config, indent=2) + "\n"
    tf.io.gfile.makedirs(folder)
    # A save that is cut short must not leave new factors beside a config with another scale.
    if tf.io.gfile.exists(path) and tf.io.read_file(path) != text:
        tf.io.gfile.remove(path)
    write_weights(os.path.join(folder, f"{STEM}.safetensors"), tensors, metadata={"format": "pt"})
    tf.io.write_file(path + ".new", text)
    tf.io.gfile.rename(path + ".new", path, overwrite=True)


def _check_getters(model: AbstractModule, weight: Weight) -> None:
    """The file can tell only of LoRA. Beneath plain LoRA, a quantised base stands for the float."""
    kinds = [x.kind + " with dora" * bool(x.settings.get("dora")) for x in weight.getters]
    if kinds not in ([], ["lora"], ["lora with dora"], ["quantize"], ["quantize", "lora"]):
        raise errors.NotSupportedError(
            f"{model.scope_name} has the getters {kinds} on {weight.path!r}, which PEFT's files "
            "cannot hold. Use save_weights."
        )


def _tensors(model: AbstractModule, weight: Weight) -> dict[str, np.ndarray]:
    a, b, *growth = (np.asarray(each.value, np.float32) for each in weight.getters[-1].companions)
    peft_format.check_means_the_same(model, weight, bool(growth))
    values = peft_format.to_theirs(a, b, weight)
    values += [peft_format.column_lengths(weight.variable) + each for each in growth]
    shapes = weight.their_shapes(len(b), bool(growth)).items()
    return {
        key: np.ascontiguousarray(value.reshape(shape), np.float32)
        for (key, shape), value in zip(shapes, values, strict=True)
    }


def _config(model: AbstractModule, layers: dict[str, dict[str, Json]]) -> dict[str, Json]:
    first = next(iter(layers.values()))

    def exceptions(setting: str) -> dict[str, Json]:
        values = {layer: each.get(setting) for layer, each in layers.items()}
        return {layer: value for layer, value in values.items() if value != first.get(setting)}

    if exceptions("dora"):
        raise errors.NotSupportedError(
            f"{model.scope_name} has DoRA on some layers and LoRA on others, which PEFT's files "
            "cannot hold. Use save_weights."
        )
    return {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM" if hasattr(model, "initial_cache") else None,
        "target_modules": list(layers),
        "r": first["rank"],
        "lora_alpha": first["alpha"],
        "rank_pattern": exceptions("rank"),
        "alpha_pattern": exceptions("alpha"),
        "use_dora": bool(first.get("dora")),
        "fan_in_fan_out": isinstance(model, GPT2),
    }


def _warn_of_other_trainable_weights(model: AbstractModule) -> None:
    trainable = set(map(id, model.trainable_variables))
    paths = (path for path, each in variables_by_path(model).items() if id(each) in trainable)
    if others := [path for path in paths if "_lora_" not in path]:
        warnings.warn(
            f"save_peft writes only the adapter, but {len(others)} other weights of "
            f"{model.scope_name} are trainable, such as {others[0]!r}. Whatever they have learned "
            "is left out. Freeze them with the route `...: non_trainable`.",
            stacklevel=3,
        )
