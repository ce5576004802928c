"""The command `sestet` and `install()`. Each process here costs an import of TensorFlow."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from sestet.__main__ import main
from sestet.compat.namespaces import LEGACY_PACKAGES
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

from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance(ipython_dir=".")
shell.run_cell("%load_ext sestet").raise_error()
hook = builtins.__import__
sestet.compat.install()
assert builtins.__import__ is hook is not plain_import

import sonnet as snt, tensorflow as tf
assert snt.__version__ == "1.36" and not tf.executing_eagerly()
shell.run_cell("xrange")

from sestet.__main__ import main
eager_program, eager_tests = sys.argv[1:]
assert main(["run", eager_program]) == 0
import pytest
options = ["-q", "-c", "pytest.ini", "--noconftest", "-p", "no:cacheprovider"]
assert pytest.main([*options, eager_tests]) == 0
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
    hide = f"dict.fromkeys({LEGACY_PACKAGES})"
    (tmp_path / "hide_extra.py").write_text(f"import sys\nsys.modules.update({hide})")
    others = [f"--ignore={HERE}/installed/test_{name}.py" for name in ("eager", "with_extra")]
    assert_tests_pass("-p", "hide_extra", HERE / "installed", *others, cwd=tmp_path)


@pytest.mark.skipif(not EXTRA.is_dir(), reason="See tests/compat/requirements-legacy.txt.")
def test_with_the_extra(tmp_path):
    assert_tests_pass(HERE / "installed/test_with_extra.py", cwd=tmp_path, path=[EXTRA])


def test_the_extension_beside_sonnet_2_then_eager_execution_and_exit_status(tmp_path):
    (tmp_path / "sonnet.py").write_text("__version__ = '2.0.2'")
    (tmp_path / "leave.py").write_text("raise SystemExit(7)")
    (tmp_path / "pytest.ini").touch()
    eager = HERE / "programs/eager_collections.py", HERE / "installed/test_eager.py"
    result = python("-c", NOTEBOOK, *eager, cwd=tmp_path)
    assert result.returncode == 7, result.stdout + result.stderr
    assert "sestet: xrange is Python 2" in result.stderr


def test_inspect(capsys):
    assert main(["inspect", str(HERE / "captioner/model.ckpt")]) == 0
    assert "captioner/embed/embeddings" in capsys.readouterr().out


def test_inspect_of_no_checkpoint(tmp_path, capsys):
    assert main(["inspect", str(tmp_path / "nothing")]) == 2
    printed = capsys.readouterr()
    assert not printed.out
    assert "nothing" in printed.err
