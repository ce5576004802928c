import gzip
import runpy
import struct
import subprocess
import sys

import numpy as np
import pytest
from absl import flags, logging

from tests.processes import ROOT, environment


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    """Runs the `main` of a program of examples/ in `tmp_path`, and returns what it printed.

    A process for each would spend most of its time importing TensorFlow.
    """
    monkeypatch.chdir(tmp_path)
    known_flags, verbosity = set(flags.FLAGS), logging.get_verbosity()

    def run(name, *arguments):
        main = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]
        main(flags.FLAGS([name, *arguments]))
        return capsys.readouterr()

    yield run
    flags.FLAGS.remove_flag_values(set(flags.FLAGS) - known_flags)
    logging.set_verbosity(verbosity)


@pytest.fixture
def launch_example(tmp_path):
    """Runs a program of examples/ in `tmp_path` as a user does, in a process of its own."""

    def launch(name, *arguments):
        return subprocess.run(
            [sys.executable, ROOT / "examples" / f"{name}.py", *arguments],
            cwd=tmp_path,
            env=environment(),
            capture_output=True,
            text=True,
            timeout=300,
        )

    return launch


@pytest.fixture
def write_idx():
    """Writes an array as an IDX file, gzipped if the name says so."""

    def write(path, array):
        content = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        content += array.astype(np.uint8).tobytes()
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)

    return write


@pytest.fixture
def stripes(tmp_path, write_idx):
    """A folder of noisy 5 by 7 images, labelled by their bright row. Only `train` is gzipped."""
    folder, generator = tmp_path / "stripes", np.random.default_rng(0)
    folder.mkdir()
    for split, count, suffix in [("train", 60, ".gz"), ("t10k", 20, "")]:
        labels, images = np.arange(count) % 3, generator.integers(50, size=(count, 5, 7))
        images[np.arange(count), labels] = 255
        write_idx(folder / f"{split}-images-idx3-ubyte{suffix}", images)
        write_idx(folder / f"{split}-labels-idx1-ubyte{suffix}", labels)
    return folder
