"""Writing a model in the files that transformers reads."""

import json
import os
from typing import Literal

import numpy as np
import tensorflow as tf

from ..._core.hints import DTypeLike
from ..._core.private_tf import tf_functions
from ...base import AbstractModule
from ...checkpoints import files, staging, storage, together
from ...checkpoints.keys import session_for
from ...checkpoints.outgoing import Tensors, as_bytes
from ...transforms.each_weight import checked_record
from . import (
    carried_files,
    constructed,
    peft_format,
    saved_config,
    saved_tensors,
    sentence_embeddings,
)
from .carried_files import CONFIG, GENERATION, WEIGHTS
from .loading import FLOATS
from .model_type import Names
from .registry import Origin, names_for, origin_of
from .repository import Location, as_json
from .saved_config import Config
from .settings import Settings

_END, _POOLER = "eos_token_id", "pooler.dense"


@tf_functions.hidden_from_autograph
def save_pretrained(
    model: AbstractModule,
    folder: Location,
    *,
    dtype: DTypeLike | None = None,
    files_from: Location | Literal[False] | None = None,
    max_shard_size: int | str | None = "5GB",
) -> None:
    """Writes a model as a folder that transformers and `from_pretrained` load.

    It works eagerly or in the default session. The weights are those that the model uses in
    evaluation, after all getters: an adapter is merged, a quantised weight becomes floats, and
    mixed precision gives its float32 weights. A getter that draws gives one sample. Adapted and
    quantised weights are computed as they are written, so the extra memory is that of two or three
    of the largest. In a graph, getters add ops for this, so it must not be finalized then.

    | file | content |
    |---|---|
    | `config.json` | the loaded settings, with the head's class, `model.labels` and the `dtype` |
    | `model.safetensors`, or shards | the weights; a tied table is stored once |
    | the tokenizer, chat templates and image preprocessor | copied from where the model came from |
    | `generation_config.json` | copied too, for a language model, with `model.stop_tokens` |
    | `modules.json` and its folders | for `"embedding"`, as sentence-transformers reads them |
    | a reranker's settings for sentence-transformers | copied, unless the head is new |

    Files from the Hub come from the commit that was loaded, and with `HF_HUB_OFFLINE=1` only from
    the cache. No code or pickle is copied, and no `auto_map`. Tensors that only transformers uses
    are copied if the origin has them. If there is no pooler for a class such as `BertModel`, the
    identity matrix is written for it, which changes none of the hidden states.

    **A model that was constructed** and not loaded gets the first type of its class whose settings
    can express it: a `Llama` with a `window` becomes a `mistral`. Only dropout that the type has no
    setting for is passed over. The model has no origin, so name its tokenizer in `files_from`.

    **An earlier model in the folder** is replaced, also the one that was loaded. Its shards and its
    `modules.json` go. The folder's tokenizer, preprocessor and generation config stay only if there
    are none to copy, and the earlier model has the same type and size of vocabulary. All other
    files stay. If the save fails, the folder is as it was. If the process is killed, the folder has
    the earlier model or the new one, or it lacks `config.json` and does not load.

    **On a mesh** it works as `save_weights` does: all processes call it, and the first one writes.

    Args:
        model: A connected module of a registered type, or an adapted or other copy of one.
        folder: A local path, or a string with any address of `tf.io.gfile`.
        dtype: The type of the stored weights. By default nothing is rounded: a half-precision
            model keeps its type and its float32 norms, and one with an adapter becomes float32.
        files_from: A folder or a name on the Hub to copy from, in place of the model's origin.
            With False nothing is copied, so the origin is not needed.
        max_shard_size: The most bytes of tensors in one file, as for `save_weights`.

    Raises:
        NotSupportedError: transformers' files cannot describe the model. The message says why.
        FileExistsError: The folder holds an adapter, which transformers would add to the model.
        OSError: The origin has gone or cannot be reached, or the folder cannot be written.

    >>> import tempfile
    >>> model = snt.nets.Llama(vocab_size=100, hidden_size=16, num_layers=2, num_heads=4)
    >>> logits = model([[5, 8, 13]])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     snt.nets.save_pretrained(model, folder)
    ...     again = snt.nets.from_pretrained(folder)
    >>> np.allclose(again([[5, 8, 13]]), logits, atol=1e-5)
    True
    """
    checked_record(model, "save_pretrained")
    names, origin = names_for(model, "save_pretrained"), origin_of(model)
    folder = storage.address(folder)
    session_for(model)
    _check_arguments(dtype, files_from)
    limit = as_bytes(max_shard_size)
    weights = saved_tensors.weights_of(model)
    weights = {x: weights[x] for x in weights if not sentence_embeddings.is_projection(x)}
    if origin is None:
        names, settings = constructed.describe(model, weights)
        origin, files_from = Origin("", None, names.task, settings, {}), files_from or False
    dtype = None if dtype is None else tf.as_dtype(dtype)
    common = dtype or saved_tensors.common_type(weights.values())
    config = saved_config.for_model(model, weights, names, origin.config, common)
    tensors = saved_tensors.by_key(model, weights, names, dtype, origin.shapes)
    of_embeddings = sentence_embeddings.files_for(model)

    def write(own: Tensors) -> None:
        _check_folder(folder)
        contents, unused = _carried(files_from, origin, folder, config, names)
        extra = {
            key: saved_tensors.constant(saved_tensors.narrowed(key, array, common))
            for key, array in (_untrained_pooler(names, config) | unused).items()
        }
        if names.task is None and hasattr(model, "stop_tokens"):
            _set_stop_tokens(model, config, contents)
        contents |= of_embeddings | {CONFIG: as_json(config, sort_keys=True)}

        def write_weights(new: str) -> None:
            files.write(storage.join(new, WEIGHTS), {**own, **extra}, {"format": "pt"}, limit)

        staging.replace_files(folder, write_weights, contents, CONFIG, carried_files.of_a_model)

    together.write_once(saved_tensors.mesh_of(model), tensors, write)


