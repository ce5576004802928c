"""`check` finds a problem in just those programs that `run` stops in. Notebooks too."""

import os
import sys
import textwrap

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from sestet.__main__ import main

FILES = {
    "helper.py": "import tensorflow as tf\nSIZE = 3\nif __name__ == '__main__':\n    import absent",
    "stale.py": "from tensorflow.contrib import crf",
    "python2.py": "print 'x'",
    "package/__init__.py": "from .inner import *",
    "package/inner.py": "from . import leaf\nfrom .leaf import VALUE",
    "package/leaf.py": "VALUE = 1",
    "package/implicit.py": "import leaf",
    "package/climbs.py": "from .gone import x",
    "folder/deep.py": "",
    "lib/added.py": "",
    "site/library-1.dist-info/METADATA": "",
    "site/sound.py": "def seldom_used():\n    import absent",
    "site/unsound.py": "import tensorflow as tf\nassert tf.__version__ < '1.13', 'too new'",
}
RUN = [
    "import helper, folder.deep, sound",
    "from helper import SIZE, tf",
    "from package import VALUE, leaf\nfrom package.inner import *",
    "import sys\nsys.path.append('lib')\nimport added",
    "try:\n    import absent\nexcept ImportError:\n    import helper",
    "try:\n    import helper\nexcept ImportError:\n    import absent",
    "import sys\nif sys.version_info[0] == 2:\n    import cPickle",
    "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import absent",
    "import tensorflow as tf\nclass Mine(tf.estimator.Estimator): pass",
    "import tensorflow as tf\ntf.reduce_sum([1], keep_dims=True, reduction_indices=0)",
    "import numpy as np\nnp.histogram([1], normed=True)",
    "def f():\n    global late\n    late = 1\nf()\nprint(late, __file__)",
    "globals()['made'] = 1\nmade",
]
STOP = [
    "import absent",
    "import stale",
    "import python2",
    "from python2 import x",
    "import unsound",
    "import added",
    "import helper.part",
    "from helper import ABSENT",
    "from folder import absent",
    "import package.implicit",
    "import package.climbs",
    "from os import absent",
    "import string\nstring.letters",
    "try:\n    import absent\nexcept ImportError:\n    import stale",
    "try:\n    import absent\nexcept ImportError:\n    raise RuntimeError('Install it.')",
    "try:\n    import absent\nexcept ValueError:\n    pass",
    "import sys\nif sys.version_info.major > 2:\n    import absent",
    "import tensorflow as tf\ntf.estimator.Estimator(None)",
    "import tensorflow as tf\ntf.nn.relu([1], leak=0.1)",
    "undefined",
    "return",
]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", ["of the command", str(tmp_path / "site"), *sys.path])
    monkeypatch.setattr(sys, "path_importer_cache", {})
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setenv("MPLBACKEND", "pdf")
    yield tmp_path
    own = {name.partition("/")[0].removesuffix(".py") for name in FILES} - {"site"}
    for name in list(sys.modules):
        if name.partition(".")[0] in {*own, "added", "sound"}:
            del sys.modules[name]


@pytest.mark.parametrize(("code", "status"), [*((c, 0) for c in RUN), *((c, 1) for c in STOP)])
def test_check_foresees_what_run_does(code, status, project):
    (project / "program.py").write_text(code)
    assert (main(["check", "program.py"]), main(["run", "program.py"])) == (status, status)


def notebook(path, *cells, version=4, **metadata):
    code = [new_code_cell(textwrap.dedent(cell)) for cell in cells]
    nbformat.write(
        new_notebook(cells=[new_markdown_cell("# It's"), *code], metadata=metadata), path, version
    )
    return str(path)


@pytest.mark.parametrize("version", [3, 4])
def test_a_notebook_runs_in_its_folder_with_its_magics(version, project, capsys):
    path = notebook(
        project / "lib/n.ipynb",
        "%tensorflow_version 1.x\n%matplotlib inline\nimport sonnet as snt, added",
        "%%capture\nprint('hidden')\nsize = snt.Linear(3).output_size",
        "listed = !ls\nprint(__name__, size, 'added.py' in listed)",
        version=version,
    )
    assert main(["check", path]) == 0
    assert main(["run", path]) == 0
    assert capsys.readouterr().out == "0 problems in 2 files.\n__main__ 3 True\n"
    assert os.environ["MPLBACKEND"] == "agg"


def test_a_notebook_stops_at_its_first_error_and_check_names_the_place(project, capsys):
    cells = (
        "import tensorflow as tf",
        "\n%time 1\ntf.contrib.crf",
        "%%time\nxrange",
        "print('late')",
    )
    path = notebook(project / "n.ipynb", *cells)
    assert main(["check", path]) == 1
    places = [line.split(": ")[0] for line in capsys.readouterr().out.splitlines()[:-1]]
    assert places == [f"{path}:cell 3:3", f"{path}:cell 4:2"]
    assert main(["run", path]) == 1
    printed = capsys.readouterr()
    assert f'"{path}, cell 3", line 3' in printed.err
    assert "late" not in printed.out


def test_what_is_no_python_notebook_is_refused(project, capsys):
    (project / "text.ipynb").write_text("print('ran')")
    kernel = {"name": "ir", "display_name": "R", "language": "R"}
    assert main(["run", "text.ipynb"]) == 2
    assert main(["run", notebook(project / "r.ipynb", "x <- 1", kernelspec=kernel)]) == 2
    assert main(["run", notebook(project / "new.ipynb", "%tensorflow_version 2.x")]) == 1
    errors = capsys.readouterr().err
    for reason in ("not a Jupyter notebook", "notebook for R", "asks for TensorFlow 2"):
        assert reason in errors
