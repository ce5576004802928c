"""Reading an adapter from PEFT's files."""

import math
import re
from collections.abc import Callable, Collection
from typing import cast

import tensorflow as tf

from ... import errors
from ..._core import dtensors, meshes
from ..._core.hints import Getter
from ..._core.private_tf import tf_functions, tf_graphs
from ..._core.recorded_request import RecordedRequest
from ..._core.store import ModuleRecord
from ..._getters import rereading
from ...adapting.adapt import Model, adapt
from ...adapting.merging import with_own_weights
from ...adapting.own_variables import start_at
from ...checkpoints import open_weights
from ...checkpoints.formats import safetensors
from ...checkpoints.sources import Shape
from ...custom_getters import lora, mixed_precision, non_trainable
from ...transforms.each_weight import Layers, address_of, for_each_weight
from ..architectures.heads import TASKS_WITH_LABELS
from . import peft_contents, peft_format, peft_patterns
from .loading import refuse_in_function
from .model_type import OUTPUT_TABLE, TABLE, Names
from .peft_contents import Contents, Tensors
from .peft_format import CONFIG, STEM, WRAPPED, Weight
from .registry import names_for, origin_of
from .repository import Location, Repository
from .settings import Settings
from .stored_model import StoredTensor

# Settings that choose the layers, which the tensors show, or that matter only in training.
_HARMLESS = (
    r"auto_mapping|peft_version|base_model_name_or_path|revision|inference_mode|fan_in_fan_out"
    r"|(target|exclude)_modules|layers_(to_transform|pattern)|ensure_weight_tying|.*modules_to_tie"
    r"|lora_dropout|megatron_core|qalora_group_size|runtime_config|unsloth_.*"
    r"|(eva|loftq|corda|astra|lora_ga)_config"  # They count only through init_lora_weights.
)
# Other ways to start an adapter, such as PiSSA, change the base model's weights too.
_PLAIN_STARTS = ("true", "false", "gaussian", "eva", "orthogonal", "nora", "mica")


@tf_functions.hidden_from_autograph
def from_peft(
    model: Model,
    source: Location,
    revision: str | None = None,
    *,
    dropout: float = 0.0,
    ignore: Collection[str] = (),
) -> Model:
    """`model`, adapted with the LoRA or DoRA adapter in PEFT's files.

    The new module shares the model's variables, as that of `adapt` does, and they are frozen in it.
    For a head, a norm or another whole layer in the files (`modules_to_save`), and for trained
    biases, it gets variables of its own. Those are trainable, as the factors are, and are float32
    if the model is quantised or in half precision. A head that `from_pretrained` made new is
    trainable too, and keeps its values if the files lack it. In a graph, the initializers of the
    new variables read the files, as those of `from_pretrained` do.

    It reads rank-stabilised scaling, and ranks and alphas by layer.

    For an adapter with a head, load the base model with that head's `task` and `num_labels`. A
    model that has no head takes the rest of the adapter, with a warning that names those arguments.

    Args:
        model: The adapter's base model, as from `from_pretrained`. It stays as it is.
        source: A name on huggingface.co, or a folder with `adapter_config.json`.
        revision: For a name: a branch, tag or commit.
        dropout: That of `lora`, to go on training with. The file's own is not used, so that the
            outputs are those of PEFT in evaluation.
        ignore: Settings of the config that you know not to matter, to read as if absent.

    Raises:
        ValueError: The adapter is for another base model, or has a classifier where the model has
            another head or another number of labels. Or a `rank_pattern` or `alpha_pattern` would
            take too long to match.
        NotSupportedError: The two libraries would give different numbers. That holds for LoRA on a
            table of tokens that is tied to the logits, since PEFT adapts only one of its two uses,
            for such a table whose uses were trained apart, and for DoRA on an embedding, which PEFT
            normalises along the other axis. Also refused are PEFT's other methods, and adapters
            that have changed their base model, as with PiSSA or new tokens.
    """
    refuse_in_function("from_peft")
    names = names_for(model, "from_peft")
    if model.graph is None and not tf.executing_eagerly():
        raise errors.DifferentGraphError(
            f"from_peft is called in a graph, but {model.scope_name} was not built in one. Call "
            "from_pretrained in that graph too."
        )
    with tf_graphs.inside(model.graph), tf_graphs.init_scope(), meshes.only_on(None):
        repository = Repository(source, revision)
        values = repository.read_json(CONFIG)
        config = _Config(Settings(values, f"The {CONFIG} of {repository.name}", ignore))
        weights = peft_format.weights_of(model)
        with open_weights(repository.weights(STEM)) as file:
            found = peft_contents.contents_of(file, model.scope_name, names, weights, config.task)
            getters, factors = _read_factors(model, found, config, dropout)
            whole, checks = _read_whole(model, found, config, weights)
        with tf.control_dependencies(checks):
            factors = tf.nest.map_structure(tf.identity, factors)
        return _adapted(model, getters, factors, whole)


