"""Every entry of the catalogue gives its eager result under every wrapper.

Each entry gets a sixth of the wrappers, in rotation. `make conformance` runs them all.
"""

import os

import pytest

from tests.conformance import adapted, wrapped_checks
from tests.conformance.catalogue import CATALOGUE
from tests.conformance.exceptions import expectation


def sample(checks, every):
    """Pairs of an entry and a check: one in `every`, or all of them for `make conformance`."""
    every = 1 if os.getenv("CONFORMANCE_ALL") else every
    return [
        (name, check)
        for turn, name in enumerate(CATALOGUE)
        for check in list(checks)[turn % every :: every]
    ]


@pytest.mark.parametrize(("name", "check"), sample(wrapped_checks.CHECKS, every=6))
def test_entry(name, check):
    with expectation(name, check):
        wrapped_checks.CHECKS[check](CATALOGUE[name])


@pytest.mark.parametrize(("name", "mode"), sample(adapted.MODES, every=15))
def test_an_adapted_entry_in_a_mode(name, mode):
    with expectation(name, mode):
        adapted.in_mode(mode, CATALOGUE[name])
