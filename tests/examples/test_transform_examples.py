import runpy

import numpy as np
import tensorflow as tf
from matplotlib import image

from tests.processes import ROOT


def test_the_ensemble_agrees_near_the_data_only(run_example, tmp_path):
    result = run_example("deep_ensemble", "--steps=300", "--members=4", "--output=out")
    report = dict(line.split(": ") for line in result.out.splitlines())
    assert float(report["error near the data"]) < 0.1
    assert float(report["uncertainty far from it"]) > 5 * float(report["uncertainty near the data"])
    assert image.imread(tmp_path / report["plot"]).std() > 0.05


def test_training_with_clipped_and_noisy_gradients_learns_the_digits(run_example):
    result = run_example("clip_per_example", "--steps=200", "--noise=0.5")
    assert float(result.out.removeprefix("test accuracy: ")) > 0.9


def test_each_gradient_is_clipped_on_its_own(run_example):
    program = runpy.run_path(str(ROOT / "examples" / "clip_per_example.py"))
    images = np.float32([1, 30])[:, None, None] * np.ones([2, 8, 8], np.float32)
    params, _ = program["network"].init(0, images)
    gradients, _ = program["clipped_gradients"](params, images, tf.constant([3, 5]), 2.0)

    lengths = []
    for index, label in enumerate([3, 5]):
        with tf.GradientTape() as tape:
            tape.watch(params)
            logits, _ = program["network"].apply(params, {}, None, images[index, None])
            loss = tf.nn.sparse_softmax_cross_entropy_with_logits([label], logits)
        plain = tape.gradient(loss, list(params.values()))
        expected, length = tf.clip_by_global_norm(plain, 2.0)
        lengths.append(length)
        for path, wanted in zip(params, expected, strict=True):
            np.testing.assert_allclose(gradients[path][index], wanted, atol=1e-5)
    assert lengths[0] < 2 < lengths[1]
