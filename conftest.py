"""Set-up that has to come before TensorFlow is imported."""

import os
import runpy
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# The models are tiny, and there is a test process on every core: more threads would only spin.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
runpy.run_path(str(Path(__file__).parent / "tests/startup/sitecustomize.py"))

# This folder is no package. To reach it, pytest would import all of Sestet again under another
# name, and coverage would then take the files for strangers.
collect_ignore = [".dev/sestet/compat/startup"]
collect_ignore_glob = ["bazel-*", "examples/bazel_project"]  # Bazel's outputs, and its example.


def pytest_configure(config):
    """The process that only hands out tests to others need not wait for TensorFlow."""
    if hasattr(config, "workerinput") or not config.getoption("numprocesses", None):
        config.pluginmanager.import_plugin("tests.fixtures")
