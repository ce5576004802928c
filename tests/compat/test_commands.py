"""The command `sestet` and `install()`. Each process here costs an import of TensorFlow."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from sestet.__main__ import main
from tests.processes import environment

HERE = Path(__file__).parent
EXTRA = Path(os.environ.get("SESTET_LEGACY_PACKAGES", Path(sys.prefix, "legacy")))

NOTEBOOK = """
import builtins, collections, sys
plain_import = builtins.__import__
import sestet, sonnet, tensorflow as tf

assert "sestet.compat" not in sys.modules
assert callable(sestet.compat.install)
assert builtins.__import__ is plain_import and not hasattr(collections, "Iterable")
assert sonnet.__version__ == "2.0.2" and tf.executing_eagerly() and not hasattr(tf, "contrib")

sestet.compat.install()
hook = builtins.__import__
sestet.compat.install()
assert builtins.__import__ is hook

import sonnet as snt, tensorflow as tf
assert snt.__version__ == "1.36" and not tf.executing_eagerly()
tf.enable_eager_execution()
print(snt.Linear(1, initializers={"w": tf.ones_initializer()})(tf.ones([1, 3])).numpy())

from sestet.__main__ import main
main(["run", "leave.py"])
"""


def python(*arguments, cwd, path=()):
    variables = environment(*path, PYTHONDONTWRITEBYTECODE="1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)


def assert_tests_pass(*selection, cwd, path=()):
    (cwd / "pytest.ini").touch()
    options = ["-q", "-c", "pytest.ini", "--noconftest", "-p", "no:cacheprovider"]
    result = python("-m", "sestet", "run", "-m", "pytest", *options, *selection, cwd=cwd, path=path)
    assert result.returncode == 0, result.stdout + result.stderr


def test_an_old_program_restores_its_checkpoint_and_trains(tmp_path):
    result = python("-m", "sestet", "run", HERE / "captioner/program.py", "check", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stdout == "restored, predictions agree, training goes on\n"


def test_without_the_extra(tmp_path):
    # None in `sys.modules` hides a package, should the environment have it.
    hide = "dict.fromkeys(['tensorflow_probability', 'tf_keras', 'tf_slim'])"
    (tmp_path / "hide_extra.py").write_text(f"import sys\nsys.modules.update({hide})")
    selection = [HERE / "installed", "--ignore", HERE / "installed/test_with_extra.py"]
    assert_tests_pass("-p", "hide_extra", *selection, cwd=tmp_path)


@pytest.mark.skipif(not EXTRA.is_dir(), reason="See tests/compat/requirements-legacy.txt.")
def test_with_the_extra(tmp_path):
    assert_tests_pass(HERE / "installed/test_with_extra.py", cwd=tmp_path, path=[EXTRA])


def test_install_beside_sonnet_2_then_eager_execution_and_exit_status(tmp_path):
    (tmp_path / "sonnet.py").write_text("__version__ = '2.0.2'")
    (tmp_path / "leave.py").write_text("raise SystemExit(7)")
    result = python("-c", NOTEBOOK, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (7, "[[3.]]\n"), result.stderr


def test_inspect(capsys):
    assert main(["inspect", str(HERE / "captioner/model.ckpt")]) == 0
    assert "captioner/embed/embeddings" in capsys.readouterr().out


def test_inspect_of_no_checkpoint(tmp_path, capsys):
    assert main(["inspect", str(tmp_path / "nothing")]) == 2
    printed = capsys.readouterr()
    assert not printed.out
    assert "nothing" in printed.err
