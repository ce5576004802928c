"""Importing `sestet`, and the names that it imports at their first use."""

import json
import os
import pickle
import subprocess
import sys

import cloudpickle
import pytest

import sestet as snt
from tests import processes
from tests.importing import first_uses


def test_an_unknown_name_is_a_missing_attribute():
    with pytest.raises(AttributeError, match="'sestet' has no attribute 'nothing'"):
        _ = snt.nothing


def test_a_function_that_uses_the_library_can_be_pickled():
    def exports():
        return snt.nets.MLP, snt.load_weights, snt.summary

    assert pickle.loads(cloudpickle.dumps(exports))() == exports()
    assert pickle.loads(pickle.dumps(exports())) == exports()


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="Each use runs in a fork.")
def test_any_use_may_be_the_first():
    command = [sys.executable, "-m", first_uses.__name__]
    printed = subprocess.check_output(
        command, env=processes.environment(processes.ROOT), timeout=600
    )
    assert json.loads(printed) == {use.__name__: "" for use in first_uses.USES}
