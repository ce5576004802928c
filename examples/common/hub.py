"""Finds the files and the tokenizer of a published model."""

import sys
from pathlib import Path
from typing import Any

from common import extras


def file(name_or_folder: str, name: str) -> Path:
    """The file in that folder, or from huggingface.co. If there is none, the program ends."""
    folder = Path(name_or_folder).expanduser()
    if folder.is_dir():
        if not (folder / name).is_file():
            sys.exit(f"error: {folder} has no {name}.")
        return folder / name
    client = extras.require("huggingface_hub")
    try:
        return Path(client.hf_hub_download(name_or_folder, name))
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot get {name} of {name_or_folder}: {error}")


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
