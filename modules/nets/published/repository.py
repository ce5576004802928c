"""The files of a published model: in a folder, or on the Hugging Face Hub."""

import contextlib
import importlib
import json
import os
import re
from pathlib import Path, PureWindowsPath
from types import ModuleType
from typing import Any, TypeAlias
from urllib.parse import quote

import tensorflow as tf

Json: TypeAlias = Any
Location: TypeAlias = str | os.PathLike[str]

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


class Repository:
    """Finds files, and downloads only those that are asked for. It never imports or unpickles.

    Attributes:
        name: The folder, or the name on the Hub.
        revision: The commit that all files come from, which is that of the first file found.
            It is None until then, and for a folder.
    """

    def __init__(self, name_or_folder: Location, revision: str | None) -> None:
        self.name, self._requested_revision = os.path.expanduser(name_or_folder), revision
        self.revision: str | None = None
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
        """The path of a file, such as `1_Pooling/config.json`, or None if there is no such file.

        With `HF_HUB_OFFLINE=1`, a file that is not in the cache counts as absent.

        Raises:
            ConnectionError: The Hub cannot be reached, and the cache has neither the file nor a
                record of its absence.
        """
        relative = PureWindowsPath(file)  # It knows both kinds of slash, and drives.
        if relative.anchor or ".." in relative.parts or not relative.parts:
            raise ValueError(f"{file!r} is not the path of a file inside {self.name}.")
        if self._is_folder:
            path = os.path.join(self.name, *relative.parts)
            return path if tf.io.gfile.exists(path) else None
        downloaded = self._download(relative.as_posix())
        if downloaded is not None:
            # The cache names the folder after the commit. Take all further files from that one.
            self.revision = Path(downloaded).parents[len(relative.parts) - 1].name
        return downloaded

    def _download(self, file: str) -> str | None:
        hub, revision = _hub(), self.revision or self._requested_revision
        if self.revision and self._client_saw_absence(file):  # A commit never gains a file.
            return None
        try:
            return str(hub.hf_hub_download(self.name, file, revision=revision))
        except hub.errors.LocalEntryNotFoundError as error:  # The Hub itself gave no answer.
            cause, marker = error.__cause__ or error, self._absence_marker(file)
            if _status(cause) == 404:  # A mirror's answer, of which the client keeps no record.
                if marker:
                    with contextlib.suppress(OSError):  # The cache may be read-only.
                        marker.mkdir(parents=True, exist_ok=True)
            elif not (
                hub.constants.HF_HUB_OFFLINE
                or self._client_saw_absence(file)
                or (marker and marker.exists())
            ):
                raise self._failure(file, cause) from error
            self._absence = error
        except hub.errors.EntryNotFoundError as error:
            self._absence = error
        except hub.errors.HFValidationError:
            raise
        except Exception as error:  # Each version of the client has its own HTTP library.
            is_network = isinstance(error, ConnectionError | TimeoutError)
            if isinstance(error, OSError) and isinstance(error.errno, int) and not is_network:
                raise  # Such as a full disk.
            raise self._failure(file, error) from error
        return None

    def _client_saw_absence(self, file: str) -> bool:
        hub, revision = _hub(), self.revision or self._requested_revision
        cached = hub.try_to_load_from_cache(self.name, file, revision=revision)
        return cached is hub._CACHED_NO_EXIST  # The client exports and documents this name.

    def _absence_marker(self, file: str) -> Path | None:
        """A path that exists if a mirror has said that the pinned commit lacks `file`."""
        if self.revision is None:
            return None
        folder = Path(_hub().constants.HF_ASSETS_CACHE, "sestet", "absent")
        return folder / self.revision / quote(file, safe="")

    def _failure(self, file: str, error: BaseException) -> OSError:
        """The error to raise for a request that failed with `error`."""
        errors, log_in = _hub().errors, "set HF_TOKEN to a token that may read it."
        status = _status(error)
        if isinstance(error, errors.GatedRepoError):
            return PermissionError(
                f"{self.name} is gated. Ask for access at https://huggingface.co/{self.name}, "
                f"and {log_in}"
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return FileNotFoundError(
                f"{self.name} has no revision {self.revision or self._requested_revision!r} on the "
                "Hugging Face Hub. A revision is a branch, a tag or a commit."
            )
        if isinstance(error, errors.RepositoryNotFoundError):
            return FileNotFoundError(
                f"{self.name} is neither a folder nor a model on the Hugging Face Hub. Check the "
                f"name. If the model is private, {log_in}"
            )
        if status in (401, 403):
            return PermissionError(
                f"The Hugging Face Hub refused access to {file} of {self.name} (HTTP {status}). "
                f"Check the name, and {log_in}"
            )
        reason = f"HTTP {status}" if status else f"{type(error).__name__}: {error}"
        return ConnectionError(
            f"The Hugging Face Hub cannot be reached ({reason}), and its cache cannot answer for "
            f"{file} of {self.name}. Try again later, or set HF_HUB_OFFLINE=1 to use only the "
            "files that are in the cache."
        )

    def _missing(self, what: str, advice: str = "") -> FileNotFoundError:
        where = "" if self._is_folder else " on the Hugging Face Hub or in its cache"
        if not self._is_folder and _hub().constants.HF_HUB_OFFLINE:
            advice = f"HF_HUB_OFFLINE is set, so only the cache was searched. {advice}"
        error = FileNotFoundError(f"Found no {what} for {self.name}{where}. {advice}".strip())
        error.__cause__ = self._absence
        return error

    def read_json(self, file: str, kind: type = dict) -> Json:
        """The object in a JSON file, or the list if that is the `kind`."""
        path = self.find(file)
        if path is None:
            raise self._missing(file, "" if self._is_folder else "Check the name and revision.")
        try:
            with tf.io.gfile.GFile(path, "rb") as stream:
                values = json.loads(stream.read())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is not valid JSON: {error}") from None
        if not isinstance(values, kind):
            wanted = "object" if kind is dict else "list"
            raise ValueError(
                f"{path} must hold a JSON {wanted}, but has a {type(values).__name__}."
            )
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


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def as_json(values: Json, sort_keys: bool = False) -> bytes:
    """The content of a file of settings."""
    return (json.dumps(values, indent=2, sort_keys=sort_keys) + "\n").encode()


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