class _Config:
    """What `adapter_config.json` says."""

    def __init__(self, config: Settings) -> None:
        config.choice("peft_type", None, {"LORA": None})
        if str(config.get("init_lora_weights", True)).lower() not in _PLAIN_STARTS:
            config.refuse("init_lora_weights", "those that leave the base model as it is")
        self.dora = config.flag("use_dora", False)
        self._is_stabilised = config.flag("use_rslora", False)
        self._rank, self._alpha = config.count("r", 8), config.number("lora_alpha", 8)
        self._ranks, self._alphas = config.section("rank_pattern"), config.section("alpha_pattern")
        self.task, self.trains_biases = (
            config.get("task_type"),
            config.get("bias", "none") != "none",
        )
        self._saved = config.get("modules_to_save", [])
        if not isinstance(self._saved, list):
            config.reject("modules_to_save", "a list of names")
        # PEFT writes a false or empty value for each method that is not in use.
        config.refuse_unread(_HARMLESS, unless_empty=True)

    def ranks_and_alphas(self, layers: Collection[str]) -> dict[str, tuple[int, float]]:
        """The arguments of `lora` for each layer."""
        ranks, alphas = (peft_patterns.matching(x, layers) for x in (self._ranks, self._alphas))
        found = {}
        for x in layers:
            rank = self._ranks.count(ranks[x], self._rank) if x in ranks else self._rank
            alpha = self._alphas.number(alphas[x], self._alpha) if x in alphas else self._alpha
            found[x] = rank, alpha * (math.sqrt(rank) if self._is_stabilised else 1)
        return found

    def saves(self, key: str) -> bool:
        """Whether the tensor lies in one of the `modules_to_save`."""
        return any(f".{module}." in f".{key}" for module in self._saved)


def _read_factors(
    model: Model, found: Contents, config: _Config, dropout: float
) -> tuple[dict[str, Getter], dict[str, list[tf.Tensor]]]:
    """By the path of each adapted weight, its getter and the values of that getter's variables."""
    getters, values, arguments = {}, {}, config.ranks_and_alphas(found.factors)
    normalised = [weight for weight, _ in found.factors.values() if config.dora]
    lengths = _base_values(model, normalised, peft_format.column_lengths)
    for layer, (weight, tensors) in found.factors.items():
        peft_format.check_means_the_same(model, found.names, weight, config.dora)
        shapes = weight.their_shapes(arguments[layer][0], config.dora)
        if others := sorted(tensors.keys() - shapes.keys()):
            file, key = tensors[others[0]]
            raise errors.NotSupportedError(f"{file.path} has {key!r}, which is no part of LoRA.")
        if weight.path in values:
            raise ValueError(f"The adapter has factors for {weight.path!r} under two names.")
        _check_fits(tensors, shapes, found.names, weight)
        a, b, *magnitude = (_read(tensors[name], tf.float64) for name in shapes)
        growth = [tf.reshape(each, [-1]) - lengths[weight.path] for each in magnitude]
        values[weight.path] = peft_format.to_ours(a, b) + growth
        getters[weight.path] = lora(*arguments[layer], dropout, config.dora)
    return getters, values


def _read_whole(
    model: Model, found: Contents, config: _Config, weights: dict[str, Weight]
) -> tuple[dict[str, tf.Tensor], list[tf.Operation]]:
    """By path, the weights that the adapter replaces. In a graph, also ops that check the rest."""
    values, copies, agreements = {}, {}, []
    for path, tensors in found.whole.items():
        weight, names = weights[path], found.names
        uses = weight.their_keys(names)
        if len(uses) == 1:  # The keys are spellings of one tensor.
            uses = [next(key for key in names.keys(path) if key in tensors)]
        given = {key: _read_weight(tensors[key], names, weight) for key in uses if key in tensors}
        is_trained = any(_is_trained(x, tensors[x], weight, weights, config) for x in given)
        if is_trained and len(given) == len(uses):
            values[path], *others = given.values()
            agreements += [(path, tf.reduce_all(tf.equal(x, values[path]))) for x in others]
        else:
            copies[path] = given.values()
    for path, base in _base_values(model, [weights[path] for path in copies]).items():
        agreements += [(path, _is_near(each, base, weights[path])) for each in copies[path]]
    quantised = {weights[path].scope for path in values if weights[path].getters}
    if lacking := [x for x in weights if weights[x].scope in quantised and x not in values]:
        raise ValueError(f"The adapter replaces a part of a layer, but lacks {lacking[0]!r}.")
    checks = (_require(is_same, model, found.whole[path]) for path, is_same in agreements)
    return values, [each for each in checks if each is not None]


def _is_trained(
    key: str, tensor: StoredTensor, weight: Weight, weights: Collection[str], config: _Config
) -> bool:
    """False for what `save_embedding_layers` adds: copies of the layers for tokens and logits."""
    if weight.role.kind == "bias" and config.trains_biases:
        return True
    if f".{WRAPPED}." in tensor.key:
        return False
    is_of_tokens = weight.scope in (path.partition("/")[0] for path in (TABLE, OUTPUT_TABLE))
    return config.saves(key) or not (is_of_tokens and TABLE in weights)


