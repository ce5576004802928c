import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.getters.helpers import (
    Gain,
    X,
    all_close,
    built,
    close,
    doubled,
    getters,
    mlp,
    shake,
    trainable_paths,
    values_of,
)

GETTERS = {
    "lora": getters.lora(2, alpha=3),
    "dora on a quantised base": getters.chain(getters.quantize(4), getters.lora(2, dora=True)),
    "lora above spectral norm": getters.chain(getters.spectral_norm(update=False), getters.lora(2)),
    "user's": Gain(),
    "bayes": getters.bayes_by_backprop.bayes_by_backprop_getter(sampling_mode_tensor="mean"),
}


@pytest.mark.parametrize("in_constructor", [False, True])
@pytest.mark.parametrize("getter", GETTERS.values(), ids=GETTERS)
def test_it_has_the_outputs_of_the_model_and_the_variables_of_a_plain_one(getter, in_constructor):
    model = mlp(custom_getter=getter) if in_constructor else snt.adapt(mlp(), getter)
    before, expected = shake(model), model(X)
    plain = snt.merged(model)
    p = values_of(plain)
    assert list(p) == trainable_paths(plain) == trainable_paths(mlp())
    by_hand = np.tanh(X @ p["linear_0/w"] + p["linear_0/b"]) @ p["linear_1/w"] + p["linear_1/b"]
    twin = pickle.loads(pickle.dumps(plain))
    all_close([plain(X), tf.function(plain)(X), twin(X), by_hand], [expected] * 4)
    shake(plain, seed=5)
    all_close(values_of(model), before, tolerance=0)


def test_its_files_load_into_a_plain_model(tmp_path):
    model = snt.adapt(mlp(), getters.lora(2))
    shake(model)
    by_weights, by_checkpoint, plain = mlp(), mlp(), snt.merged(model)
    assert snt.load_weights(by_weights, snt.save_weights(plain, tmp_path / "a.safetensors")) == []
    path = tf.train.Checkpoint(model=plain).write(tmp_path / "b")
    tf.train.Checkpoint(model=by_checkpoint).read(path).assert_consumed()
    all_close([by_weights(X), by_checkpoint(X)], [model(X)] * 2)


def test_it_takes_a_new_adapter():
    first = snt.adapt(mlp(), getters.lora(2))
    shake(first)
    second = snt.adapt(snt.merged(first), getters.lora(1))
    close(second(X), first(X))
    shake(second, "_lora_")
    assert not np.allclose(second(X), first(X))


def test_state_and_keras_layers_are_its_own():
    layers = [keras.layers.Dense(3), snt.Linear(3), snt.BatchNormV2()]
    base = snt.Sequential(layers)
    base(X, is_training=True)
    model = snt.adapt(base, {snt.Linear: getters.lora(2), ...: getters.non_trainable})
    before, plain = shake(model, "_lora_"), snt.merged(model)
    close(plain(X, is_training=False), model(X, is_training=False))
    assert trainable_paths(plain) == trainable_paths(base)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.sin(plain(X, is_training=True)))
    trainable = plain.trainable_variables
    keras.optimizers.SGD(0.1).apply(tape.gradient(loss, trainable), list(trainable))
    all_close(values_of(model), before, tolerance=0)
    moved = [key for key, x in values_of(plain).items() if not np.array_equal(x, before[key])]
    assert {"layers/0/kernel", "layers/2/moving_mean"} <= set(moved)


def test_it_keeps_regularizers_and_refuses_to_train_in_half_precision():
    base = built(snt.Linear(2, regularizers={"w": tf.nn.l2_loss}))
    plain = snt.merged(snt.adapt(base, getters.lora(1)))
    all_close(snt.regularization_losses(plain), snt.regularization_losses(base))
    plain = snt.merged(snt.adapt(base, getters.quantize(8)))
    all_close(snt.regularization_losses(plain), [tf.nn.l2_loss(plain.w)])

    half = built(snt.Linear(2, custom_getter=getters.mixed_precision()), tf.cast(X, tf.bfloat16))
    weight = snt.merged(half).w
    with pytest.raises(snt.NotSupportedError, match="mixed_precision"):
        keras.optimizers.SGD().apply([tf.ones_like(weight)], [weight])


def test_a_getter_that_gives_another_shape_is_refused():
    def first_column(getter, *args, **kwargs):
        return getter(*args, **kwargs)[..., :1]

    with pytest.raises(snt.NotSupportedError, match=r"of shape \(3, 2\).*of shape \(3, 1\)"):
        snt.merged(built(snt.Linear(2, custom_getter=first_column)))


def in_use_getter(inner, x):
    with snt.use_getter(doubled):
        return inner(x)


@pytest.mark.parametrize(
    "call", [in_use_getter, lambda inner, x: snt.call_with(inner, {"w": tf.ones([3, 2])}, x)]
)
def test_a_weight_that_the_model_changes_beneath_its_getters_is_refused(call):
    inner = built(snt.Linear(2))
    base = built(snt.Module(lambda x: call(inner, x)))
    close(snt.merged(base)(X), base(X))
    with pytest.raises(snt.NotSupportedError, match="use_getter or call_with"):
        snt.merged(snt.adapt(base, getters.lora(1)))
    adapted = snt.adapt(inner, getters.lora(1))
    shake(adapted)
    close(snt.merged(adapted)(X), adapted(X))