def _check_arguments(dtype: DTypeLike | None, files_from: object) -> None:
    if files_from is not False and not isinstance(files_from, str | os.PathLike | None):
        raise TypeError(
            f"save_pretrained: files_from must be a folder, a name or False, but is {files_from!r}."
        )
    if dtype is not None and tf.as_dtype(dtype) not in FLOATS:
        raise ValueError(
            f"save_pretrained: dtype must be one of {[x.name for x in FLOATS]}, but got {dtype!r}."
        )


def _check_folder(folder: str) -> None:
    if storage.is_file(folder):
        raise NotADirectoryError(f"save_pretrained writes a folder, but {folder} is a file.")
    if storage.is_file(storage.join(folder, peft_format.CONFIG)):
        raise FileExistsError(
            f"{folder} holds an adapter, which transformers would add to the saved model. Save "
            f"the model in another folder, or move {peft_format.CONFIG} and its weights away."
        )


def _carried(
    files_from: Location | Literal[False] | None,
    origin: Origin,
    folder: str,
    config: Config,
    names: Names,
) -> tuple[dict[str, bytes], dict[str, np.ndarray]]:
    """The files and the unused tensors that come along."""
    if files_from is False:
        return carried_files.read(None, folder, config, names, origin), {}
    try:
        if files_from is None:
            source = carried_files.open_origin(origin)
        else:
            source = carried_files.open_named(files_from)
        contents = carried_files.read(source, folder, config, names, origin)
        return contents, carried_files.unused_tensors(source, origin, names)
    except (OSError, ModuleNotFoundError) as error:
        raise OSError(
            f"save_pretrained cannot copy the tokenizer and other files from "
            f"{files_from or origin.name}. {error} Nothing was written. To save the model without "
            "those files, pass files_from=False. Or pass a folder that has them."
        ) from error


def _untrained_pooler(names: Names, config: Config) -> dict[str, np.ndarray]:
    if _POOLER not in names.head.unused:
        return {}
    size = config.get("hidden_size") or 768
    outputs, layer = config.get("pooler_output_size") or size, names.prefix + _POOLER
    kernel = np.eye(outputs, size, dtype=np.float32)
    return {f"{layer}.weight": kernel, f"{layer}.bias": np.zeros(outputs, np.float32)}


def _set_stop_tokens(model: AbstractModule, config: Config, contents: dict[str, bytes]) -> None:
    """Changes the settings that would give other stop tokens than the model has."""
    ids = np.ravel(model.stop_tokens if model.stop_tokens is not None else ()).tolist()
    wanted = ids[0] if len(ids) == 1 else ids or None
    Settings({_END: wanted}, f"The stop_tokens of {model.scope_name}").token_ids(_END)
    generation = json.loads(contents.get(GENERATION, b"{}"))
    in_generation, in_config = (Settings(x, CONFIG).token_ids(_END) for x in (generation, config))
    if list((in_config or ()) if in_generation is None else in_generation) == ids:
        return
    if GENERATION in contents:
        contents[GENERATION] = as_json(generation | {_END: wanted}, sort_keys=True)
    if GENERATION not in contents or not set(in_config or ()) <= set(ids):
        config[_END] = wanted
