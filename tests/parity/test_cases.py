"""Sestet gives the answers that Sonnet 1.36 gave."""

import functools

import pytest
import tensorflow as tf

import sestet.sonnet1 as snt
from tests.parity import answers, catalog, running

MAX_GROUP_BYTES = 300_000
GROUPS = {group: catalog.load_group(snt, group) for group in catalog.group_names()}
ENTRIES = [entry for entries in GROUPS.values() for entry in entries.values()]

read_once = functools.lru_cache(maxsize=None)(answers.read)


def recorded(entry):
    return read_once(entry.name.partition(".")[0])[entry.name]


def in_mode(case, mode):
    marks = []
    if mode == "xla" and case.no_xla:
        marks = [pytest.mark.xfail(reason=case.no_xla, raises=tf.errors.OpError, strict=True)]
    if mode != case.modes[0] and not case.name.startswith("core."):
        marks.append(pytest.mark.slow)
    return pytest.param(case, mode, id=f"{case.name}-{mode}", marks=marks)


@pytest.mark.parametrize(
    ("case", "mode"),
    [in_mode(e, mode) for e in ENTRIES if isinstance(e, catalog.Case) for mode in e.modes],
)
def test_case(case, mode):
    expected = recorded(case)
    if mode != "graph":
        kept = {k: v for k, v in expected.arrays.items() if not k.startswith(answers.COLLECTION)}
        expected = expected._replace(arrays=kept)
    answers.assert_agrees(running.run_case(case, mode), expected)


@pytest.mark.parametrize(
    "misuse", [pytest.param(e, id=e.name) for e in ENTRIES if isinstance(e, catalog.Misuse)]
)
def test_misuse(misuse):
    expected, error = recorded(misuse), running.run_misuse(misuse)
    if expected not in [cls.__name__ for cls in type(error).__mro__]:
        raise AssertionError(f"Sonnet 1.36 raises {expected}, but got {error!r}.") from error


@pytest.mark.parametrize("group", GROUPS)
def test_recording_is_current_and_small(group):
    assert set(read_once(group)) == set(GROUPS[group]), "Record the group again."
    size = sum(path.stat().st_size for path in answers.RECORDED.glob(f"{group}.*"))
    assert size <= MAX_GROUP_BYTES, "Use smaller inputs and modules."
