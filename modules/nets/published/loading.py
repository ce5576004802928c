"""Loading a model from the files that transformers writes."""

import re
from collections.abc import Collection

import numpy as np
import tensorflow as tf

from ... import errors, initializers
from ..._core.hints import DTypeLike
from ..._core.private_tf import tf_functions
from ...base import AbstractModule
from ...checkpoints import initial_values, load_weights, open_weights
from ...checkpoints.keys import whole_variables
from ...checkpoints.loading import Layout
from ...checkpoints.matching import NameFn
from ...custom_getters import override_args
from ...transforms.dry_run import build
from ...transforms.use_getter import use_getter
from ..architectures import GPT2, Llama, ResNet
from . import configs
from .families import FAMILIES, HEAD, Family
from .repository import Location, Repository
from .settings import Settings

_FLOATS = (tf.float32, tf.bfloat16, tf.float16, tf.float64)
_ADAPTER, _GENERATION, _END = "adapter_config.json", "generation_config.json", "eos_token_id"

# Tensors that transformers stores beside the weights, and can work out again or never reads.
_NOT_WEIGHTS = re.compile(
    r".*\.(attn\.(masked_)?bias|inv_freq|position_ids|token_type_ids|num_batches_tracked)"
)


@tf_functions.hidden_from_autograph
def from_pretrained(
    name_or_folder: Location,
    revision: str | None = None,
    dtype: DTypeLike = tf.float32,
    *,
    ignore: Collection[str] = (),
) -> AbstractModule:
    """Loads a published `gpt2`, `llama`, `bert` or `resnet`, and returns it connected.

    It reads `config.json`, `generation_config.json` and the safetensors files, whole or in shards.
    It runs none of the repository's code. A name needs the `pretrained` extra. Its files are
    downloaded once, and then work offline too. A language model's `stop_tokens` are the
    `eos_token_id` of `generation_config.json`, or else of `config.json`.

    In a graph, the variables' initializers read the weights from the files, each time that they
    run. The graph holds the files' paths and none of their numbers, so a process that runs the
    initializers needs the files there. Restoring a checkpoint or a SavedModel does not.

    | in the files | result |
    |---|---|
    | a prefix such as `bert.`, or none; `gamma` and `beta` for `weight` and `bias` | loaded |
    | tied embeddings, under either name or both | loaded as one table, or as two if they differ |
    | other heads, such as BERT's pooler or a classifier on it | left out |
    | Llama's rotary types `default`, `linear` and `llama3` | loaded |

    Args:
        name_or_folder: A name on huggingface.co, such as `"distilbert/distilgpt2"`, or a folder
            that `save_pretrained` wrote.
        revision: For a name: a branch, tag or commit. All files come from one commit.
        dtype: The type of the weights and outputs, whatever type the files have: float32, bfloat16,
            float16 or float64.
        ignore: Settings of those two files that you know not to matter, to read as if absent.

    Returns:
        A `GPT2`, `Llama`, `BERT` or `ResNet`.

    Raises:
        NotSupportedError: The files need something that is not implemented, which the message
            names: another model type, rotary type or activation, quantised weights,
            cross-attention, relative positions or sliding windows. An unknown setting is refused
            too, and so is a layer that the config does not describe.
        ValueError: A setting has no meaning, such as an `eps` or a rotary `factor` of 0, or two
            different `rope_theta`. Or there is an adapter beside the model: load the base with
            `ignore=["adapter_config.json"]`, and then call `from_peft`.
    """
    refuse_in_function("from_pretrained")
    if tf.as_dtype(dtype) not in _FLOATS:
        raise ValueError(
            f"from_pretrained: dtype must be one of {[each.name for each in _FLOATS]}, but got "
            f"{dtype!r}. For integer weights, adapt it with custom_getters.quantize."
        )
    repository = Repository(name_or_folder, revision)
    ignore = [ignore] if isinstance(ignore, str) else ignore
    config = _config(repository, ignore)
    family = config.choice("model_type", None, FAMILIES)
    configs.check_common(config)
    arguments = family.arguments(config)
    is_resnet = family.architecture is ResNet
    channels = config.count("num_channels", 3) if is_resnet else 0
    if family.architecture in (GPT2, Llama):
        arguments["stop_tokens"] = _stop_tokens(repository, config, ignore)
    config.refuse_unread(configs.HARMLESS)

    with open_weights(repository.weights("model")) as file:
        body = family.body if any(key.startswith(family.body) for key in file) else ""
        head = family.layers.get(HEAD, HEAD) + ".weight"
        table = f"{body}{family.layers.get('tokens')}.weight"
        if is_resnet:
            arguments["num_classes"] = file.shapes[head][0] if head in file else None
        elif arguments.get("tie_embeddings") and head in file and table in file:
            # A head that was trained apart is used, whatever the config says, as in transformers.
            arguments["tie_embeddings"] = np.array_equal(file[head], file[table])
        model = family.architecture(**arguments, dtype=tf.as_dtype(dtype))
        sample = np.zeros([1, 1, 1, channels], "f4") if is_resnet else np.zeros([1, 1], "i4")
        _make_variables(model, sample, is_training=is_resnet)
        paths = [each.path for each in whole_variables(model)]
        _refuse_unused_layers(paths, family, body, file, repository.name)

        def name_in_file(path: str) -> str:
            scope, _, leaf = path.rpartition("/")
            if scope == "tokens" and table not in file and arguments.get("tie_embeddings"):
                return head if head in file else table  # Of tied weights, either may be kept.
            return f"{family.layer_name(scope, body)}/{leaf}"

        def layout_of(path: str) -> Layout:
            is_head = path.startswith(f"{HEAD}/")
            return "tensorflow" if family.stores_inputs_first and not is_head else "torch"

        def names_with(layout: Layout) -> NameFn:
            return lambda path: name_in_file(path) if layout_of(path) == layout else None

        load = load_weights if tf.executing_eagerly() else initial_values.start_from
        for layout in sorted(set(map(layout_of, paths))):
            load(model, file, names_with(layout), layout=layout)
    return model


