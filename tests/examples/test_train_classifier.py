import re

import tensorflow as tf

from tests.processes import own_lines


def accuracy(result):
    return float(re.fullmatch(r"test accuracy: (\d\.\d{4})", result.out.splitlines()[-1])[1])


def test_learns_the_digits_and_saves_one_set_of_weights(run_example, tmp_path):
    result = run_example("train_classifier", "--steps=100", "--batch_size=64")
    assert accuracy(result) > 0.85
    assert "classifier/logits/w" in result.out
    assert "100/100" in result.err
    saved = dict(tf.train.list_variables(str(tmp_path / "runs" / "classifier")))
    assert saved["logits/w"] == [128, 10]
    assert sum(name.endswith("/w") for name in saved) == 4


def test_learns_from_idx_files(run_example, stripes, tmp_path):
    result = run_example("train_classifier", f"--data={stripes}", "--steps=40", "--output=out")
    assert accuracy(result) == 1.0
    assert dict(tf.train.list_variables(str(tmp_path / "out")))["logits/w"] == [128, 3]


def test_a_cut_off_file_gets_a_one_line_error(launch_example, stripes):
    path = stripes / "train-images-idx3-ubyte.gz"
    path.write_bytes(path.read_bytes()[:100])
    result = launch_example("train_classifier", f"--data={stripes}")
    assert (result.returncode, result.stdout) == (1, "")
    assert own_lines(result.stderr) == [f"error: {path} is cut off; fetch it again"]
