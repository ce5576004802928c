"""Models whose defaults have changed since Sestet 0.1, and the files that it wrote of them.

To write the files again, run this program with Sestet 0.1 installed.
"""

import pickle
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import sestet as snt
import sestet.keras

PICKLE = Path(__file__).with_name("format_2.pickle")
KERAS_FILE = Path(__file__).with_name("format_2.keras")
TOWER = {"value_size": 2, "num_heads": 2, "num_layers": 1, "mlp_hidden_sizes": [4]}
X = np.sin(np.arange(36, dtype=np.float32)).reshape(3, 3, 4)
IMAGES = X.reshape(2, 2, 3, 3)

getters = snt.custom_getters


def with_loose_keys():
    routes = {"linear_1": getters.weight_norm(), "liner": getters.non_trainable}
    return snt.nets.MLP([2] * 11, tf.tanh, custom_getter=routes)


def channels_first():
    options = {"normalization_ctor": snt.BatchNormV2, "normalize_final": True}
    return snt.nets.ConvNet2D([3], [1], [1], [snt.SAME], data_format="NCHW", **options)


def trained_then_evaluated(module, x):
    module(2 * x + 1, is_training=True)
    return module(x, is_training=False)


def stepped(core):
    return core(X[0], tf.nest.map_structure(lambda each: each + 0.5, core.initial_state(3)))


# For each name, a way to construct the model and a way to call it.
MODELS = {
    "keys": (with_loose_keys, lambda m: m(X[0])),
    "layer norm": (snt.LayerNorm, lambda m: m(X)),
    "batch norm": (snt.BatchNorm, lambda m: trained_then_evaluated(m, X[0])),
    "batch norm v2": (snt.BatchNormV2, lambda m: trained_then_evaluated(m, X[0])),
    "channels first": (channels_first, lambda m: m(IMAGES, is_training=True)),
    "volume": (lambda: snt.AffineGridWarper((2, 2, 2), (2, 3, 4)), lambda m: m(X.reshape(3, 12))),
    "peepholes": (lambda: snt.LSTM(2, use_peepholes=True), stepped),
    "relational memory": (lambda: snt.RelationalMemory(2, 2), stepped),
    "bidirectional": (
        lambda: snt.BidirectionalRNN(snt.GRU(2), snt.GRU(2)),
        lambda m: m(X, m.initial_state(3)),
    ),
    "not causal": (
        lambda: snt.nets.TransformerTower(**TOWER, causal=False),
        lambda m: m(X, is_training=False)[0],
    ),
    "quantizer": (
        lambda: snt.nets.VectorQuantizerEMA(4, 3, 0.25, 0.5),
        lambda m: trained_then_evaluated(m, X[0])["quantize"],
    ),
    "spectral norm": (lambda: snt.wrap_with_spectral_norm(snt.Linear)(3), lambda m: m(X[0])),
    "attention": (lambda: snt.MultiHeadAttention(2, 2), lambda m: m(X)),
}


def outputs_of(name, module):
    return [np.asarray(each) for each in tf.nest.flatten(MODELS[name][1](module))]


def fill(variables):
    random = np.random.default_rng(0)
    for variable in variables:
        variable.assign(random.uniform(0.2, 1.0, variable.shape))


def write_pickle():
    stored = {}
    for name, (make, _) in MODELS.items():
        module = make()
        outputs_of(name, module)
        fill(module.variables)
        names = [variable.name for variable in module.variables]
        stored[name] = pickle.dumps(module, protocol=4), names, outputs_of(name, module)
    PICKLE.write_bytes(pickle.dumps(stored, protocol=4))


def write_keras_file():
    x = keras.Input(X.shape[1:])
    steps = snt.as_keras_layer(snt.LayerNorm())(x)
    rows = keras.layers.Flatten()(steps)
    images = keras.layers.Reshape([2, 2, 3])(rows)
    pairs = [(with_loose_keys(), rows), (snt.BatchNorm(), rows), (channels_first(), images)]
    model = keras.Model(x, [steps, *(snt.as_keras_layer(module)(y) for module, y in pairs)])
    fill(model.weights)
    model.save(KERAS_FILE)
    np.savez(KERAS_FILE.with_suffix(".npz"), *model(X))


if __name__ == "__main__":
    write_pickle()
    write_keras_file()
