"""The environment of the Python processes that tests start, and what they print."""

import os
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]

# What TensorFlow's C++ code logs depends on the CPU, and no setting silences all of it.
_TENSORFLOW_LOG = re.compile(
    r"[IWEF]\d{4} [\d:.]+ +\d+ \S+:\d+\] "
    r"|\d{4}-\d\d-\d\d [\d:.]+: [IWEF] \S+:\d+\] "
    r"|WARNING: All log messages before absl::InitializeLog"
    r"|To enable the following instructions: "
)


def environment(*folders, **variables):
    """This process's, with Sestet and `folders` as the import path."""
    path = os.pathsep.join(map(str, [ROOT / ".dev", ROOT / "tests/startup", *folders]))
    return {**os.environ, "PYTHONPATH": path, **variables}


def own_lines(stderr):
    """The lines that a program wrote to stderr, without TensorFlow's notices about the machine."""
    return [line for line in stderr.splitlines() if not _TENSORFLOW_LOG.match(line)]
