"""Reading an adapter from PEFT's files."""

import collections
import itertools
import math
import re
from collections.abc import Collection, Iterable
from typing import cast

import numpy as np

from ... import errors
from ..._core.private_tf import tf_functions
from ...adapting import own_variables
from ...adapting.adapt import Model, adapt
from ...checkpoints import open_weights
from ...checkpoints.sources import WeightFile
from ...custom_getters import lora, non_trainable
from ...transforms.each_weight import effective_weights
from . import peft_format
from .families import HEAD
from .loading import require_eager
from .peft_format import BATCH_COUNT, CONFIG, MAGNITUDE, PREFIX, STEM, Weight
from .repository import Location, Repository
from .settings import Settings

_LAYER_AND_TENSOR = re.compile(r"(.*?)\.?(lora_.+|(?:base_layer\.)?[^.]*)")
_OTHER_HEAD = re.compile(r"(\w+\.)?(classifier|score|qa_outputs|pooler|cls)(\..+)?")

# Settings that choose the layers, which the tensors show, or that matter only in training.
_HARMLESS = (
    r"task_type|auto_mapping|peft_version|base_model_name_or_path|revision|inference_mode|bias"
    r"|(target|exclude)_modules|layers_(to_transform|pattern)|modules_to_save|fan_in_fan_out"
    r"|lora_dropout|megatron_core|qalora_group_size|runtime_config|eva_config|unsloth_.*"
)
# Other ways to start an adapter, such as PiSSA, change the base model's weights too.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")


@tf_functions.hidden_from_autograph
def from_peft(
    model: Model,
    source: Location,
    revision: str | None = None,
    *,
    dropout: float = 0.0,
    ignore: Collection[str] = (),
) -> Model:
    """`model`, adapted with the LoRA or DoRA adapter in PEFT's files. Other weights are frozen.

    The new module shares the model's variables, but for the batch norms that the files have.

    Args:
        model: The adapter's base model, as from `from_pretrained`. It stays as it is.
        source: A name on huggingface.co, or a folder with `adapter_config.json`.
        revision: For a name: a branch, tag or commit.
        dropout: That of `lora`, to go on training with. The file's own is not used, so that the
            outputs are those of PEFT in evaluation.
        ignore: Settings of the config that you know not to matter, to read as if absent.
    """
    require_eager("from_peft")
    family = peft_format.family_of(model, "from_peft")
    repository = Repository(source, revision)
    config = Settings(repository.read_json(CONFIG), f"The {CONFIG} of {repository.name}", ignore)
    config.choice("peft_type", None, {"LORA": None})
    if config.get("init_lora_weights", True) not in _PLAIN_STARTS:
        config.refuse("init_lora_weights", "those that leave the base model as it is")
    dora, stabilised = config.flag("use_dora", False), config.flag("use_rslora", False)
    usual_rank, usual_alpha = config.count("r", 8), config.number("lora_alpha", 8)
    ranks, alphas = config.section("rank_pattern"), config.section("alpha_pattern")
    # PEFT writes a false or empty value for each method that is not in use.
    config.refuse_unread(_HARMLESS, unless_empty=True)

    weights = {
        family.layer_name(weight.scope, body): weight
        for weight in peft_format.weights_of(model)
        for body in ("", family.body)
        if family.has(weight.scope)
    }
    norms = {
        family.layer_name(scope, body): (scope, variables)
        for scope, variables in peft_format.batch_norms_of(model).items()
        for body in ("", family.body)
    }
    routes, values, norm_values = {}, {}, {}
    with open_weights(repository.weights(STEM)) as file:
        bases = effective_weights(model) if dora or any("base_layer" in x for x in file) else {}
        for layer, keys in _by_layer(file).items():
            if layer in norms:
                keys.pop(BATCH_COUNT, None)
                scope, variables = norms[layer]
                shapes = {tensor: tuple(each.shape) for tensor, each in variables.items()}
                norm_values[scope] = _read(file, keys, shapes)
                continue
            if layer not in weights and _OTHER_HEAD.fullmatch(layer):
                continue
            if layer not in weights:
                why = " Its logits use the table of tokens." * (layer == family.layers.get(HEAD))
                raise errors.NotSupportedError(
                    f"{file.path} has {next(iter(keys.values()))!r}, but {model.scope_name} has "
                    f"no such kernel or table to adapt.{why}"
                )
            weight = weights[layer]
            peft_format.check_means_the_same(model, weight, dora)
            rank = ranks.count(_pattern_for(layer, ranks), usual_rank)
            alpha = alphas.number(_pattern_for(layer, alphas), usual_alpha)
            if copy := keys.pop("base_layer.weight", None):  # PEFT adds it for tables and heads.
                _check_is_the_base(file, copy, weight, np.asarray(bases[weight.path], np.float32))
            a, b, *magnitude = _read(file, keys, weight.their_shapes(rank, dora))
            values[weight.path] = peft_format.to_ours(a, b) + [
                each.ravel() - peft_format.column_lengths(bases[weight.path]) for each in magnitude
            ]
            alpha *= math.sqrt(rank) if stabilised else 1
            routes[re.escape(weight.path) + "$"] = lora(rank, alpha, dropout, dora)
    if not routes:
        raise ValueError(f"{repository.name} adapts no layer of {model.scope_name}.")

    adapted = adapt(model, {**routes, ...: non_trainable})  # type: ignore[dict-item]
    for weight in peft_format.weights_of(adapted):
        if weight.path in values:
            for own, value in zip(weight.getters[-1].companions, values[weight.path], strict=True):
                own.value.assign(value.astype(own.value.dtype.as_numpy_dtype))
    return _with_batch_norms(adapted, norm_values) if norm_values else adapted


