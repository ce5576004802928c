"""The comparison notices each kind of difference, and a recording reads back whole."""

import numpy as np
import pytest

from tests.parity import answers

OUTPUT = np.array([1.0, -2.0], np.float32)
ANSWER = answers.Answer({"w:0": [[50, 4], "float32", True]}, {"w:0": 0.5}, {"output 0": OUTPUT})


@pytest.mark.parametrize(
    "change",
    [
        {"variables": {}},
        {"variables": {"w:0": [[50, 4], "float32", False]}},
        {"initial_rms": {"w:0": 0.6}},
        {"initial_rms": {"w:0": np.nan}},
        {"arrays": {}},
        {"arrays": {"output 0": OUTPUT + 1e-3}},
        {"arrays": {"output 0": OUTPUT * np.nan}},
        {"arrays": {"output 0": OUTPUT[None]}},
        {"arrays": {"output 0": OUTPUT.astype(np.float64)}},
    ],
)
def test_a_difference_is_noticed(change):
    with pytest.raises(AssertionError):
        answers.assert_agrees(ANSWER._replace(**change), ANSWER)


def test_a_recording_reads_back(tmp_path):
    answers.write("group", {"group.case": ANSWER, "group.misuse": "KeyError"}, tmp_path)
    read = answers.read("group", tmp_path)
    assert read["group.misuse"] == "KeyError"
    answers.assert_agrees(ANSWER, read["group.case"])
