"""Comparing what modules and folders hold."""

import numpy as np

import sestet as snt


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def assert_same(module, expected, tolerance=0):
    actual, expected = map(snt.variables_by_path, (module, expected))
    assert actual.keys() == expected.keys()
    for path, variable in expected.items():
        assert actual[path].dtype == variable.dtype, path
        values = (np.asarray(each.numpy(), np.float64) for each in (actual[path], variable))
        np.testing.assert_allclose(*values, rtol=0, atol=tolerance, err_msg=path)
