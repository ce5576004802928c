"""Reads the text files that the examples learn from."""

import io
import json
import sys
from pathlib import Path


def read_text(path: Path, encoding: str | None) -> str:
    """Returns the file's text, or ends the program with the reason why it cannot be learned.

    Without an `encoding`, the file is UTF-8 unless its first bytes show UTF-16 or UTF-32.
    """
    advice = "If it is text, name its encoding, as in --encoding=cp1252 or --encoding=utf-16."
    try:
        data = path.read_bytes()
        text = io.TextIOWrapper(io.BytesIO(data), encoding or json.detect_encoding(data)).read()
    except UnicodeError as error:
        sys.exit(f"error: cannot read {path}: {error}. {advice}")
    except (OSError, LookupError) as error:
        sys.exit(f"error: {error}")
    if "\0" in text:
        sys.exit(f"error: {path} has null characters. {advice}")
    if len(text) < 2:
        sys.exit(f"error: {path} needs at least two characters to learn from.")
    return text
