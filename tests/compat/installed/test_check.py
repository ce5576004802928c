import re
import textwrap
from pathlib import Path

import pytest

from sestet.__main__ import main

HEAD = "import numpy as np, sonnet as snt, tensorflow as tf\n"

# A comment is a pattern for the one finding on its line. Other lines must have none.
PROGRAMS = {
    "gone": """
        tf.contrib.crf.crf_log_likelihood().step  # crf is gone
        from tensorflow.contrib import (
            framework,
            cudnn_rnn,  # snt.LSTM
        )
        from tensorflow.examples.tutorials.word2vec import basic  # load_data
        snt.Conv4D  # public names
        np.rank  # numpy.rank is not in
        import tensorflow.python.no_such_file  # no_such_file is gone
        import numpy.f2py.__main__  # __main__
    """,
    "extra": r"""
        tf.layers.dense(tf.layers.dense(1, 2), 2)  # sestet\[legacy\]
        tf.estimator.Estimator(None)  # sestet\[legacy\]
        class Mine(tf.compat.v1.estimator.Estimator):
            MODE = tf.estimator.ModeKeys.TRAIN
        Mine()  # sestet\[legacy\]
        import tensorflow_estimator  # sestet\[legacy\]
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
        print(tf.my_own_name)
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
        import six, sys
        text = unicode if six.PY2 else str
        if not sys.version_info[:2] < (3, 0):
            import cPickle  # pickle
        if sys.platform == "sunos5" or sys.platform.startswith("win"):
            import msvcrt
        if hasattr(tf, "crf"):
            def train():
                tf.contrib.crf
        try:
            tf.contrib.crf  # gone
        except KeyboardInterrupt:
            pass
    """,
    "fine": """
        "tf.estimator is only named here \\d"
        import collections, inspect, this
        from os.path import *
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
        "broken.ipynb": b"{}",
        "deep.py": b"x = " + b"-" * 100_000 + b"1",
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
    unread = ["binary.py:1", "broken.ipynb:1", "dangling.py:1", "deep.py:1"]
    assert (status, places) == (1, ["a/old.py:2", "b/marked.py:1", *unread])
    assert all("cannot be read" in each for each in findings[3:])
    assert "Python 2" in findings[0]


@pytest.mark.parametrize(("name", "message"), [("", "no .py files"), ("no.py", "No such")])
def test_nothing_to_read_is_no_success(name, message, tmp_path, check):
    status, _, error = check(tmp_path / name)
    assert status == 2
    assert message in error


def test_long_chains_are_read_to_their_end(tmp_path, check):
    branches = "".join(f"elif x == {n}:\n    pass\n" for n in range(500))
    text = f"x = {' + '.join('1' * 900)}\nif x:\n    pass\n{branches}else:\n    xrange\n"
    (tmp_path / "long.py").write_text(text)
    assert check(tmp_path)[:2] == (1, [f"{tmp_path}/long.py:1005: xrange is Python 2. Use range."])


def test_a_finding_in_an_imported_file_names_that_file(tmp_path, check, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text("import model")
    Path("model.py").write_text("import train\nimport cPickle\nopen('ran', 'w')")
    assert check("train.py")[:2] == (1, ["model.py:2: cPickle is Python 2. Use pickle."])
    assert not Path("ran").exists()
