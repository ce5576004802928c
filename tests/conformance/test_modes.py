"""Every entry of the catalogue gives its eager result in every other mode, and after saving."""

import pickle
import subprocess
import sys
import traceback

import pytest

from tests.conformance import checks, results
from tests.conformance.catalogue import CATALOGUE
from tests.conformance.exceptions import CHECKS, expectation
from tests.processes import ROOT, environment

IN_OTHER_PROCESSES = ("v1", "saved_model")


@pytest.mark.parametrize("check", [check for check in CHECKS if check not in IN_OTHER_PROCESSES])
@pytest.mark.parametrize("name", CATALOGUE)
def test_entry(name, check):
    with expectation(name, check):
        getattr(checks, check)(CATALOGUE[name])


# A process costs an import of TensorFlow, so each of these is one test for all entries.


def test_with_v2_behaviour_off(tmp_path):
    outcomes = outcomes_of("old_behaviour", tmp_path / "outcomes")
    assert_all_pass("v1", outcomes, results.reference)


def test_saved_models_predict_without_sestet(tmp_path):
    requests, outcomes = {}, {}
    for index, (name, entry) in enumerate(CATALOGUE.items()):
        folder = str(tmp_path / str(index))
        try:
            results.export(entry, results.connected(entry), folder)
            requests[name] = folder, entry.example()
        except Exception as error:
            outcomes[name] = error
    (tmp_path / "requests").write_bytes(pickle.dumps(requests))
    outcomes |= outcomes_of("serve", tmp_path / "requests", tmp_path / "outcomes")
    assert_all_pass("saved_model", outcomes, lambda entry: results.reference(entry).outputs)


def outcomes_of(program, *files):
    command = [sys.executable, "-m", f"tests.conformance.{program}", *files]
    subprocess.run(command, env=environment(ROOT), check=True)
    return pickle.loads(files[-1].read_bytes())


def assert_all_pass(check, outcomes, expected):
    failures = []
    for name, entry in CATALOGUE.items():
        try:
            with expectation(name, check):
                if isinstance(outcomes[name], Exception):
                    raise outcomes[name]
                results.assert_same(entry, outcomes[name], expected(entry))
        except (Exception, pytest.fail.Exception):
            failures.append(f"{name}: {traceback.format_exc()}")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
