"""Every call written against Sonnet 1.36's public names still binds.

To record api.json, run `python -m tests.parity.signatures` on the old stack.
"""

import json

import pytest

import sestet.sonnet1 as snt
from tests.parity.signatures import ANY, API, look_up, parameters

RECORDED = json.loads(API.read_text())


@pytest.mark.parametrize("name", RECORDED)
def test_name_and_parameters(name):
    value, recorded = look_up(snt, name), RECORDED[name]
    if not recorded:
        return
    ours = parameters(value)
    assert [p[0] for p in ours[: len(recorded)]] == [p[0] for p in recorded]
    for old, new in zip(recorded, ours):
        if old[1:] == [ANY]:
            assert new[1:], f"{new[0]} lost its default"
        elif old[1:]:
            assert new == old
    assert all(p[1:] for p in ours[len(recorded) :]), "A new parameter must be optional."
