"""Both vector quantizers, with all of their results."""

import numpy as np
import tensorflow.compat.v1 as tf


def define(snt, case):
    def results(quantizer, x):
        return quantizer(x, is_training=False), quantizer.quantize(tf.constant([[3, 0]]))

    def plain():
        return snt.nets.VectorQuantizer(3, 5, 2.0, name="named")

    case("gradient", plain, [(4, 2, 3)], results)
    case("one_vector", plain, [(3,)], results, modes=["graph", "eager"])
    case("ema_at_rest", lambda: snt.nets.VectorQuantizerEMA(3, 5, 0.5, 0.9), [(7, 3)], results)

    def train(quantizer, x):
        outputs = quantizer(x, is_training=True)
        with tf.control_dependencies([outputs["loss"]]):
            return outputs, quantizer.embeddings.read_value()

    def averaging():
        return snt.nets.VectorQuantizerEMA(3, 5, 0.5, 0.8, epsilon=0.1, name="named")

    case("ema_in_training", averaging, [(4, 6, 3)], train)


def define_misuses(snt, misuse):
    for kind, make in [
        ("gradient", lambda size: snt.nets.VectorQuantizer(size, 5, 0.25)),
        ("ema", lambda size: snt.nets.VectorQuantizerEMA(size, 5, 0.25, 0.9)),
    ]:
        misuse(f"{kind}_negative_size", lambda make=make: make(-1))
        misuse(f"{kind}_variables", lambda make=make: make(3).get_variables())
        for what, x in [
            ("width", np.zeros([2, 6], np.float32)),
            ("scalar", np.float32(0)),
            ("integers", np.zeros([2, 3], np.int32)),
        ]:
            misuse(f"{kind}_{what}", lambda make=make, x=x: make(3)(tf.constant(x), True))
