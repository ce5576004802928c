"""Loading a model from the files that transformers writes."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import tensorflow as tf

from ... import errors, initializers
from ..._core.hints import DTypeLike
from ..._core.private_tf import tf_functions
from ...base import AbstractModule
from ...checkpoints import load_weights, open_weights
from ...custom_getters import override_args
from ...transforms.use_getter import use_getter
from ...util import variables_by_path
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

    It reads `config.json` and safetensors files, and runs none of the repository's code. A name
    needs the `pretrained` extra. Its files are downloaded once, and then work offline too. A
    language model gets its `stop_tokens` from `generation_config.json`, or else `config.json`.

    Args:
        name_or_folder: A name on huggingface.co, such as `"distilbert/distilgpt2"`, or a folder
            that `save_pretrained` wrote.
        revision: For a name: a branch, tag or commit.
        dtype: The type of the weights and outputs, whatever type the files have.
        ignore: Settings of those two files that you know not to matter, to read as if absent.

    Returns:
        A `GPT2`, `Llama`, `BERT` or `ResNet`.

    Raises:
        NotSupportedError: The model type, or a setting, is not implemented. It is named.
    """
    require_eager("from_pretrained")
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
        # Random initial values would take longer to draw than the file takes to read.
        with use_getter(override_args(initializer=initializers.zeros)):
            model(tf.zeros([1, 1, 1, channels]) if is_resnet else [[0]], is_training=is_resnet)
        _refuse_unused_layers(model, family, body, file, repository.name)

        def name_in_file(path: str) -> str:
            scope, _, leaf = path.rpartition("/")
            if scope == "tokens" and table not in file and arguments.get("tie_embeddings"):
                return head if head in file else table  # Of tied weights, either may be kept.
            return f"{family.layer_name(scope, body)}/{leaf}"

        def turned_head(path: str, _: Mapping[str, np.ndarray]) -> np.ndarray | None:
            return file[head].T if path == f"{HEAD}/w" and head in file else None

        if family.stores_inputs_first:
            load_weights(model, file, name_in_file, layout="tensorflow", convert=turned_head)
        else:
            load_weights(model, file, name_in_file, layout="torch")
    return model


def require_eager(caller: str) -> None:
    """Refuses a call in a graph or a trace, where variables have no values yet."""
    if not tf.executing_eagerly():
        raise errors.NotSupportedError(
            f"{caller} runs only eagerly. Call it before tf.function. For a graph and a session, "
            "write the weights with save_weights, and load those into the model's class."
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
    model: AbstractModule, family: Family, body: str, keys: Collection[str], source: str
) -> None:
    """Heads may be left in the file, but no layer of the body."""
    used = {family.layer_name(path.rpartition("/")[0], body) for path in variables_by_path(model)}
    roots = tuple({body + name.partition(".")[0] + "." for name in family.layers.values()})
    for key in keys:
        in_body = key.startswith(roots) and not key.startswith(family.layers.get(HEAD, HEAD))
        if in_body and key.rpartition(".")[0] not in used and not _NOT_WEIGHTS.fullmatch(key):
            raise errors.NotSupportedError(
                f"{source} has the tensor {key!r}, which has no place in the model that its "
                "config.json describes."
            )
