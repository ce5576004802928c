"""The files of a published model: in a folder, or on the Hugging Face Hub."""

import importlib
import json
import os
import re
from types import ModuleType
from typing import Any, TypeAlias

import tensorflow as tf

Json: TypeAlias = Any
Location: TypeAlias = str | os.PathLike[str]

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


class Repository:
    """Finds files, and downloads only those that are asked for. It never imports or unpickles."""

    def __init__(self, name_or_folder: Location, revision: str | None) -> None:
        self.name, self._revision = os.path.expanduser(name_or_folder), revision
        self._absence: Exception | None = None  # Why the Hub's client did not find a file.
        self._is_folder = tf.io.gfile.isdir(self.name)
        if self._is_folder and revision is not None:
            raise ValueError(f"{self.name} is a folder, so it has no revision {revision!r}.")
        is_name = isinstance(name_or_folder, str) and _HUB_NAME.fullmatch(self.name)
        if not self._is_folder and (not is_name or os.path.exists(self.name)):
            raise FileNotFoundError(
                f"{self.name} is neither a folder nor a name such as 'distilbert/distilgpt2'."
            )

    def find(self, file: str) -> str | None:
        """The path of a file, or None if there is no such file."""
        if self._is_folder:
            path = os.path.join(self.name, file)
            return path if tf.io.gfile.exists(path) else None
        hub = _hub()
        try:
            path = hub.hf_hub_download(self.name, file, revision=self._revision)
        except hub.errors.EntryNotFoundError as error:
            self._absence = error
            return None
        # The cache names the folder after the commit. Take all further files from that one.
        self._revision = os.path.basename(os.path.dirname(path))
        return str(path)

    def _missing(self, what: str, advice: str = "") -> FileNotFoundError:
        where = "" if self._is_folder else " on the Hugging Face Hub or in its cache"
        error = FileNotFoundError(f"Found no {what} for {self.name}{where}. {advice}".strip())
        error.__cause__ = self._absence
        return error

    def read_json(self, file: str) -> dict[str, Json]:
        """The object in a JSON file."""
        path = self.find(file)
        if path is None:
            raise self._missing(file, "" if self._is_folder else "Check the name and revision.")
        try:
            with tf.io.gfile.GFile(path, "rb") as stream:
                values = json.loads(stream.read())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is not valid JSON: {error}") from None
        if not isinstance(values, dict):
            raise ValueError(f"{path} must hold a JSON object, but has a {type(values).__name__}.")
        return values

    def weights(self, stem: str) -> str:
        """The path of `stem.safetensors`, or of the index of its shards once they are all there."""
        whole, index = f"{stem}.safetensors", f"{stem}.safetensors.index.json"
        if path := self.find(whole):
            return path
        if (path := self.find(index)) is None:
            raise self._missing(
                f"{whole} or {index}",
                "PyTorch's .bin files are not read, since they can run code. Load those with "
                "PyTorch, and write them again with save_pretrained.",
            )
        shards = self.read_json(index).get("weight_map")
        for shard in sorted(set(map(str, shards.values()))) if isinstance(shards, dict) else ():
            if os.path.basename(shard) != shard or self.find(shard) is None:
                raise self._missing(f"shard {shard!r} beside {index}")
        return path


def _hub() -> ModuleType:
    try:
        importlib.import_module("huggingface_hub.errors")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "There is no such folder, and loading by name needs huggingface_hub. Run: "
            "pip install huggingface_hub",
            name=error.name,
        ) from None
    return importlib.import_module("huggingface_hub")