def _with_batch_norms(model: Model, values: dict[str, list[np.ndarray]]) -> Model:
    """A copy in which the batch norms of these scopes have variables of their own."""
    norms = peft_format.batch_norms_of(model)
    originals = [variable for scope in values for variable in norms[scope].values()]
    copy = own_variables.copy_with_own(model, originals)
    for variable, value in zip(copy.of(originals), itertools.chain(*values.values()), strict=True):
        variable.assign(value.astype(variable.dtype.as_numpy_dtype))
    return copy.of(model)


def _by_layer(keys: Iterable[str]) -> dict[str, dict[str, str]]:
    """For each layer, the key of each of its tensors."""
    found: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for key in keys:
        parts = _LAYER_AND_TENSOR.fullmatch(key.removeprefix(PREFIX))
        layer, tensor = parts.groups() if parts else (key, "")
        found[layer][MAGNITUDE if tensor == f"{MAGNITUDE}.weight" else tensor] = key
    return found


def _pattern_for(layer: str, patterns: Settings) -> str:
    """The first key that matches the end of the layer's name, from a dot on, or else ""."""
    try:
        return next((x for x in patterns if re.fullmatch(rf"(.*\.)?({x})", layer)), "")
    except re.error as error:
        raise ValueError(f"{CONFIG} has the faulty pattern {error.pattern!r}: {error}.") from None


def _read(
    file: WeightFile, keys: dict[str, str], shapes: dict[str, tuple[int, ...]]
) -> list[np.ndarray]:
    """A layer's tensors, which must be just those of `shapes`."""
    if others := sorted(keys[tensor] for tensor in keys.keys() - shapes.keys()):
        raise errors.NotSupportedError(
            f"{file.path} has {others[0]!r}, which is no part of LoRA. An adapter that also "
            "replaces weights (bias, modules_to_save) is not implemented: merge it with PEFT."
        )
    found = {tensor: tuple(file.shapes[key]) for tensor, key in keys.items()}
    if found != shapes:
        raise ValueError(
            f"{file.path} does not fit the model: the layer of {next(iter(keys.values()), '')!r} "
            f"has {found}, but needs {shapes}. Is the adapter for another base model?"
        )
    return [np.asarray(file[keys[tensor]], np.float64) for tensor in shapes]


def _check_is_the_base(file: WeightFile, key: str, weight: Weight, base: np.ndarray) -> None:
    theirs = np.asarray(file[key], np.float32)
    theirs = theirs if weight.is_table else theirs.T
    # Either side may have been rounded to half precision, and ours may be quantised.
    steps = [2.0 ** (1 - cast(int, x.settings["bits"])) for x in weight.getters if x.plain_shape]
    rounding = max(steps, default=0) * np.abs(base).max()
    if theirs.shape != base.shape or not np.allclose(theirs, base, 2**-7, 1e-6 + rounding):
        raise errors.NotSupportedError(
            f"{file.path} has other values for {key!r} than the model has. An adapter that also "
            "replaces weights is not implemented: merge it with PEFT."
        )
