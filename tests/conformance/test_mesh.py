"""Every entry of the catalogue gives its eager result on a mesh.

Each entry runs in a `tf.function` with the default spec, and some in one of the other variants.
`make conformance` runs them all.
"""

import pytest

from tests.conformance import sharded
from tests.conformance.catalogue import CATALOGUE
from tests.conformance.exceptions import expectation
from tests.conformance.test_wrappers import sample

USUAL, *OTHERS = sharded.VARIANTS


@pytest.mark.parametrize(("name", "variant"), sample([USUAL], every=1) + sample(OTHERS, every=17))
def test_entry(name, variant):
    with expectation(name, variant):
        sharded.check(CATALOGUE[name], **sharded.VARIANTS[variant])
