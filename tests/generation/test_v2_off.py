"""With TensorFlow 2's behaviour off, sizes are `Dimension`s. That takes another process."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.processes import ROOT, environment

v1 = tf.compat.v1


def check(getter, batch, **options):
    """Each set of options leaves only the likeliest token."""
    with tf.Graph().as_default(), v1.Session() as session:
        v1.set_random_seed(1)
        model = snt.nets.Llama(9, 256, 1, 2, mlp_size=256, custom_getter=getter)
        ids = v1.placeholder(tf.int32, [batch, None])
        new, logits = snt.nets.generate(model, ids, 1, **options), model(ids)
        session.run(v1.global_variables_initializer())
        new, logits = session.run((new, logits), {ids: [[1, 2, 3]]})
    np.testing.assert_array_equal(new, np.argmax(logits[:, -1:], -1))


@pytest.mark.slow
def test_generate_with_v2_behaviour_off():
    subprocess.run([sys.executable, __file__], env=environment(ROOT), check=True)


if __name__ == "__main__":
    v1.disable_v2_behavior()
    check(snt.custom_getters.quantize(8), 1, top_p=1e-6)
    check(snt.custom_getters.quantize(4), None, num_beams=2, process_logits=lambda x, *_: x)
    with tf.Graph().as_default():
        assert snt.nets.generate(snt.nets.Llama(9, 4, 1, 1), [[1, 2], [3]], 2).shape == (2, 2)
    check(None, 1, top_k=3, min_p=1.0, repetition_penalty=1.0001)
