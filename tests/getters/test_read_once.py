"""One answer of a getter serves a block, and that of a steady getter serves an unroll."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.getters.helpers import X, all_close, built, close, getters, gradients, noisy, shake

SEQUENCE = tf.constant(np.random.default_rng(0).normal(size=(9, 2, 3)), tf.float32)


def unrolled(core, **options):
    return snt.dynamic_unroll(core, SEQUENCE, core.initial_state(2), **options)[0]


def by_steps(core):
    state, outputs = core.initial_state(2), []
    for inputs in tf.unstack(SEQUENCE):
        output, state = core(inputs, state)
        outputs.append(output)
    return tf.stack(outputs)


def test_one_sample_serves_a_block_and_the_next_block_has_another(mode):
    linear = built(snt.Linear(2, custom_getter=noisy))

    def calls(x):
        with snt.read_once():
            first, again = linear(x), linear(x)
        with snt.read_once():
            return first, again, linear(x)

    first, again, later = mode.compile(calls)(X)
    close(first, again)
    assert np.abs(first - later).max() > 0.01


def test_a_critic_takes_one_power_iteration_for_both_passes(mode):
    critic = built(snt.Linear(2, use_bias=False, custom_getter=getters.spectral_norm()))
    values = shake(critic, mode=mode)

    def difference(x):
        with snt.read_once():
            return critic(3 * x) - critic(x)

    outputs, w = mode.compile(difference)(X), values["w"]
    v = values["u0"] @ w.T
    u = v / np.linalg.norm(v) @ w
    close(outputs, 2 * X @ w / np.linalg.norm(u), 1e-4)
    close(mode.evaluate(snt.variables_by_path(critic)["u0"]), u / np.linalg.norm(u), 1e-4)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])
@pytest.mark.parametrize("whole_sequence", [False, True])
def test_an_unroll_is_that_of_a_plain_core_with_one_sample(wrap, whole_sequence):
    core, plain = snt.LSTM(4, custom_getter=noisy), snt.LSTM(4)
    by_steps(core), by_steps(plain)

    @wrap
    def run():
        with tf.GradientTape() as tape, snt.read_once():
            outputs = unrolled(core, whole_sequence=whole_sequence)
            sample = snt.effective_weights(core)
            loss = tf.reduce_sum(tf.sin(outputs))
        return outputs, tape.gradient(loss, list(core.variables)), sample

    outputs, slopes, sample = run()
    snt.load_weights(plain, sample)
    close(outputs, by_steps(plain))
    all_close(slopes, gradients(lambda: by_steps(plain), plain.variables), 1e-4)


@pytest.mark.parametrize("getter", [getters.weight_norm(), getters.lora(2)], ids=repr)
@pytest.mark.parametrize("make", [snt.LSTM, snt.VanillaRNN])
def test_lifting_a_steady_getter_changes_no_result(make, getter):
    core = make(4, custom_getter=getter)
    by_steps(core), shake(core)
    expected = gradients(lambda: by_steps(core), core.trainable_variables)
    slopes = tf.function(lambda: gradients(lambda: unrolled(core), core.trainable_variables))
    all_close(slopes(), expected, 1e-4)


def test_only_a_getter_that_draws_nothing_is_lifted_unasked():
    class Counted(getters.WeightGetter):
        def __init__(self, draws):
            self.draws = draws

        def transform(self, weight, request):
            runs.append(request.name)
            return weight + tf.random.normal(weight.shape) if self.draws else 2 * weight

    for draws, expected in (False, 1), (True, len(SEQUENCE)):
        runs, core = [], snt.LSTM(4, custom_getter=Counted(draws))
        by_steps(core), runs.clear()
        unrolled(core)
        assert len(runs) == expected


def test_a_tape_that_missed_the_sample_is_refused():
    linear = built(snt.Linear(2, custom_getter=noisy))
    with snt.read_once():
        linear(X)
        with pytest.raises(snt.NotSupportedError, match="inside the tape"), tf.GradientTape():
            linear(X)
