"""Quantising, pruning and averaging, beyond the single reads of test_pairs.py."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.getters.helpers import X, built, close, getters, mlp, shake, values_of


def size(module):
    return sum(each.numpy().nbytes for each in module.variables)


@pytest.mark.parametrize(("bits", "share"), [(8, 0.32), (4, 0.2)])
@pytest.mark.parametrize("inputs", [128, 100])
def test_quantised_variables_are_small_and_within_half_a_step(bits, share, inputs):
    x = tf.ones([1, inputs])
    plain, small = (
        built(snt.Linear(96, custom_getter=each), x) for each in (None, getters.quantize(bits))
    )
    w = shake(plain)["w"]
    snt.load_weights(small, values_of(plain))
    assert size(small) < share * size(plain)
    step = np.abs(w).max() / (2 ** (bits - 1) - 1)
    assert np.abs(small.w - w).max() <= 0.501 * step


def test_lora_trains_on_four_bits():
    model = mlp(custom_getter=getters.chain(getters.quantize(4), getters.lora(8)))
    before, optimizer = values_of(model), tf.keras.optimizers.Adam(0.02)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(X) - X[:, :2]) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    losses = [float(step()) for _ in range(100)]
    assert losses[-1] < 0.1 * losses[0]
    for path, value in values_of(model).items():
        assert np.array_equal(value, before[path]) == ("_lora_" not in path), path


def test_a_mask_stays_until_it_is_renewed(mode):
    linear = built(snt.Linear(4, use_bias=False, custom_getter=getters.prune(0.5)))
    run, values = mode.compile(linear), shake(linear, mode=mode)
    w = values["w"]
    assert values["w_mask"].sum() == 6
    close(run(X), X @ (w * values["w_mask"]))
    for sparsity, kept in (None, 6), (0.75, 3):
        if (op := snt.renew_masks(linear, sparsity)) is not None:
            mode.evaluate(op)
        close(run(X), X @ (w * (np.abs(w) >= np.sort(np.abs(w).ravel())[-kept])))


def test_the_average_moves_only_when_it_is_told_to():
    linear = built(snt.Linear(2, use_bias=False, custom_getter=getters.running_average(0.75)))
    (w,), run = linear.trainable_variables, tf.function(linear)
    average, update = w.numpy(), tf.function(lambda: snt.update_averages(linear))
    for _ in range(3):
        w.assign_add(tf.ones_like(w))
        close(run(X), X @ w.numpy())
        with getters.evaluating():
            close(run(X), X @ average)
        update()
        average = 0.75 * average + 0.25 * w.numpy()


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("getter", [getters.quantize(8), getters.mixed_precision()], ids=repr)
def test_a_trained_weight_is_not_started_again_by_the_models_own_getter(getter, stacked):
    def layer():
        ones = getters.override_args(initializer=tf.ones_initializer())
        return snt.Linear(2, use_bias=False, custom_getter=ones)

    model, x = snt.LayerStack(layer, 2) if stacked else layer(), tf.eye(2, dtype=tf.float16)
    model(x)
    (w,) = model.variables
    w.assign(np.arange(w.shape.num_elements()).reshape(w.shape))
    np.testing.assert_allclose(snt.adapt(model, getter)(x), model(x), rtol=0.02)
