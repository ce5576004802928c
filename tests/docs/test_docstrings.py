"""Every public module class shows how it is used. The examples themselves run as doctests."""

import inspect

import pytest

import sestet as snt

MODULE_CLASSES = {
    prefix + name: value
    for prefix, namespace in [("", snt), ("nets.", snt.nets)]
    for name, value in inspect.getmembers(namespace, inspect.isclass)
    if issubclass(value, snt.AbstractModule) and not name.startswith("_")
}


def test_the_classes_are_found():
    assert {"Linear", "nets.MLP"} <= set(MODULE_CLASSES)


@pytest.mark.parametrize("name", MODULE_CLASSES)
def test_has_an_example(name):
    assert ">>>" in (MODULE_CLASSES[name].__doc__ or "")