def _adapted(
    model: Model,
    getters: dict[str, Getter],
    factors: dict[str, list[tf.Tensor]],
    whole: dict[str, tf.Tensor],
) -> Model:
    if both := getters.keys() & whole.keys():
        raise ValueError(f"The adapter both replaces {min(both)!r} and has factors for it.")
    weights, origin = peft_format.weights_of(model), origin_of(model)
    # A new head that the adapter lacks could never learn if it were frozen with the rest.
    new = [x for x in weights.values() if origin and x.scope in origin.new_paths]
    whole = _base_values(model, [x for x in new if x.path not in {*whole, *getters}]) | whole
    if whole:
        model = with_own_weights(model, {weights[path].address: x for path, x in whole.items()})
    # An optimizer cannot train weights in half precision. Others pass through this getter.
    getters = getters | dict.fromkeys(whole, mixed_precision())
    routes = {re.escape(path) + "$": getter for path, getter in getters.items()}
    adapted = adapt(model, {**routes, ...: non_trainable})  # type: ignore[dict-item]
    for path, weight in peft_format.weights_of(adapted).items():
        if path in factors:
            for own, value in zip(weight.getters[-1].companions, factors[path], strict=True):
                start_at(own.value, value)
        elif path in whole and weight.stored:  # A float32 variable may have replaced a rounded one.
            start_at(weight.stored.value, whole[path])
    if origin:
        origin._replace(new_paths=sorted({*origin.new_paths, *whole})).attach_to(adapted)
    return adapted


def _read(tensor: StoredTensor, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(safetensors.as_tensor(*tensor), dtype)


def _read_weight(tensor: StoredTensor, names: Names, weight: Weight) -> tf.Tensor:
    turn = names.turn(weight.path, weight.shape, weight.role, tensor.shape)
    name = tensor.key.rpartition(".")[2]
    _check_fits({name: tensor}, {name: turn.theirs}, names, weight)
    is_wide = weight.stored and weight.stored.dtype == tf.float64
    return turn(_read(tensor, tf.float64 if is_wide else tf.float32))


def _base_values(
    model: Model, weights: list[Weight], then: Callable[[tf.Tensor], tf.Tensor] = tf.identity
) -> dict[str, tf.Tensor]:
    """By path, `then` of these weights, in a form that an initializer may depend on.

    They are read one by one, so a quantised model's floats are never all in memory.
    """
    paths, found = {each.address: each.path for each in weights}, {}

    def read(record: ModuleRecord, request: RecordedRequest, layers: Layers) -> None:
        if path := paths.get(address_of(record, request)):
            value = tf.convert_to_tensor(rereading.ask_again(record, request))
            with meshes.only_on(None):
                found[path] = then(dtensors.whole(value))

    with rereading.read_only() if tf.executing_eagerly() else rereading.first_values():
        for_each_weight(model._initialized_scope().record, read)
    return found


def _check_fits(tensors: Tensors, shapes: dict[str, Shape], names: Names, weight: Weight) -> None:
    found = {name: tuple(each.shape) for name, each in tensors.items()}
    if found == shapes:
        return
    advice = "Is the adapter for another base model, or for one with new tokens?"
    is_output = names.task in TASKS_WITH_LABELS and weight.scope in [*names.head.layers][-1:]
    if is_output and peft_contents.count_of_labels(tensors) not in (None, weight.shape[-1]):
        advice = f"Load the base model with {peft_contents.arguments_for(names.task, tensors)}."
    file, key = next(iter(tensors.values()))
    raise ValueError(
        f"{file.path} does not fit the model: the layer of {key!r} has {found}, but needs "
        f"{shapes}. {advice}"
    )


def _is_near(theirs: tf.Tensor, base: tf.Tensor, weight: Weight) -> tf.Tensor:
    """Either side may have been rounded to half precision, and ours may be quantised."""
    base = tf.cast(base, theirs.dtype)
    steps = [2.0 ** (1 - cast(int, x.settings["bits"])) for x in weight.getters if x.plain_shape]
    rounding = 1e-6 + max(steps, default=0) * tf.reduce_max(abs(base)) + 2**-7 * abs(base)
    return tf.reduce_all(abs(theirs - base) <= rounding)


def _require(is_same: tf.Tensor, model: Model, tensors: Tensors) -> tf.Operation | None:
    """Refuses values that have no variable to go to. In a graph, the returned op does so."""
    file, key = next(iter(tensors.values()))
    problem = (
        f"{file.path} has other values for {key!r} than {model.scope_name} can hold: they are "
        "neither the model's, nor those of a layer in modules_to_save, the same for all layers "
        "that share them. Merge the adapter with PEFT, and load the result with from_pretrained."
    )
    if tf.executing_eagerly() and not is_same:
        raise errors.NotSupportedError(problem)
    return tf.Assert(is_same, [problem])
