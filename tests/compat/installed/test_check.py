import re
import textwrap
from pathlib import Path

import pytest

from sestet.__main__ import main

HEAD = "import numpy as np, sonnet as snt, tensorflow as tf\n"

# A comment is a pattern for the one finding on its line. Other lines must have none.
PROGRAMS = {
    "gone": """
        tf.estimator.Estimator(None)  # Estimator.*MonitoredTrainingSession
        tf.compat.v1.estimator.Estimator  # MonitoredTrainingSession
        import tensorflow_estimator  # MonitoredTrainingSession
        tf.contrib.seq2seq.BasicDecoder().step  # seq2seq is gone
        from tensorflow.contrib import (
            framework,
            cudnn_rnn,  # snt.LSTM
        )
        from tensorflow.examples.tutorials.mnist import input_data  # load_data
        snt.Conv4D  # public names
        np.rank  # numpy.rank is not in
        import tensorflow.python.no_such_file  # no_such_file is not in
        import numpy.f2py.__main__  # __main__
    """,
    "extra": r"""
        tf.layers.dense(tf.layers.dense(1, 2), 2)  # sestet\[legacy\]
        import tensorflow_probability  # sestet\[legacy\]
        import tensorflow.compat.v1 as v1
        v1.nn.rnn_cell.GRUCell  # sestet\[legacy\]
    """,
    "aliases": """
        def before():
            return cells.NASCell, cells.LSTMCell  # NASCell is gone
        cells = tf.contrib.rnn
        from tensorflow.contrib import layers
        def shadowed(layers, default=layers.conv2d):  # legacy
            cells = []
            return layers.append(cells.pop())
        [layers.pop() for layers in []], lambda layers: layers.pop()
        class Model:
            layers = []
            def build(self):
                self.x = layers.conv2d  # legacy
        tf.my_own_name = 1
    """,
    "python 2": """
        import cPickle  # pickle
        for i in xrange(3):  # range
            {}.iteritems()  # items
        import itertools, six
        itertools.izip  # zip
        six.iteritems({})
        from functools import reduce
        reduce(max, [1])
    """,
    "guarded": """
        try:
            import cPickle as pickle
        except:
            import pickle
        try:
            text = unicode
        except NameError:
            text = str
        text = unicode if six.PY2 else str
        if hasattr(tf, "estimator"):
            def train():
                tf.estimator.Estimator
        try:
            tf.estimator.Estimator  # gone
        except KeyboardInterrupt:
            pass
    """,
    "fine": """
        "tf.estimator is only named here \\d"
        import collections, inspect, never_installed
        from . import sibling
        from helpers import *
        from sonnet.python.modules.nets import mlp
        from sonnet.python.custom_getters.stop_gradient import stop_gradient
        from tensorflow.python.util import nest
        nest.is_sequence, np.int, collections.Iterable, inspect.getargspec, tf.flags.FLAGS.steps
        tf.contrib.layers.l2_regularizer, snt.nets.MLP, xrange
        raise SystemExit("It was run.")
    """,
}


@pytest.fixture
def check(capsys):
    def run(path):
        status, printed = main(["check", str(path)]), capsys.readouterr()
        return status, printed.out.splitlines()[:-1], printed.err

    return run


@pytest.mark.parametrize("name", PROGRAMS)
def test_findings_by_line(name, tmp_path, check):
    path, text = tmp_path / "program.py", HEAD + textwrap.dedent(PROGRAMS[name])
    path.write_text(text)
    lines = enumerate(text.splitlines(), start=1)
    expected = [f"{path}:{n}: .*{line.split('  # ')[1]}" for n, line in lines if "  # " in line]
    status, findings, _ = check(path)
    assert len(findings) == len(expected), findings
    for pattern, finding in zip(expected, findings, strict=True):
        assert re.match(pattern, finding)
    assert status == (1 if expected else 0)


def test_the_captioner_is_clean(check):
    assert check(Path(__file__).parents[1] / "captioner") == (0, [], "")


def test_a_folder(tmp_path, check):
    files = {
        "a/old.py": b"x = 1\r\nprint 'x'\r\n",
        "a/latin.py": b"# coding: latin-1\nx = '\xe9'\n",
        "b/marked.py": b"\xef\xbb\xbfimport Queue, StringIO\n",
        "b/StringIO.py": b"",
        "binary.py": b"\0\xff",
        ".hidden/old.py": b"print 1",
        "env/pyvenv.cfg": b"",
        "env/old.py": b"print 1",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "dangling.py").symlink_to("nowhere")
    status, findings, _ = check(tmp_path)
    places = [each.removeprefix(f"{tmp_path}/").split(": ")[0] for each in findings]
    assert (status, places) == (1, ["a/old.py:2", "b/marked.py:1", "binary.py:1", "dangling.py:1"])
    assert "Python 2" in findings[0]


@pytest.mark.parametrize(
    ("name", "message"), [("", "no .py files"), ("no.py", "No such"), ("a.ipynb", "nbconvert")]
)
def test_nothing_to_read_is_no_success(name, message, tmp_path, check):
    (tmp_path / "a.ipynb").write_text("{}")
    status, _, error = check(tmp_path / name)
    assert status == 2
    assert message in error
