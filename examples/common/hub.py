"""Finds the files and the tokenizer of a published model."""

import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from common import extras


def _find(name_or_folder: str, name: str) -> Path:
    folder = Path(name_or_folder).expanduser()
    if folder.is_dir():
        if not (folder / name).is_file():
            raise FileNotFoundError(f"{folder} has no {name}.")
        return folder / name
    client = extras.require("huggingface_hub")
    try:
        return Path(client.hf_hub_download(name_or_folder, name))
    except (OSError, ValueError, client.errors.EntryNotFoundError) as error:
        kind = FileNotFoundError if isinstance(error, client.errors.EntryNotFoundError) else OSError
        raise kind(f"cannot get {name} of {name_or_folder}: {error}") from None


def file(name_or_folder: str, name: str) -> Path:
    """The file in that folder, or from huggingface.co. If there is none, the program ends."""
    try:
        return _find(name_or_folder, name)
    except OSError as error:
        sys.exit(f"error: {error}")


def optional_file(name_or_folder: str, name: str) -> Path | None:
    """The file in that folder or from huggingface.co, or None if there is no such file."""
    try:
        return _find(name_or_folder, name)
    except FileNotFoundError:
        return None


def settings(name_or_folder: str, name: str) -> dict[str, Any]:
    """What a JSON file holds, or nothing if there is no such file."""
    path = optional_file(name_or_folder, name)
    try:
        values = json.loads(path.read_bytes()) if path else {}
    except ValueError as error:
        sys.exit(f"error: {path} is not valid JSON: {error}")
    return values if isinstance(values, dict) else sys.exit(f"error: {path} is not a JSON object.")


def tokenizer(name_or_folder: str, max_length: int | None = None) -> Any:
    """The model's tokenizer. It never pads, and it cuts texts only if `max_length` is given."""
    tokenizers = extras.require("tokenizers")
    loaded = tokenizers.Tokenizer.from_file(str(file(name_or_folder, "tokenizer.json")))
    if hasattr(loaded, "compile"):
        loaded.padding = None
        loaded.truncation = tokenizers.Truncation(max_length) if max_length else None
        return loaded.compile()
    # Release 0, which Python 3.10 and transformers need.
    loaded.no_padding()
    loaded.no_truncation()
    if max_length:
        loaded.enable_truncation(max_length)
    return loaded


def decoder(tokenizer: Any) -> Callable[[int], str | None]:
    """A function from each next token to its text, which is None until a character is whole."""
    if hasattr(tokenizer, "decode_stream"):
        return tokenizer.decode_stream(skip_special_tokens=True).step
    stream = extras.require("tokenizers.decoders").DecodeStream(skip_special_tokens=True)
    return functools.partial(stream.step, tokenizer)  # Release 0.
