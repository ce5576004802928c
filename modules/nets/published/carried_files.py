"""What a saved model takes along from its origin, and which of a folder's files must then go."""

import contextlib
import re
from collections.abc import Iterator, Sequence

import numpy as np

from ...checkpoints import open_weights, staging, storage
from ...checkpoints.formats import safetensors
from . import saved_config, sentence_embeddings
from .model_type import Names
from .registry import Origin
from .repository import Location, Repository, as_json
from .saved_config import Config
from .stored_model import StoredModel

CONFIG, WEIGHTS, GENERATION = "config.json", "model.safetensors", "generation_config.json"
_TEMPLATES = "additional_chat_templates"

# The files of a group only have a meaning together, so they all come from one place.
_TOKENIZER = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "tekken.json"),
    *("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "spm.model"),
    *("chat_template.jinja", "chat_template.json"),
)
_PREPROCESSOR = ("preprocessor_config.json", "processor_config.json")
_EMBEDDING = ("sentence_bert_config.json", sentence_embeddings.SETTINGS)
_RERANKER = (*_EMBEDDING, sentence_embeddings.MODULES)
_GROUPS_OF_TASK: dict[str | None, list[Sequence[str]]] = {
    None: [(GENERATION,)],
    "embedding": [_EMBEDDING],
}
_STEP = re.compile(r"\d+_(Pooling|Dense|Normalize)")  # A folder that `modules.json` lists.


def open_origin(origin: Origin) -> Repository:
    """The repository that the model came from, if it still holds that model."""
    # A model may have been saved in a folder that is called as it is on the Hub.
    is_folder = storage.is_folder(origin.name)
    repository = Repository(origin.name, None if is_folder else origin.revision)
    if not saved_config.is_same_body(origin.config, repository.read_json(CONFIG)):
        raise FileNotFoundError(f"Its {CONFIG} now describes another model.")
    return repository


def open_named(name_or_folder: Location) -> Repository:
    """The repository that the user has named. One with nothing to copy is surely a mistake."""
    repository = Repository(name_or_folder, None)
    if not any(map(repository.find, (CONFIG, *_TOKENIZER, *_PREPROCESSOR, GENERATION))):
        raise FileNotFoundError("It has no such files.")
    return repository


def read(
    source: Repository | None, folder: str, config: Config, names: Names, origin: Origin
) -> dict[str, bytes]:
    """By path, each group of files that `source` has, or else that `folder` has for this model."""
    places = [source] if source else []
    if storage.is_folder(folder) and not _holds_another_model(folder, config):
        places.append(Repository(folder, None))
    found: dict[str, bytes] = {}
    for group in _TOKENIZER, _PREPROCESSOR, *_GROUPS_OF_TASK.get(names.task, []):
        found |= next(filter(None, (_read_group(each, group) for each in places)), {})
    if names.task == "classification" and saved_config.is_same_head(origin.config, config):
        found |= next((_read_group(each, _RERANKER) for each in places if _is_reranker(each)), {})
    return found


def _is_reranker(repository: Repository) -> bool:
    """If so, its files say which function sentence-transformers applies to the logits."""
    return sentence_embeddings.model_settings(repository).get("model_type") == "CrossEncoder"


def _holds_another_model(folder: str, config: Config) -> bool:
    for place in folder, staging.set_aside(folder):
        if storage.is_file(storage.join(place, CONFIG)):
            with contextlib.suppress(ValueError):  # A damaged file says nothing.
                earlier = Repository(place, None).read_json(CONFIG)
                return any(earlier.get(x) != config.get(x) for x in ("model_type", "vocab_size"))
    return False


def _read_group(repository: Repository, group: Sequence[str]) -> dict[str, bytes]:
    paths = {name: path for name in group if (path := repository.find(name))}
    if paths and group is _TOKENIZER:
        root = storage.split(next(iter(paths.values())))[0]
        paths |= {name: storage.join(root, name) for name in _templates_in(root)}
    contents = {}
    for name, path in paths.items():
        with storage.plain_errors(f"Cannot read {path}"), storage.open_file(path, "rb") as stream:
            contents[name] = stream.read()
        if name.endswith("_config.json") and "auto_map" in (values := repository.read_json(name)):
            contents[name] = as_json(
                {key: values[key] for key in values if key != "auto_map"}, sort_keys=True
            )
    return contents


def _templates_in(folder: str) -> list[str]:
    names = storage.names_in(storage.join(folder, _TEMPLATES))
    return [f"{_TEMPLATES}/{name}" for name in names if name.endswith(".jinja")]


def unused_tensors(source: Repository, origin: Origin, names: Names) -> dict[str, np.ndarray]:
    """By key, what the origin has for `Head.unused`, if `source` holds that model's weights."""
    wanted = [x for x in origin.shapes if {x, x.rpartition(".")[0]} & set(names.head.unused)]
    if not (
        wanted
        and source.find(CONFIG)
        and saved_config.is_same_body(origin.config, source.read_json(CONFIG))
        and (source.find(WEIGHTS) or source.find(WEIGHTS + safetensors.INDEX_SUFFIX))
    ):
        return {}
    with open_weights(source.weights("model")) as file:
        stored = StoredModel(names.model_type, file, source.name)
        tensors = {key: stored.tensors.get(stored.prefix + key) for key in wanted}
        return {names.prefix + key: each.read() for key, each in tensors.items() if each}


def of_a_model(folder: str) -> Iterator[str]:
    """The paths of the files in a folder that would count as parts of a model saved there."""
    yield from (*_TOKENIZER, *_PREPROCESSOR, *_EMBEDDING, *_templates_in(folder), GENERATION)
    yield from (WEIGHTS, WEIGHTS + safetensors.INDEX_SUFFIX, sentence_embeddings.MODULES)
    for name in storage.names_in(folder):
        if safetensors.shard_names(WEIGHTS).fullmatch(name):
            yield name
        elif _STEP.fullmatch(name):
            yield from (f"{name}/{CONFIG}", f"{name}/{WEIGHTS}")
