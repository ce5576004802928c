"""The environment of the Python processes that tests start."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[1]


def environment(*folders, **variables):
    """This process's, with Sestet and `folders` as the import path."""
    path = os.pathsep.join(map(str, [ROOT / ".dev", ROOT / "tests/startup", *folders]))
    return {**os.environ, "PYTHONPATH": path, **variables}
