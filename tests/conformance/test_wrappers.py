"""Every entry of the catalogue gives its eager result under every wrapper.

Each entry gets a sixth of the wrappers, in rotation. `make conformance` runs them all.
"""

import os

import pytest

from tests.conformance import wrapped_checks
from tests.conformance.catalogue import CATALOGUE
from tests.conformance.exceptions import expectation

CASES = [(name, check) for name in CATALOGUE for check in wrapped_checks.CHECKS]


@pytest.mark.parametrize(("name", "check"), CASES if os.getenv("CONFORMANCE_ALL") else CASES[::6])
def test_entry(name, check):
    with expectation(name, check):
        wrapped_checks.CHECKS[check](CATALOGUE[name])