def _make_variables(model: AbstractModule, sample: np.ndarray, is_training: bool) -> None:
    if not tf.executing_eagerly():
        # A call would leave its ops in the graph, and count as a connected subgraph.
        build(model, sample, is_training=is_training)
        return
    # Random initial values would take longer to draw than the file takes to read.
    with use_getter(override_args(initializer=initializers.zeros)):
        model(sample, is_training=is_training)


def refuse_in_function(caller: str) -> None:
    """Refuses a call in a trace, which would make a new model each time."""
    if tf.inside_function():
        raise errors.NotSupportedError(
            f"{caller} makes a module and its variables, so it cannot run inside a tf.function, a "
            "loop or a branch. Call it before, and use the module that it returns there."
        )


def _config(repository: Repository, ignore: Collection[str]) -> Settings:
    has_config = repository.find("config.json") is not None
    if _ADAPTER not in ignore and repository.find(_ADAPTER):
        base = f"it with ignore=[{_ADAPTER!r}]" if has_config else "its base model"
        raise ValueError(
            f"{repository.name} holds an adapter{' beside' if has_config else ', not'} a model. "
            f"Load {base}, and then call snt.nets.from_peft(model, {repository.name!r})."
        )
    source = f"The config.json of {repository.name}"
    return Settings(repository.read_json("config.json"), source, ignore)


def _stop_tokens(
    repository: Repository, config: Settings, ignore: Collection[str]
) -> tuple[int, ...]:
    """A chat model often names the token that ends its turn only in `generation_config.json`."""
    if _END not in ignore and repository.find(_GENERATION):
        source = f"The {_GENERATION} of {repository.name}"
        if (ids := Settings(repository.read_json(_GENERATION), source).token_ids(_END)) is not None:
            return ids
    return config.token_ids(_END) or ()


def _refuse_unused_layers(
    paths: list[str], family: Family, body: str, keys: Collection[str], source: str
) -> None:
    """Heads may be left in the file, but no layer of the body."""
    used = {family.layer_name(path.rpartition("/")[0], body) for path in paths}
    roots = tuple({body + name.partition(".")[0] + "." for name in family.layers.values()})
    for key in keys:
        in_body = key.startswith(roots) and not key.startswith(family.layers.get(HEAD, HEAD))
        if in_body and key.rpartition(".")[0] not in used and not _NOT_WEIGHTS.fullmatch(key):
            raise errors.NotSupportedError(
                f"{source} has the tensor {key!r}, which has no place in the model that its "
                "config.json describes."
            )
