"""examples/train_sharded.py. It is all one test, because each launch imports TensorFlow."""

import os
import re
import signal

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt

COMMAND = "examples/train_sharded.py", "--layers=1", "--length=16", "--save_every=10"


def losses(output):
    return {int(x): float(loss) for x, loss in re.findall(r"step (\d+): loss ([\d.]+)", output)}


@pytest.mark.slow
def test_two_workers_go_on_after_a_kill_with_the_losses_of_an_unbroken_run(start, tmp_path):
    together, alone = tmp_path / "together", tmp_path / "alone"
    command = *COMMAND, "--local_workers=2", f"--output={together}"

    with start(*command, "--steps=1000000") as program:
        program.wait_for("step 10:")
        os.kill(int(re.search(r"worker 1: process (\d+)", program.output)[1]), signal.SIGKILL)
        before = program.finish(status=1)
        assert "worker 1 was ended by signal 9" in before
        assert not program.left_processes()
    reached = int(tf.train.latest_checkpoint(together).rpartition("-")[2])
    assert reached >= 10

    steps = f"--steps={reached + 15}"
    with start(*command, steps) as restart, start(*COMMAND, steps, f"--output={alone}") as one:
        after, unbroken = restart.finish(), one.finish()
    assert f"devices: 2, starting after step {reached}\n" in after
    assert "devices: 1, starting after step 0\n" in unbroken
    assert list(losses(after)) == [reached + 10, reached + 15]
    for step, loss in (losses(before) | losses(after)).items():
        assert loss == pytest.approx(losses(unbroken)[step], abs=1e-4)
    assert losses(after)[reached + 15] < np.log(256) - 1

    logits = [snt.nets.from_pretrained(x / "model")([list(b"import")]) for x in (together, alone)]
    np.testing.assert_allclose(*logits, rtol=0, atol=1e-3)
