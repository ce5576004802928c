"""Has the child processes that run this same Python install the old names too."""

import functools
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

_STARTUP = os.path.join(os.path.dirname(__file__), "startup")


def _additions(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that lead a child to `startup/sitecustomize.py`, and name this environment."""
    folders = environment.get("PYTHONPATH", "").split(os.pathsep)
    others = [] if folders == [""] else [folder for folder in folders if folder != _STARTUP]
    return {"PYTHONPATH": os.pathsep.join([_STARTUP, *others]), "SESTET_OLD_PREFIX": sys.prefix}


def _runs_this_python(command: object) -> bool:
    words = command if isinstance(command, list | tuple) else [command]
    return any(sys.executable in str(word) for word in words)


def pass_on() -> None:
    """Reaches the children that inherit the environment, and those of `subprocess` that do not."""
    os.environ.update(_additions(os.environ))
    plain_init = subprocess.Popen.__init__

    @functools.wraps(plain_init)
    def init(self: subprocess.Popen, args: Any, *more: Any, **options: Any) -> None:
        if _runs_this_python(args):
            given = os.environ if options.get("env") is None else options["env"]
            environment = {os.fsdecode(key): os.fsdecode(value) for key, value in given.items()}
            options["env"] = {**environment, **_additions(environment)}
        plain_init(self, args, *more, **options)

    subprocess.Popen.__init__ = init  # type: ignore[method-assign]
