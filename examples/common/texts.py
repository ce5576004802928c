"""Reads the text files that the examples learn from."""

import sys
from pathlib import Path


def read_text(path: Path, encoding: str) -> str:
    """Returns the file's text, or ends the program with the reason why it cannot be learned."""
    advice = "If it is text, name its encoding, as in --encoding=cp1252 or --encoding=utf-16."
    try:
        text = path.read_text(encoding)
    except UnicodeError as error:
        sys.exit(f"error: cannot read {path}: {error}. {advice}")
    except (OSError, LookupError) as error:
        sys.exit(f"error: {error}")
    if "\0" in text:
        sys.exit(f"error: {path} has null characters. {advice}")
    if len(text) < 2:
        sys.exit(f"error: {path} needs at least two characters to learn from.")
    return text
