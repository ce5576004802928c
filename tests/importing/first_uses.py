"""Ways to use the library before its lazy packages have been imported. Run as a script.

Each runs in a fork of a process that has only imported `sestet`. It prints what each raised.
"""

import concurrent.futures
import importlib
import json
import os
import pkgutil
import sys
import tempfile
import threading
import traceback

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet._core import pickling

LAZY = {"checkpoints", "compat", "nets", "report", "sonnet1"}


def imported_lazy_packages():
    return {name for name in LAZY if f"sestet.{name}" in sys.modules}


def failure_in_a_fork(function):
    """The traceback of `function`, or an empty string."""
    with tempfile.TemporaryFile("w+") as report:
        if not (child := os.fork()):
            try:
                function()
            except BaseException:
                traceback.print_exc(file=report)
                report.flush()
            os._exit(0)
        _, status = os.waitpid(child, 0)
        report.seek(0)
        return f"The process ended with status {status}." if status else report.read()


def a_lazy_package_is_imported_at_its_first_use():
    assert set(snt.__all__) <= set(dir(snt))
    assert not imported_lazy_packages()
    assert snt.nets.MLP([2])(tf.ones([1, 3])).shape == (1, 2)
    assert "nets" in imported_lazy_packages()
    for name in sorted(LAZY):
        assert getattr(snt, name) is sys.modules[f"sestet.{name}"]


def no_export_registers_the_keras_layer():
    exec("from sestet import *", {})
    assert "sestet.interop.module_layer" not in sys.modules


def a_pickle_may_hold_any_kind():
    with pytest.raises(snt.NotSupportedError, match=r"'hologram'.*Upgrade"):
        snt._unpickle("hologram", 1)
    searched = set(pickling._classes)
    for file in pkgutil.walk_packages(snt.__path__, "sestet."):
        if not file.name.startswith(("sestet.compat", "sestet.__main__")):
            importlib.import_module(file.name)
    assert set(pickling._classes) == searched


def a_keras_file_may_name_any_module():
    from sestet.interop import known_names

    assert known_names.find("snt.GRU") is snt.GRU


def importing_everything_is_silent_and_adds_no_op():
    with tf.Graph().as_default() as graph, tempfile.TemporaryFile() as said:
        os.dup2(said.fileno(), 1)
        os.dup2(said.fileno(), 2)
        exec("from sestet import *", {})
        sys.stdout.flush()
        assert not said.tell()
    assert not graph.get_operations()
    tf.config.threading.set_inter_op_parallelism_threads(1)  # Raises once TensorFlow has started.


def the_first_use_may_be_in_a_trace():
    def build(x):
        return snt.nets.MLP([2], initializers={"w": tf.ones_initializer()})(x)

    net = snt.Module(build)
    np.testing.assert_array_equal(tf.function(net)(tf.ones([1, 3])), [[3, 3]])
    np.testing.assert_array_equal(net(tf.ones([1, 3])), [[3, 3]])


def threads_may_race_to_the_first_use():
    names = ["nets", "load_weights", "save_weights", "copy_variables", "summary", "log_variables"]
    sys.setswitchinterval(1e-6)
    start = threading.Barrier(len(names))

    def use(name):
        start.wait()
        return getattr(snt, name)

    with concurrent.futures.ThreadPoolExecutor(len(names)) as threads:
        assert list(threads.map(use, names)) == [getattr(snt, name) for name in names]


USES = [
    a_lazy_package_is_imported_at_its_first_use,
    no_export_registers_the_keras_layer,
    a_pickle_may_hold_any_kind,
    a_keras_file_may_name_any_module,
    importing_everything_is_silent_and_adds_no_op,
    the_first_use_may_be_in_a_trace,
    threads_may_race_to_the_first_use,
]

if __name__ == "__main__":
    print(json.dumps({use.__name__: failure_in_a_fork(use) for use in USES}))
