"""Child processes. tests/compat/programs has one that `multiprocessing` starts."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

IS_OLD = "import collections; print(hasattr(collections, 'Iterable'))"


def output(*command, **options):
    result = subprocess.run(*command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_a_child_with_an_environment_of_its_own_gets_the_old_packages():
    code = (
        "import keras, numpy as np, tensorflow as tf, sonnet as snt\n"
        "print(tf.__version__, snt.__version__, np.int, tf.executing_eagerly())"
    )
    environment = {"PYTHONPATH": os.environ["PYTHONPATH"].partition(os.pathsep)[2]}
    assert (
        output([sys.executable, "-c", code], env=environment) == "1.15.5 1.36 <class 'int'> False"
    )


def test_a_child_imports_no_library_before_its_program_does():
    code = (
        "import sys\n"
        "print({'numpy', 'tensorflow'} & set(sys.modules))\n"
        "import numpy\n"
        "print(numpy.vstack(iter([1, 2])).shape, 'tensorflow' in sys.modules)"
    )
    assert output([sys.executable, "-c", code]) == "set()\n(2, 1) False"


def test_a_shell_and_a_child_pass_it_on():
    inner = shlex.join([sys.executable, "-c", IS_OLD])
    assert output([sys.executable, "-c", f"import os; os.system({inner!r})"]) == "True"


def test_the_installations_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    assert output([sys.executable, "-c", IS_OLD], env={"PYTHONPATH": str(tmp_path)}) == "mine\nTrue"


def test_another_python_is_left_alone():
    other = Path(sys.base_prefix, "bin/python3")
    if sys.base_prefix == sys.prefix or not other.exists():
        pytest.skip("It takes a virtual environment to have two Pythons.")
    assert output([other, "-c", IS_OLD]) == "False"


def test_another_command_keeps_the_environment_that_it_is_given():
    assert output(["/usr/bin/env"], env={"ONLY": "this"}) == "ONLY=this"
