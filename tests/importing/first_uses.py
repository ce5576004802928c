"""Ways to use the library before any more of it has been imported. Run as a script.

Each runs in a fork of a process that has only imported `sestet`. It prints what each raised.
"""

import concurrent.futures
import functools
import importlib
import inspect
import json
import os
import pickle
import pkgutil
import sys
import tempfile
import threading
import traceback
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet import _moved, _on_demand
from sestet._core import pickling

SOURCE = Path(snt.__file__).parent


def library_files():
    """The dotted paths of the library's files and folders, other than private ones."""
    paths = [file.relative_to(SOURCE).with_suffix("").parts for file in SOURCE.rglob("*.py")]
    paths = [path[:-1] if path[-1] == "__init__" else path for path in paths]
    public = [path for path in paths if path and not any(part[0] == "_" for part in path)]
    imported_whole = ("compat", "keras", "sonnet1")
    return sorted(".".join(path) for path in public if path[0] not in imported_whole)


def imported():
    return {
        name.removeprefix("sestet.")
        for name, module in sys.modules.items()
        if name.startswith("sestet.") and hasattr(module, "__file__")
    }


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


def only_what_is_used_is_imported():
    def folders():
        return {name.partition(".")[0] for name in imported() if "." in name} - {"_core"}

    inspect.getmodule(compile("", "nowhere.py", "exec"))  # It looks at every module.
    assert not folders()
    assert snt.nets.MLP([2])(tf.ones([1, 3])).shape == (1, 2)
    assert folders() == {"layers", "nets"}
    assert not {"layers.conv", "nets.transformer"} & imported()


def vars_and_dir_have_every_export():
    for folder in (snt.rnn, snt.custom_getters, snt.nets, snt):
        assert set(folder.__all__) <= set(vars(folder))
    assert set(snt.checkpoints.__all__) <= set(dir(snt.checkpoints))
    assert "compat" not in imported()


def _reach(path):
    found = functools.reduce(getattr, path.split("."), snt)
    assert found is sys.modules[f"sestet.{path}"]


def each_file_can_be_the_first_and_is_an_attribute():
    paths = [*library_files(), *_moved.MOVED]
    failures = {path: failure_in_a_fork(functools.partial(_reach, path)) for path in paths}
    assert not any(failures.values()), {path: text for path, text in failures.items() if text}


def former_files_have_their_names():
    from sestet.call_time import use_getter
    from sestet.checkpoints.weights import save_weights

    from sestet.rnn import hidden

    assert (use_getter, save_weights, hidden.GRU) == (snt.use_getter, snt.save_weights, snt.GRU)
    assert pickle.loads(b"csestet.layers.conv.dense\nConv2D\n.") is snt.Conv2D
    assert pkgutil.resolve_name("sestet.custom_getters.low_rank:lora") is snt.custom_getters.lora
    starred = {}
    exec("from sestet.gradients import *", starred)
    assert starred["clip_gradient"] is snt.clip_gradient
    assert "format_variables" in dir(snt.tables)


def other_names_are_missing_attributes():
    for space in (snt, snt.layers, snt.call_time):
        for name in ("nothing", "__pycache__", "conv.conv", ""):
            with pytest.raises(AttributeError, match=f"'{space.__name__}' has no attribute"):
                getattr(space, name)


def a_pickle_may_hold_any_kind():
    assert "lora" not in pickling._classes
    assert type(snt._unpickle("lora", 1)) is type(snt.custom_getters.lora(2))
    known = set(pickling._classes)
    for path in library_files():
        importlib.import_module(f"sestet.{path}")
    assert set(pickling._classes) == known
    with pytest.raises(snt.NotSupportedError, match=r"'hologram'.*Upgrade"):
        snt._unpickle("hologram", 1)


def a_keras_file_may_name_any_module():
    from sestet.interop import known_names

    assert known_names.find("snt.GRU") is snt.GRU


def importing_everything_is_silent_and_adds_no_op():
    with tf.Graph().as_default() as graph, tempfile.TemporaryFile() as said:
        os.dup2(said.fileno(), 1)
        os.dup2(said.fileno(), 2)
        _on_demand.import_all(snt)
        sys.stdout.flush()
        assert not said.tell()
    assert not graph.get_operations()
    tf.config.threading.set_inter_op_parallelism_threads(1)  # Raises once TensorFlow has started.


def the_first_use_may_be_in_a_trace():
    def build(x):
        ones = {"w": tf.ones_initializer()}
        return snt.Linear(2, initializers=ones, custom_getter=snt.custom_getters.lora(1))(x)

    net = snt.Module(build)
    np.testing.assert_array_equal(tf.function(net)(tf.ones([1, 3])), [[3, 3]])
    np.testing.assert_array_equal(net(tf.ones([1, 3])), [[3, 3]])


def _race(statements):
    sys.setswitchinterval(1e-6)
    start = threading.Barrier(len(statements))

    def run(statement):
        start.wait()
        exec(statement, {"snt": snt, "pickle": pickle})

    with concurrent.futures.ThreadPoolExecutor(len(statements)) as threads:
        list(threads.map(run, statements))


def threads_may_race_to_the_first_use():
    statements = [
        *("snt.LSTM", "from sestet.rnn.lstm import LSTM", "from sestet.rnn import GRU"),
        *("snt.custom_getters.lora", "snt.merge_lora", "snt.transforms.attaching"),
        *("snt.layers.spectral_norm", "snt.nets.ResNet", "snt.copy_variables", "vars(snt)"),
        r"pickle.loads(b'csestet.layers.conv.conv\nConv2D\n.')",
        r"pickle.loads(b'csestet.layers.conv.depthwise\nDepthwiseConv2D\n.')",
    ]
    for _ in range(5):
        assert not (failure := failure_in_a_fork(functools.partial(_race, statements))), failure


USES = [
    only_what_is_used_is_imported,
    vars_and_dir_have_every_export,
    each_file_can_be_the_first_and_is_an_attribute,
    former_files_have_their_names,
    other_names_are_missing_attributes,
    a_pickle_may_hold_any_kind,
    a_keras_file_may_name_any_module,
    importing_everything_is_silent_and_adds_no_op,
    the_first_use_may_be_in_a_trace,
    threads_may_race_to_the_first_use,
]

if __name__ == "__main__":
    print(json.dumps({use.__name__: failure_in_a_fork(use) for use in USES}))
