"""Writing an adapter in PEFT's files."""

from collections.abc import Callable, Collection
from typing import NoReturn

import numpy as np
import tensorflow as tf

from ... import errors
from ..._core.private_tf import tf_functions
from ...base import AbstractModule
from ...checkpoints import files, staging, storage, together
from ...checkpoints.keys import session_for
from ...checkpoints.outgoing import Outgoing, Tensors
from ...util import variables_by_path
from . import peft_format, saved_tensors
from .model_type import Names
from .new_layers import is_new
from .peft_format import BATCH_COUNT, CONFIG, PREFIX, STEM, WRAPPED, Weight
from .registry import names_for, origin_of
from .repository import Json, Location, as_json

_TENSORS = f"{STEM}.safetensors"
# For a task, the modules that PEFT reads whole from the file, whatever the config says.
_ALWAYS_WHOLE = {
    **dict.fromkeys(["SEQ_CLS", "TOKEN_CLS"], ("classifier", "score", "pre_classifier")),
    "QUESTION_ANS": ("qa_outputs",),
}


@tf_functions.hidden_from_autograph
def save_peft(
    model: AbstractModule,
    folder: Location,
    base_model: str | None = None,
    *,
    factors_only: bool = False,
) -> None:
    """Writes the model's LoRA or DoRA adapter as a folder that PEFT and `from_peft` read.

    It works eagerly or in the default session. Beside the factors it writes all else that may
    differ from the base model's files, most of it as PEFT's `modules_to_save`:

    - the head of a text model for a task with labels. PEFT keeps it whole, so LoRA on it is merged;
    - the layers that `from_pretrained` made new or `from_peft` replaced, even if they are frozen;
    - all other trainable weights, such as norms, biases or tables;
    - batch norms, since their statistics move while an adapter trains.

    PEFT opens the folder with `PeftModel.from_pretrained(base, folder)`, where `base` is
    transformers' model for the same task and number of labels, such as an
    `AutoModelForSequenceClassification`. The files have no place for the labels' names.

    If the save fails, an earlier adapter in the folder stays as it was. If the process is killed
    while it replaces an adapter that has another config, the folder may lack `adapter_config.json`.
    It then does not load, so factors are never read with another adapter's config.

    On a mesh it works as `save_weights` does: all processes call it, and the first one writes.

    Args:
        model: A model of a type that `from_pretrained` knows, with `lora` on some of its weights.
        folder: It gets `adapter_config.json` and `adapter_model.safetensors`, in float32.
        base_model: The name of the model that was adapted, for readers that load it themselves.
        factors_only: Whether to leave out the other weights, with whatever they have learned. A
            head that `from_pretrained` made new is written all the same.

    Raises:
        ValueError: Weights are trainable that PEFT has no name for, and the files would lose them.
            `save_weights` keeps everything.
        NotSupportedError: PEFT would compute other numbers, as `from_peft` describes.
    """
    names, weights = names_for(model, "save_peft"), list(peft_format.weights_of(model).values())
    session = session_for(model)

    def value_of(variable: tf.Variable) -> np.ndarray:
        return np.asarray(session.run(variable) if session else variable, np.float32)

    if not any(map(_has_lora, weights)):
        raise ValueError(
            f"{model.scope_name} has no adapter to save. Save the module that you get from "
            "snt.adapt(model, snt.custom_getters.lora(rank))."
        )
    for weight in weights:
        _check_getters(model, weight)
    changed = _changed(model, names, weights, factors_only)
    task = peft_format.task_type(names.head)
    if factors_only and not changed and task in _ALWAYS_WHOLE:
        task = None
    modules = _modules_to_save(names, weights, changed, _ALWAYS_WHOLE.get(task or "", ()))
    inside = {x.path for x in weights if any(_lies_in(key, modules) for key in x.their_keys(names))}
    adapted = _by_layer(model, names, [x for x in weights if _has_lora(x) and x.path not in inside])

    tensors: dict[str, Outgoing] = {}
    for layer, weight in adapted.items():
        for key, array in _factors(weight, value_of).items():
            tensors[f"{layer}.{key}"] = saved_tensors.constant(array)
    loose = [weight for weight in changed if weight.path not in inside]
    tensors |= _whole(model, names, [x for x in weights if x.path in inside] + loose, adapted)
    config = _config(model, names, task, adapted) | _config_of_others(
        names, modules, loose, adapted
    )
    config["base_model_name_or_path"] = base_model

    def write(own: Tensors) -> None:
        staging.replace_files(
            folder,
            lambda new: files.write(storage.join(new, _TENSORS), own, {"format": "pt"}, None),
            {CONFIG: as_json(config)},
            config=CONFIG,
        )

    tensors = {PREFIX + key: value for key, value in tensors.items()}
    together.write_once(saved_tensors.mesh_of(model), tensors, write)


