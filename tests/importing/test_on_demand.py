"""Names that are imported at their first use."""

import ast
import importlib
import inspect
import json
import os
import pickle
import pkgutil
import subprocess
import sys

import pytest

import sestet as snt
from sestet import _on_demand
from tests import processes
from tests.importing import first_uses
from tests.importing.first_uses import SOURCE

FOLDERS = [
    path for path in first_uses.library_files() if (SOURCE / path.replace(".", "/")).is_dir()
]


@pytest.mark.parametrize("path", FOLDERS)
def test_a_folder_imports_none_of_its_files_itself(path):
    """If it did, two threads could each wait for the other's import."""
    folder = importlib.import_module(f"sestet.{path}")
    imports = [
        x for x in ast.parse(inspect.getsource(folder)).body if isinstance(x, ast.ImportFrom)
    ]
    assert {alias.name for each in imports for alias in each.names} <= {
        "TYPE_CHECKING",
        "_on_demand",
    }


@pytest.mark.parametrize("path", ["", *FOLDERS])
def test_no_export_has_the_name_of_a_file_which_would_replace_it(path):
    folder = importlib.import_module(f"sestet.{path}".rstrip("."))
    taken = {name for name, file in _on_demand._files_by_export(folder.__name__).items() if file}
    assert not taken & {file.name for file in pkgutil.iter_modules(folder.__path__)}


def test_a_folder_pickles_by_name():
    assert pickle.loads(pickle.dumps([snt, snt.nets])) == [snt, snt.nets]


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="Each use runs in a fork.")
def test_any_use_may_be_the_first():
    command = [sys.executable, "-m", first_uses.__name__]
    printed = subprocess.check_output(
        command, env=processes.environment(processes.ROOT), timeout=600
    )
    assert json.loads(printed) == {use.__name__: "" for use in first_uses.USES}
