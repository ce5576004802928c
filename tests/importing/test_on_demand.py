"""Names that are imported at their first use."""

import ast
import inspect
import json
import os
import subprocess
import sys

import pytest

import sestet as snt
from sestet import _exports
from tests import processes
from tests.importing import first_uses


def test_type_checkers_see_the_names_that_are_imported_on_demand():
    (block,) = (node for node in ast.parse(inspect.getsource(snt)).body if isinstance(node, ast.If))
    declared = {node.module: {alias.name for alias in node.names} for node in block.body}
    assert declared.pop(None) == set(_exports.FOLDERS) & set(snt.__all__)
    assert declared == {file: set(names.split()) for file, names in _exports.FILES.items()}
    assert set().union(*declared.values()) <= set(snt.__all__)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Each use runs in a fork.")
def test_any_use_may_be_the_first():
    command = [sys.executable, "-m", first_uses.__name__]
    printed = subprocess.check_output(
        command, env=processes.environment(processes.ROOT), timeout=600
    )
    assert json.loads(printed) == {use.__name__: "" for use in first_uses.USES}
