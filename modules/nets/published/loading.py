"""Loading a model from the files that transformers writes."""

import contextlib
import functools
import inspect
import os
from collections.abc import Collection, Sequence

import tensorflow as tf

from ... import errors
from ..._core import meshes, variables
from ..._core.hints import CustomGetter, DTypeLike
from ..._core.private_tf import tf_functions
from ..._getters import routing
from ...base import AbstractModule
from ...checkpoints import open_weights, storage
from ..architectures import heads
from . import common_settings, initializing, new_layers, sentence_embeddings, tasks
from .model_type import Arguments, ModelType
from .registry import MODEL_TYPES, Origin
from .repository import Json, Location, Repository
from .settings import Settings
from .stored_model import StoredModel

FLOATS = (tf.float32, tf.bfloat16, tf.float16, tf.float64)
_DEFAULTS = {"dtype": tf.float32, "remat": False}
_ADAPTER, _GENERATION, _END = "adapter_config.json", "generation_config.json", "eos_token_id"


@tf_functions.hidden_from_autograph
def from_pretrained(
    name_or_folder: Location,
    revision: str | None = None,
    dtype: DTypeLike = tf.float32,
    *,
    task: str | None = None,
    num_labels: int | None = None,
    labels: Sequence[str] | None = None,
    custom_getter: CustomGetter = None,
    remat: bool = False,
    ignore: Collection[str] = (),
) -> AbstractModule:
    """Loads a model that transformers saved, with the head for a task, and returns it connected.

    It reads `config.json`, `generation_config.json` and the safetensors files, whole or in shards.
    It runs none of the repository's code. A name needs the `pretrained` extra. Its files are
    downloaded once, and then work offline too. A language model's `stop_tokens` are the
    `eos_token_id` of `generation_config.json`, or else of `config.json`.

    In a graph, the variables' initializers read the weights from the files, each time that they
    run. The graph holds the files' paths and none of their numbers, so a process that runs the
    initializers needs the files there. Restoring a checkpoint or a SavedModel does not.

    | in the files | result |
    |---|---|
    | a prefix such as `bert.` or `_orig_mod.`, or none | loaded |
    | `gamma` and `beta` for `weight` and `bias` | loaded |
    | tied embeddings, under either name or both | loaded as one table, or as two if they differ |
    | the heads of other tasks | left out |
    | `modules.json` of sentence-transformers | its pooling, dense layers and normalisation |

    Without that file, `"embedding"` gives the mean of the tokens, or for a causal language model
    the last token.

    Args:
        name_or_folder: A name on huggingface.co, such as `"distilbert/distilgpt2"`, or a folder
            that `save_pretrained` wrote.
        revision: For a name: a branch, tag or commit. All files come from one commit.
        dtype: The type that the model computes in, whatever type the files have: float32, bfloat16,
            float16 or float64. The weights have that type too, unless a getter stores another.
        task: `"classification"`, `"token-classification"`, `"question-answering"`, `"masked-lm"` or
            `"embedding"`. Without it a language model gives its logits, an encoder of text its last
            hidden states, and a model of images the logits of its classifier, if it has one.
        num_labels: The number of outputs. If the file has no head for the task, or one with another
            number of outputs, the missing layers start from random values.
        labels: In place of `num_labels`, the names of the outputs, for `model.labels`.
        custom_getter: The model's getter, or a dict of them. It is in force while the weights are
            read, so an eager load with `quantize` has only one tensor's floats in memory at a time.
            The new layers of a head stay trainable, and are stored in float32 or wider: `quantize`,
            `lora` and other getters that freeze skip them, unless a key names them, as `"head/"`
            does. With `shard`, each process reads one whole tensor at a time, and keeps its parts.
        remat: Whether the backward pass recomputes each block's activations, to save memory.
        ignore: Settings of the config files that you know not to matter, to read as if absent.

    Raises:
        NotSupportedError: The files need something that is not implemented, which the message
            names: another model type, rotary type or activation, quantised weights,
            cross-attention or relative positions. An unknown setting is refused too, and so is a
            layer that the config does not describe.
        ValueError: The file has no head for the task, or it cannot be read without a task, as a
            reward model cannot. Or the config does not fit the weights, has over 1,000 layers, or
            has a setting without meaning, such as an `eps` of 0. Or there is an adapter beside the
            model: load the base with `ignore=["adapter_config.json"]`, and then call `from_peft`.
        OSError: A file is missing, or the Hub cannot be reached.
    """
    refuse_in_function("from_pretrained")
    if tf.as_dtype(dtype) not in FLOATS:
        raise ValueError(
            f"from_pretrained: dtype must be one of {[each.name for each in FLOATS]}, but got "
            f"{dtype!r}. For integer weights, pass custom_getter=snt.custom_getters.quantize(8)."
        )
    routing.check_custom_getter(custom_getter, "from_pretrained")
    wanted = _wanted_labels(num_labels, labels)
    repository = Repository(name_or_folder, revision)
    ignore = [ignore] if isinstance(ignore, str) else ignore
    values = _config(repository, ignore)
    config = Settings(values, f"The config.json of {repository.name}")
    model_type = config.choice("model_type", None, dict(sorted(MODEL_TYPES.items())))
    heads.check_task(task, model_type.heads, f"from_pretrained, for the type {model_type.name!r}")
    options = _options(
        model_type, dtype=tf.as_dtype(dtype), custom_getter=custom_getter, remat=remat
    )
    if _takes(model_type, "stop_tokens"):
        options["stop_tokens"] = _stop_tokens(repository, config, ignore)
    if recipe := sentence_embeddings.read(repository, ignore) if task == "embedding" else None:
        options |= _options(model_type, head_options=recipe.options)
    # Read all settings now, so that a refusal comes before the download of the weights.
    planned = model_type.arguments(config, task, ())
    if task is None and "decoder_start_token" in planned:
        options["decoder_start_token"] = _generation_config(repository, ignore).token(
            "decoder_start_token_id",
            planned["decoder_start_token"],
            planned.get("vocab_size", 2**31),
        )
    if not isinstance(inputs := model_type.inputs(config), list | tuple):
        raise TypeError(
            f"The ModelType {model_type.name!r}: inputs must return a list with the arguments of a "
            f"call, but returned a {type(inputs).__name__}."
        )
    common_settings.refuse_the_rest(config)

    with meshes.only_on(None), contextlib.ExitStack() as files:
        file = files.enter_context(open_weights(repository.weights("model")))
        stored = StoredModel(model_type, file, repository.name)
        config.check_depths(stored.most_layers())
        chosen = tasks.choose(stored, config, task, wanted)
        head = model_type.heads[chosen.name]
        if recipe:
            head = sentence_embeddings.add_projections(recipe, repository, stored, head, files)
        arguments = model_type.arguments(config, chosen.name, chosen.labels) | options
        if arguments.get("tie_embeddings"):
            arguments["tie_embeddings"] = stored.shares_table(head)
        construct = functools.partial(_constructed, model_type)
        model = new_layers.construct(construct, arguments, chosen.new_layers)
        advice = tasks.advice(stored, config, task)
        initializing.start_from(
            model, inputs, stored, stored.names(head), chosen.new_layers, advice
        )
    model.labels = chosen.labels
    is_path = repository.revision is None and storage.is_local(repository.name)
    name = os.path.abspath(repository.name) if is_path else repository.name
    shapes = {key.removeprefix(stored.prefix): each.shape for key, each in stored.tensors.items()}
    Origin(name, repository.revision, chosen.name, values, shapes, chosen.new_layers).attach_to(
        model
    )
    return model


