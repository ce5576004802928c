"""Reading an adapter from PEFT's files."""

import collections
import contextlib
import dataclasses
import itertools
import math
import re
from collections.abc import Collection, Iterable
from typing import cast

import tensorflow as tf

from ... import errors
from ..._core.private_tf import tf_functions, tf_graphs, tf_variables
from ..._getters import rereading
from ...adapting import own_variables
from ...adapting.adapt import Model, adapt
from ...checkpoints import open_weights
from ...checkpoints.formats import safetensors
from ...checkpoints.sources import WeightFile
from ...custom_getters import lora, non_trainable
from ...transforms.each_weight import effective_weights
from . import peft_format
from .loading import refuse_in_function
from .model_type import Names
from .peft_format import BATCH_COUNT, CONFIG, MAGNITUDE, PREFIX, STEM, Weight
from .registry import names_for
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

    The new module shares the model's variables, as that of `adapt` does. If the files have batch
    norms, it gets variables of its own for those, and the model keeps its statistics. In a graph,
    the initializers of the new variables read the files, as those of `from_pretrained` do.

    It reads rank-stabilised scaling, and ranks and alphas by layer. Heads that `from_pretrained`
    leaves out are left out here too.

    Args:
        model: The adapter's base model, as from `from_pretrained`. It stays as it is.
        source: A name on huggingface.co, or a folder with `adapter_config.json`.
        revision: For a name: a branch, tag or commit.
        dropout: That of `lora`, to go on training with. The file's own is not used, so that the
            outputs are those of PEFT in evaluation.
        ignore: Settings of the config that you know not to matter, to read as if absent.

    Raises:
        NotSupportedError: The two libraries would give different numbers. That holds for LoRA on a
            table of tokens that is tied to the logits, since PEFT adapts only one of its two uses,
            and for DoRA on an embedding, which PEFT normalises along the other axis. Also refused
            are PEFT's other methods, and files with trained biases or whole layers (`bias`,
            `modules_to_save`) other than batch norms.
    """
    refuse_in_function("from_peft")
    names = names_for(model, "from_peft")
    if model.graph is None and not tf.executing_eagerly():
        raise errors.DifferentGraphError(
            f"from_peft is called in a graph, but {model.scope_name} was not built in one. Call "
            "from_pretrained in that graph too."
        )
    with tf_graphs.inside(model.graph), tf_graphs.init_scope():
        return _load(model, names, Repository(source, revision), dropout, ignore)


def _load(
    model: Model, names: Names, repository: Repository, dropout: float, ignore: Collection[str]
) -> Model:
    config = Settings(repository.read_json(CONFIG), f"The {CONFIG} of {repository.name}", ignore)
    config.choice("peft_type", None, {"LORA": None})
    if config.get("init_lora_weights", True) not in _PLAIN_STARTS:
        config.refuse("init_lora_weights", "those that leave the base model as it is")
    dora, stabilised = config.flag("use_dora", False), config.flag("use_rslora", False)
    usual_rank, usual_alpha = config.count("r", 8), config.number("lora_alpha", 8)
    ranks, alphas = config.section("rank_pattern"), config.section("alpha_pattern")
    # PEFT writes a false or empty value for each method that is not in use.
    config.refuse_unread(_HARMLESS, unless_empty=True)

    prefixes = {head.prefix for head in names.model_type.heads.values()} | {""}
    spellings = [dataclasses.replace(names, prefix=each) for each in prefixes]
    weights = {
        name: weight
        for weight in peft_format.weights_of(model)
        for each in spellings
        for name in each.of(weight.scope)
    }
    norms = {
        name: (scope, variables)
        for scope, variables in peft_format.batch_norms_of(model).items()
        for each in spellings
        for name in each.of(scope)
    }
    routes, values, norm_values = {}, {}, {}
    with open_weights(repository.weights(STEM)) as file:
        bases = _base_weights(model) if dora or any("base_layer" in x for x in file) else {}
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
                why = " Its logits use the table of tokens." * (layer in names.of("head"))
                raise errors.NotSupportedError(
                    f"{file.path} has {next(iter(keys.values()))!r}, but {model.scope_name} has "
                    f"no such kernel or table to adapt.{why}"
                )
            weight = weights[layer]
            peft_format.check_means_the_same(model, weight, dora)
            rank = ranks.count(_pattern_for(layer, ranks), usual_rank)
            alpha = alphas.number(_pattern_for(layer, alphas), usual_alpha)
            checks = []
            if copy := keys.pop("base_layer.weight", None):  # PEFT adds it for tables and heads.
                checks.append(_check_is_the_base(file, copy, weight, bases[weight.path]))
            with tf.control_dependencies(checks):
                a, b, *magnitude = _read(file, keys, weight.their_shapes(rank, dora))
            values[weight.path] = peft_format.to_ours(a, b)
            if dora:
                lengths = peft_format.column_lengths(tf.cast(bases[weight.path], tf.float64))
                values[weight.path].append(tf.reshape(magnitude[0], [-1]) - lengths)
            alpha *= math.sqrt(rank) if stabilised else 1
            routes[re.escape(weight.path) + "$"] = lora(rank, alpha, dropout, dora)
    if not routes:
        raise ValueError(f"{repository.name} adapts no layer of {model.scope_name}.")

    adapted = adapt(model, {**routes, ...: non_trainable})  # type: ignore[dict-item]
    for weight in peft_format.weights_of(adapted):
        if weight.path in values:
            for own, value in zip(weight.getters[-1].companions, values[weight.path], strict=True):
                _start_at(own.value, value)
    return _with_batch_norms(adapted, norm_values) if norm_values else adapted


def _base_weights(model: Model) -> dict[str, tf.Tensor]:
    """The model's weights, in a form that an initializer may depend on."""
    with contextlib.nullcontext() if tf.executing_eagerly() else rereading.first_values():
        return effective_weights(model)


