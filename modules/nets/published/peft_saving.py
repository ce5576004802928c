"""Writing an adapter in PEFT's files."""

import json
from collections.abc import Callable, Collection

import numpy as np
import tensorflow as tf

from ... import errors
from ..._core.private_tf import tf_functions
from ...base import AbstractModule
from ...checkpoints import staging, storage, write_weights
from ...checkpoints.keys import session_for
from ...util import variables_by_path
from ..architectures import GPT2
from . import peft_format
from .peft_format import BATCH_COUNT, CONFIG, PREFIX, STEM, Weight
from .registry import names_for
from .repository import Json, Location

_TENSORS = f"{STEM}.safetensors"


@tf_functions.hidden_from_autograph
def save_peft(
    model: AbstractModule,
    folder: Location,
    base_model: str | None = None,
    *,
    factors_only: bool = False,
) -> None:
    """Writes the model's LoRA or DoRA adapter as a folder that PEFT and `from_peft` read.

    It works eagerly or in the default session. Batch norms are written too, as PEFT's
    `modules_to_save`, since their statistics move while an adapter trains.

    If the save fails, an earlier adapter in the folder stays as it was. If the process is killed
    while it replaces an adapter that has another config, the folder may lack `adapter_config.json`.
    It then does not load, so factors are never read with another adapter's config.

    PEFT opens the folder with `PeftModel.from_pretrained(base, folder)`:

    | class | `base` comes from |
    |---|---|
    | `GPT2`, `Llama` | `AutoModelForCausalLM` |
    | `BERT` | `AutoModel` |
    | `ResNet` | `AutoModelForImageClassification`, or `AutoModel` if it has no head |

    Args:
        model: A `GPT2`, `Llama`, `BERT` or `ResNet` with `lora` on some of its weights.
        folder: It gets `adapter_config.json` and `adapter_model.safetensors`, in float32.
        base_model: The name of the model that was adapted, for readers that load it themselves.
        factors_only: Whether to leave out the batch norms and any other trainable weights, with
            whatever they have learned.

    Raises:
        ValueError: Other weights are trainable, and the files would lose them. `save_weights` keeps
            everything.
        NotSupportedError: PEFT would compute other numbers, as `from_peft` describes.
    """
    names, weights = names_for(model, "save_peft"), peft_format.weights_of(model)
    session = session_for(model)

    def value_of(variable: tf.Variable) -> np.ndarray:
        return np.asarray(session.run(variable) if session else variable, np.float32)

    adapted = [each for each in weights if any(x.kind == "lora" for x in each.getters)]
    if not adapted:
        raise ValueError(
            f"{model.scope_name} has no adapter to save. Save the module that you get from "
            "snt.adapt(model, snt.custom_getters.lora(rank))."
        )
    for weight in weights:
        _check_getters(model, weight)
    tensors: dict[str, np.ndarray] = {}
    settings = {}
    for weight in adapted:
        if not names.of(weight.scope):
            raise ValueError(f"PEFT has no name for {weight.path!r}. Use save_weights.")
        layer = names.of(weight.scope)[0]
        settings[layer] = weight.getters[-1].settings
        factors = _tensors(model, weight, value_of)
        tensors |= {f"{PREFIX}{layer}.{key}": value for key, value in factors.items()}
    config = _config(model, settings)
    config["base_model_name_or_path"] = base_model
    norms = {} if factors_only else peft_format.batch_norms_of(model)
    for scope, variables in norms.items():
        layer = names.of(scope)[0]
        config.setdefault("modules_to_save", []).append(layer)
        values = {name: value_of(each) for name, each in variables.items()}
        values[BATCH_COUNT] = np.zeros([], np.int64)
        tensors |= {f"{PREFIX}{layer}.{name}": value for name, value in values.items()}
    if not factors_only:
        _refuse_other_trainable_weights(model, written_scopes=norms)

    staging.replace_files(
        folder,
        lambda new: write_weights(storage.join(new, _TENSORS), tensors, metadata={"format": "pt"}),
        {CONFIG: (json.dumps(config, indent=2) + "\n").encode()},
        config=CONFIG,
    )


def _check_getters(model: AbstractModule, weight: Weight) -> None:
    """The file can tell only of LoRA. Beneath plain LoRA, a quantised base stands for the float."""
    kinds = [x.kind + " with dora" * bool(x.settings.get("dora")) for x in weight.getters]
    if kinds not in ([], ["lora"], ["lora with dora"], ["quantize"], ["quantize", "lora"]):
        raise errors.NotSupportedError(
            f"{model.scope_name} has the getters {kinds} on {weight.path!r}, which PEFT's files "
            "cannot hold. Use save_weights."
        )


def _tensors(
    model: AbstractModule, weight: Weight, value_of: Callable[[tf.Variable], np.ndarray]
) -> dict[str, np.ndarray]:
    a, b, *growth = (value_of(each.value) for each in weight.getters[-1].companions)
    peft_format.check_means_the_same(model, weight, bool(growth))
    values = peft_format.to_theirs(a, b, weight)
    values += [
        peft_format.column_lengths(value_of(weight.variable).astype("f8")) + each for each in growth
    ]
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


def _refuse_other_trainable_weights(model: AbstractModule, written_scopes: Collection[str]) -> None:
    trainable = set(map(id, model.trainable_variables))
    paths = (path for path, each in variables_by_path(model).items() if id(each) in trainable)
    others = [x for x in paths if "_lora_" not in x and x.rpartition("/")[0] not in written_scopes]
    if others:
        raise ValueError(
            f"save_peft would lose what {len(others)} other weights of {model.scope_name} have "
            f"learned, such as {others[0]!r}: they are trainable, and no part of the adapter. Keep "
            "everything with snt.save_weights(model, path), or pass factors_only=True to leave "
            "them out. To train the adapter alone, add the route `...: non_trainable` beforehand."
        )
