import json
import sys

import numpy as np
import pytest

from sestet.__main__ import main

REPORT = """
import json, sys
import __main__
print(json.dumps([__name__, vars(__main__) is globals(), sys.argv, sys.path[0]]))
"""
ARGUMENTS = ["--help", "-m", "x", "--", "two words"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", ["the folder of the command", *sys.path])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app").mkdir()
    for name in ["report.py", "__main__.py"]:
        (tmp_path / "app" / name).write_text(REPORT)
    return tmp_path


@pytest.mark.parametrize(
    ("command", "argv0", "path0"),
    [
        (["app/report.py"], "app/report.py", "{}/app"),
        (["--", "app/report.py"], "app/report.py", "{}/app"),
        (["app"], "app", "app"),
        (["-m", "app.report"], "{}/app/report.py", "{}"),
    ],
)
def test_the_program_has_its_own_surroundings(command, argv0, path0, folder, capsys):
    assert main(["run", *command, *ARGUMENTS]) == 0
    expected = ["__main__", True, [argv0.format(folder), *ARGUMENTS], path0.format(folder)]
    assert json.loads(capsys.readouterr().out) == expected
    assert "the folder of the command" not in sys.path


@pytest.mark.parametrize(
    ("code", "cure"),
    [
        ("print 'x'", "2to3"),
        ("xrange(3)", "Use range"),
        ("import cPickle", "Use pickle"),
        ("{}.iteritems()", "Use .items()"),
        ("from itertools import izip", "Use zip"),
        ("import numpy; numpy.pmt", "release notes"),
        ("import numpy; numpy.ones(1, 'uint8') + 300", "Widen"),
        ("import numpy; numpy.shape([[1], []])", "dtype=object"),
        ("import numpy; numpy.eye(2)[[slice(1), 0]]", "tuple(index)"),
        ("import numpy; numpy.float32([1, numpy.ones(1)])", "array.item()"),
        ("import math, numpy; math.factorial(numpy.ones(1, int))", "array.item()"),
        ("import math; math.factorial(8 / 2)", "int(value)"),
        ("'%d' % 'text'", None),
        ("import numpy; numpy.ones(1)[0] = [1, 2]", None),
        ("import os; os.nothing", None),
        ("nothing", None),
        ("1 / 0", None),
    ],
)
def test_an_error_from_a_known_change_gives_the_cure(code, cure, folder, capsys):
    (folder / "program.py").write_text(code)
    assert main(["run", "program.py"]) == 1
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert last_line.startswith("sestet: ") == (cure is not None)
    assert (cure or "Error") in last_line


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="These still run.")
@pytest.mark.parametrize(
    "code",
    [
        "int({})",
        "float({})",
        "complex({})",
        "math.sqrt({})",
        "'%d' % {}",
        "'%.2f' % {}",
        "b'%f' % {}",
        "struct.pack('f', {})",
        "np.arange({})",
        "np.zeros(2)[0] = {}",
        "np.fromiter([{}], float)",
    ],
)
@pytest.mark.parametrize("array", ["np.array([2])", "np.matrix([[2.0]])"])
def test_an_array_of_one_element_as_a_number_gives_a_cure_that_works(code, array, folder, capsys):
    def run(value):
        (folder / "program.py").write_text(
            f"import math, struct, numpy as np\n{code.format(value)}"
        )
        return main(["run", "program.py"])

    assert run(array) == 1
    assert "Use array.item()" in capsys.readouterr().err.splitlines()[-1]
    assert run(f"{array}.item()") == 0


def test_a_traceback_shows_the_program_alone(folder, capsys):
    (folder / "first.py").write_text("import second")
    (folder / "second.py").write_text("raise ValueError('its own')")
    assert main(["run", "first.py"]) == 1
    lines = capsys.readouterr().err.splitlines()
    files = [line.split('"')[1] for line in lines if line.startswith("  File")]
    assert (files, lines[-1]) == (["first.py", f"{folder}/second.py"], "ValueError: its own")


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [([], 2, "Name a program"), (["no.py"], 2, "no.py"), (["-m", "no"], 1, "No module named no")],
)
def test_no_such_program(command, status, message, capsys):
    assert main(["run", *command]) == status
    assert message in capsys.readouterr().err