def _constructed(model_type: ModelType, arguments: Arguments) -> AbstractModule:
    """The module, which must have no variables yet: only new ones start from the files."""
    model = model_type.module(**arguments)
    if early := list(variables.by_path(model)):
        raise errors.NotSupportedError(
            f"The constructor of {type(model).__name__} makes the variable {early[0]!r}, which "
            "from_pretrained therefore cannot load. Make it with add_variable in _build."
        )
    return model


def _wanted_labels(count: int | None, names: Sequence[str] | None) -> heads.Labels:
    if count is not None and (
        isinstance(count, bool) or not hasattr(count, "__index__") or count < 1
    ):
        raise ValueError(f"from_pretrained: num_labels must be 1 or more, but got {count!r}.")
    if names is None:
        return () if count is None else int(count)
    names = heads.label_names("classification", names, "from_pretrained")
    if len(set(names)) < len(names) or count not in (None, len(names)):
        raise ValueError(
            f"from_pretrained: labels must be {count or 'all'} different names, but got {names}."
        )
    return names


def _takes(model_type: ModelType, argument: str) -> bool:
    return argument in inspect.signature(model_type.module.__init__).parameters


def _options(model_type: ModelType, **given: object) -> Arguments:
    """Those of these arguments that differ from their defaults. The constructor must take them."""
    options = {name: value for name, value in given.items() if value != _DEFAULTS.get(name)}
    for name in options:
        if not _takes(model_type, name):
            raise errors.NotSupportedError(
                f"from_pretrained has to pass {name}={options[name]!r} to "
                f"{model_type.module.__name__}, whose constructor has no such argument."
            )
    return options


def refuse_in_function(caller: str) -> None:
    """Refuses a call in a trace, which would make a new model each time."""
    if tf.inside_function():
        raise errors.NotSupportedError(
            f"{caller} makes a module and its variables, so it cannot run inside a tf.function, a "
            "loop or a branch. Call it before, and use the module that it returns there."
        )


def _config(repository: Repository, ignore: Collection[str]) -> dict[str, Json]:
    has_config = repository.find("config.json") is not None
    if _ADAPTER not in ignore and repository.find(_ADAPTER):
        base = f"it with ignore=[{_ADAPTER!r}]" if has_config else "its base model"
        raise ValueError(
            f"{repository.name} holds an adapter{' beside' if has_config else ', not'} a model. "
            f"Load {base}, and then call snt.nets.from_peft(model, {repository.name!r})."
        )
    return {key: x for key, x in repository.read_json("config.json").items() if key not in ignore}


def _stop_tokens(
    repository: Repository, config: Settings, ignore: Collection[str]
) -> tuple[int, ...]:
    """A chat model often names the token that ends its turn only in `generation_config.json`."""
    ids = None if _END in ignore else _generation_config(repository, ignore).token_ids(_END)
    return (config.token_ids(_END) or ()) if ids is None else ids


def _generation_config(repository: Repository, ignore: Collection[str]) -> Settings:
    values = repository.read_json(_GENERATION) if repository.find(_GENERATION) else {}
    return Settings(values, f"The {_GENERATION} of {repository.name}", ignore)
