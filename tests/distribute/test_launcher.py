"""The local launcher, with workers that need no TensorFlow."""

import json
import os
import signal

import pytest

LAUNCHER = """
import os, sys, time
from common import cluster

def describe():
    os.write(1, f"{os.environ['TF_CONFIG']}\\n".encode())

def wait():
    with open(sys.argv[2], "wb", buffering=0) as pipe:
        os.write(1, b"waiting\\n")
        time.sleep(1000)

def fail_or_wait():
    sys.exit(3) if '"index": 1' in os.environ["TF_CONFIG"] else time.sleep(1000)

if __name__ == "__main__":
    cluster.run_workers(globals()[sys.argv[1]], 3)
"""


@pytest.fixture
def launcher(tmp_path):
    (tmp_path / "launcher.py").write_text(LAUNCHER)
    return tmp_path / "launcher.py"


def test_each_worker_gets_its_place_in_one_loopback_cluster(start, launcher):
    with start(launcher, "describe") as program:
        lines = program.finish().splitlines()
    configs = [json.loads(line[line.index("{") :]) for line in lines if "{" in line]
    assert sorted(config["task"]["index"] for config in configs) == [0, 1, 2]
    (addresses,) = {tuple(config["cluster"]["worker"]) for config in configs}
    assert len(set(addresses)) == 3
    assert all(address.startswith("127.0.0.1:") for address in addresses)


def test_one_failure_ends_the_other_workers(start, launcher):
    with start(launcher, "fail_or_wait") as program:
        assert "worker 1 exited with status 3" in program.finish(status=1)
        assert not program.left_processes()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_workers_end_with_their_launcher(start, launcher, tmp_path, ending):
    # Orphans may linger as zombies, so a pipe that they hold open tells whether they live.
    os.mkfifo(tmp_path / "pipe")
    descriptor = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with open(descriptor, "rb", 0) as pipe, start(launcher, "wait", tmp_path / "pipe") as program:
        program.wait_until(lambda: program.output.count("waiting") == 3)
        assert pipe.read(1) is None
        program.process.send_signal(ending)
        program.wait_until(lambda: pipe.read(1) == b"")
