"""Finds the files of a published model."""

import sys
from pathlib import Path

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
