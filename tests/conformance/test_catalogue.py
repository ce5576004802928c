"""The catalogue is complete, its checks can fail, and the docs show its exceptions."""

import inspect
import json
from pathlib import Path

import pytest
import tensorflow as tf

import sestet as snt
from tests.conformance import checks, exceptions, sharded, wrapped_checks
from tests.conformance.catalogue import CATALOGUE, FIXTURES, VECTORS
from tests.conformance.entry import Entry
from tests.conformance.shipped import SHIPPED

MODULE_CLASSES = {
    prefix + name: value
    for prefix, namespace in [("", snt), ("nets.", snt.nets)]
    for name, value in inspect.getmembers(namespace, inspect.isclass)
    if issubclass(value, snt.AbstractModule | snt.Template) and not name.startswith("_")
}


def test_every_public_module_has_an_entry_of_its_class():
    assert {"Linear", "DenseFeatures", "nets.MLP"} <= MODULE_CLASSES.keys()
    assert not MODULE_CLASSES.keys() - CATALOGUE.keys(), "Add these to catalogue.py."
    for name, cls in MODULE_CLASSES.items():
        assert isinstance(CATALOGUE[name].make(), cls), name


def test_every_getter_has_an_entry():
    getters = {f"custom_getters.{name}" for name in snt.custom_getters.__all__}
    getters.remove("custom_getters.shard")  # It needs a mesh. test_mesh.py gives it every entry.
    assert not {*getters, "use_getter", "call_with"} - CATALOGUE.keys()


def test_the_recorded_keys_and_the_exceptions_name_only_entries():
    assert json.loads((FIXTURES / "keys.json").read_text()).keys() == CATALOGUE.keys()
    assert exceptions.WRAPPERS.keys() == wrapped_checks.CHECKS.keys()
    assert exceptions.MESHES.keys() == sharded.VARIANTS.keys()
    for limit in exceptions.LIMITS:
        assert limit.errors.keys() <= exceptions.TITLES.keys()
        for check in limit.errors:
            known = SHIPPED if check in exceptions.CONVERTERS else CATALOGUE
            assert set(limit.entries) <= known.keys()


def section_of_the_docs(heading):
    page = (Path(__file__).parents[2] / "docs" / "modes.md").read_text("utf-8")
    return page.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def test_the_docs_have_a_row_for_each_exception():
    table = exceptions.table_of_limits()
    assert f"\n\n{table}\n" in section_of_the_docs("The exceptions"), f"It should have:\n\n{table}"


def test_the_docs_promise_exactly_the_checks_that_have_no_exception():
    text = " ".join(section_of_the_docs("What always works").split())
    promised = {check for check, title in exceptions.TITLES.items() if title in text}
    limited = {check for limit in exceptions.LIMITS for check in limit.errors}
    assert promised == exceptions.TITLES.keys() - limited


class TwoFaced(snt.AbstractModule):
    """Differs in one respect when it is not run eagerly."""

    def __init__(self, respect):
        super().__init__()
        self._respect = respect

    def _build(self, x):
        respect = None if tf.executing_eagerly() else self._respect
        y = x * self.add_variable("other" if respect == "name" else "w", [3])
        calls = self.add_variable("calls", [], trainable=False, initializer=0.0)
        with tf.control_dependencies([calls.assign_add(float(respect != "state"))]):
            if respect == "gradient":
                return tf.stop_gradient(y)
            return y + (0.001 if respect == "output" else 0.0)


@pytest.mark.parametrize("check", [checks.graph, checks.function])
def test_a_difference_between_modes_is_noticed(check):
    check(Entry(lambda: TwoFaced(None), VECTORS))
    for respect in ["name", "output", "gradient", "state"]:
        with pytest.raises(AssertionError, match=r"Not equal|names differ"):
            check(Entry(lambda respect=respect: TwoFaced(respect), VECTORS))
