"""Imports the packages that only the examples need."""

import importlib
import sys
from types import ModuleType


def require(name: str) -> ModuleType:
    """Returns the module `name`, or ends the program with the command that installs it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        sys.exit(
            f"error: this example needs {error.name}. "
            'In the Sestet checkout, run: pip install ".[examples]"'
        )