def _start_at(variable: tf.Variable, value: tf.Tensor) -> None:
    value = tf.cast(value, variable.dtype.base_dtype)
    if tf.executing_eagerly():
        variable.assign(value)
    else:
        tf_variables.set_initial_value(variable, value)


def _with_batch_norms(model: Model, values: dict[str, list[tf.Tensor]]) -> Model:
    """A copy in which the batch norms of these scopes have variables of their own."""
    norms = peft_format.batch_norms_of(model)
    originals = [variable for scope in values for variable in norms[scope].values()]
    copy = own_variables.copy_with_own(model, originals)
    for variable, value in zip(copy.of(originals), itertools.chain(*values.values()), strict=True):
        _start_at(variable, value)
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
) -> list[tf.Tensor]:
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
    return [tf.cast(safetensors.as_tensor(file, keys[tensor]), tf.float64) for tensor in shapes]


def _check_is_the_base(
    file: WeightFile, key: str, weight: Weight, base: tf.Tensor
) -> tf.Operation | None:
    """Refuses a copy of a weight that is not the model's. In a graph, the returned op does so."""
    theirs, base = tf.cast(safetensors.as_tensor(file, key), tf.float32), tf.cast(base, tf.float32)
    theirs = theirs if weight.is_table else tf.transpose(theirs)
    problem = (
        f"{file.path} has other values for {key!r} than the model has. An adapter that also "
        "replaces weights is not implemented: merge it with PEFT."
    )
    if theirs.shape != base.shape:
        raise errors.NotSupportedError(problem)
    # Either side may have been rounded to half precision, and ours may be quantised.
    steps = [2.0 ** (1 - cast(int, x.settings["bits"])) for x in weight.getters if x.plain_shape]
    rounding = 1e-6 + max(steps, default=0) * tf.reduce_max(abs(base)) + 2**-7 * abs(base)
    is_same = tf.reduce_all(abs(theirs - base) <= rounding)
    if tf.executing_eagerly() and not is_same:
        raise errors.NotSupportedError(problem)
    return tf.Assert(is_same, [problem])