def _has_lora(weight: Weight) -> bool:
    return any(getter.kind == "lora" for getter in weight.getters)


def _lies_in(key: str, modules: Collection[str]) -> bool:
    parts = key.split(".")
    return any(".".join(parts[:length]) in modules for length in range(1, len(parts)))


def _check_getters(model: AbstractModule, weight: Weight) -> None:
    """The file can tell only of LoRA. Beneath plain LoRA, a quantised base stands for the float."""
    kinds = [x.kind + " with dora" * bool(x.settings.get("dora")) for x in weight.getters]
    if kinds not in ([], ["lora"], ["lora with dora"], ["quantize"], ["quantize", "lora"]):
        raise errors.NotSupportedError(
            f"{model.scope_name} has the getters {kinds} on {weight.path!r}, which PEFT's files "
            "cannot hold. Use save_weights."
        )


def _changed(
    model: AbstractModule, names: Names, weights: list[Weight], factors_only: bool
) -> list[Weight]:
    """The weights to write whole, because the base model's files may not have their values."""
    origin = origin_of(model)
    new = set(origin.new_paths if origin else ())
    if factors_only:
        return [x for x in weights if is_new(x.path, new) and names.is_of_head(x.path)]
    trainable = set(map(id, model.trainable_variables))
    changed = [
        each
        for each in weights
        if is_new(each.path, new)
        or each.path.endswith("/moving_mean")
        or (each.stored and id(each.stored.parts[0]) in trainable)
    ]
    changed = [each for each in changed if each.their_keys(names)]
    factors = (x for each in weights for getter in each.getters for x in getter.companions)
    for stored in filter(None, [*factors, *(each.stored for each in changed)]):
        trainable.difference_update(map(id, stored.parts))
    if lost := [path for path, x in variables_by_path(model).items() if id(x) in trainable]:
        _refuse_to_lose(model, lost)
    return changed


def _refuse_to_lose(model: AbstractModule, paths: list[str]) -> NoReturn:
    raise ValueError(
        f"save_peft would lose what {len(paths)} other weights of {model.scope_name} have learned, "
        f"such as {paths[0]!r}: they are trainable, and PEFT has no name for them. Keep everything "
        "with snt.save_weights(model, path), or pass factors_only=True to leave them out. To train "
        "the adapter alone, add the route `...: non_trainable` beforehand."
    )


def _modules_to_save(
    names: Names, weights: list[Weight], changed: list[Weight], always: Collection[str]
) -> set[str]:
    """The outermost modules to write whole.

    A bias is written without its layer. So is a variable that has no layer of its own, such as a
    class token, since PEFT would ask for all else in the module that holds it.
    """
    layers = (x for x in changed if x.role.kind != "bias" and not names.of(x.path))
    modules = {key.rpartition(".")[0] for weight in layers for key in weight.their_keys(names)}
    for parts in (key.split(".") for weight in weights for key in weight.their_keys(names)):
        modules.update(".".join(parts[: i + 1]) for i, x in enumerate(parts) if x in always)
    return {each for each in modules if not _lies_in(each, modules)}


