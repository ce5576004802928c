"""examples/train_distributed.py. It is all one test, because each launch imports TensorFlow."""

import os
import re
import signal

import numpy as np
import pytest
import tensorflow as tf

EXAMPLE = "examples/train_distributed.py"
BATCH = "--batch_size=61"  # The workers' shares differ in size.


def saved_values(folder):
    reader = tf.train.load_checkpoint(str(folder))
    keys = reader.get_variable_to_shape_map()
    return {k: reader.get_tensor(k) for k in keys if not k.startswith(("_", "save_counter"))}


@pytest.mark.slow
def test_two_workers_go_on_after_a_kill_and_end_where_one_process_does(start, tmp_path):
    together, alone = tmp_path / "together", tmp_path / "alone"
    command = EXAMPLE, BATCH, "--local_workers=2", "--save_every=20", f"--output={together}"

    with start(*command, "--steps=1000000") as program:
        program.wait_for("step 40:")
        os.kill(int(re.search(r"worker 1: process (\d+)", program.output)[1]), signal.SIGKILL)
        assert "worker 1 was ended by signal 9. Run again" in program.finish(status=1)
        assert not program.left_processes()
    reached = int(tf.train.latest_checkpoint(together).rpartition("-")[2])
    assert reached >= 40

    steps = f"--steps={reached + 90}"
    with (
        start(*command, steps) as restart,
        start(EXAMPLE, BATCH, steps, f"--output={alone}") as one,
    ):
        output = restart.finish()
        assert not restart.left_processes()
        assert "replicas: 1, starting after step 0\n" in one.finish()
    assert f"replicas: 2, starting after step {reached}\n" in output
    assert re.findall(r"step (\d+):", output) == [str(reached + n) for n in (20, 40, 60, 80, 90)]
    assert float(re.search(r"test accuracy: (\S+)", output)[1]) > 0.7
    assert not list(together.glob("spare*"))

    actual, expected = saved_values(together), saved_values(alone)
    assert actual.keys() == expected.keys()
    assert sum("/u0/" in key for key in actual) == 2
    for key, value in expected.items():
        np.testing.assert_allclose(actual[key], value, rtol=0, atol=1e-5, err_msg=key)
