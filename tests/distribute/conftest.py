import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.processes import ROOT, environment

PATIENCE = 300  # Seconds. Only a hang should reach it, however busy the machine is.


class Program:
    """A Python program in a process group of its own, with its output in a file."""

    def __init__(self, arguments, log):
        variables = environment(ROOT / "examples", ROOT)
        variables.pop("TF_CONFIG", None)
        self._log = Path(log.name)
        self.process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=ROOT,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, f"Out of time, after:\n{self.output}"
            time.sleep(0.02)

    def wait_for(self, text):
        self.wait_until(lambda: self.process.poll() is not None or text in self.output)
        assert text in self.output

    def finish(self, status=0):
        """Waits for the program to end with `status`, and returns its output."""
        self.wait_until(lambda: self.process.poll() is not None)
        assert self.process.returncode == status, self.output
        return self.output

    def left_processes(self):
        try:
            os.killpg(self.process.pid, 0)
        except ProcessLookupError:
            return False
        return True


@pytest.fixture(scope="session")
def start():
    """Makes contexts that run Python with some arguments, and end all that it starts."""

    @contextlib.contextmanager
    def started(*arguments):
        with tempfile.NamedTemporaryFile("a") as log:
            program = Program(arguments, log)
            try:
                yield program
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(program.process.pid, signal.SIGKILL)
                program.process.wait()

    return started