def _by_layer(model: AbstractModule, names: Names, adapted: list[Weight]) -> dict[str, Weight]:
    """The weights whose factors are written, by the names of their layers."""
    if not adapted:
        raise ValueError(
            f"{model.scope_name} has LoRA only on its head, which PEFT keeps whole, and PEFT opens "
            "no adapter without factors. Use snt.nets.save_pretrained, or adapt other layers too."
        )
    for weight in adapted:
        if not (weight.is_adaptable and names.of(weight.scope)):
            raise ValueError(
                f"PEFT has no layer to adapt for {weight.path!r}. Route lora past it, or use "
                "save_weights."
            )
        is_dora = bool(weight.getters[-1].settings.get("dora"))
        peft_format.check_means_the_same(model, names, weight, is_dora)
    return {names.of(weight.scope)[-1]: weight for weight in adapted}


def _factors(
    weight: Weight, value_of: Callable[[tf.Variable], np.ndarray]
) -> dict[str, np.ndarray]:
    a, b, *growth = (value_of(each.value) for each in weight.getters[-1].companions)
    values = peft_format.to_theirs(a, b, weight)
    if growth and weight.stored:
        values.append(peft_format.column_lengths(value_of(weight.stored.value)) + growth[0])
    shapes = weight.their_shapes(len(b), bool(growth)).items()
    return {
        key: np.ascontiguousarray(value.reshape(shape), np.float32)
        for (key, shape), value in zip(shapes, values, strict=True)
    }


def _whole(
    model: AbstractModule, names: Names, weights: list[Weight], adapted: Collection[str]
) -> dict[str, Outgoing]:
    """The tensors for these weights. Plain variables are read without adding an op to a graph."""
    origin, tensors = origin_of(model), {}
    shapes = {key: tuple(shape) for key, shape in origin.shapes.items()} if origin else {}
    values = {
        each.path: saved_tensors.SavedWeight(each.stored.value, each.role)
        for each in weights
        if each.stored and isinstance(each.stored.value, tf.Variable) and not each.getters
    }
    if len(values) < len(weights):
        values = saved_tensors.weights_of(model)
    for weight in weights:
        one = {weight.path: values[weight.path]}
        value = next(iter(saved_tensors.by_key(model, one, names, tf.float32, shapes).values()))
        for key in weight.their_keys(names):
            layer, _, leaf = key.rpartition(".")
            tensors[f"{layer}.{WRAPPED}.{leaf}" if layer in adapted else key] = value
            if leaf == "running_mean":
                tensors[f"{layer}.{BATCH_COUNT}"] = saved_tensors.constant(np.zeros([], np.int64))
    return tensors


def _config(
    model: AbstractModule, names: Names, task: str | None, adapted: dict[str, Weight]
) -> dict[str, Json]:
    layers = {layer: weight.getters[-1].settings for layer, weight in adapted.items()}
    first = next(iter(layers.values()))

    def exceptions(setting: str) -> dict[str, Json]:
        values = {layer: each.get(setting) for layer, each in layers.items()}
        return {layer: value for layer, value in values.items() if value != first.get(setting)}

    if exceptions("dora"):
        raise errors.NotSupportedError(
            f"{model.scope_name} has DoRA on some layers and LoRA on others, which PEFT's files "
            "cannot hold. Use save_weights."
        )
    # Without a task, this tells `AutoPeftModel` which class to load.
    base = {"base_model_class": names.head.architecture, "parent_library": "transformers"}
    return {
        "peft_type": "LORA",
        "task_type": task,
        **({} if task else {"auto_mapping": base}),
        "target_modules": list(layers),
        "r": first["rank"],
        "lora_alpha": first["alpha"],
        "rank_pattern": exceptions("rank"),
        "alpha_pattern": exceptions("alpha"),
        "use_dora": bool(first.get("dora")),
        "fan_in_fan_out": names.model_type.stores_inputs_first,
    }


def _config_of_others(
    names: Names, modules: Collection[str], loose: list[Weight], adapted: Collection[str]
) -> dict[str, Json]:
    """The settings with which PEFT goes on training the weights that are no factors."""
    config: dict[str, Json] = {"modules_to_save": sorted(modules)} if modules else {}
    if keys := [key for x in loose for key in x.their_keys(names) if key.endswith(".bias")]:
        are_adapted = all(key.rpartition(".")[0] in adapted for key in keys)
        config["bias"] = "lora_only" if are_adapted else "all"
    return config
