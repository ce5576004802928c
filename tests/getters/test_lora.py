import contextlib
import copy

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.getters.test_weight_getters import ROWS, X, Zoo, assert_all_close, by_key, randomise
from tests.support import in_modes

v1 = tf.compat.v1
getters = snt.custom_getters
LORA = getters.lora(2, alpha=3)


def default_session(mode):
    return mode.session.as_default() if mode.session else contextlib.nullcontext()


def test_load_then_merge_then_load_into_a_plain_model(mode, tmp_path):
    base, adapted = Zoo(), Zoo(custom_getter=LORA)
    run_base, run_adapted = mode.compile(base), mode.compile(adapted)
    expected, _ = run_base(X), run_adapted(X)
    with default_session(mode):
        left = snt.load_weights(adapted, snt.save_weights(base, tmp_path / "base"))
    assert left == [key for key, v in by_key(adapted).items() if v.trainable]
    assert len(left) == 8
    assert all("_lora_" in key for key in left)
    for got, wanted in zip(run_adapted(X), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)

    randomise(mode, adapted)
    expected = run_adapted(X)
    plain = snt.merged(adapted)
    for model in plain, snt.merged(plain):
        assert_all_close(mode.run(model, X), expected)
    assert_all_close(run_adapted(X), expected)
    with default_session(mode):
        snt.load_weights(base, snt.save_weights(plain, tmp_path / "merged"))
    assert_all_close(run_base(X), expected)


def test_only_the_factors_train_among_the_routed_weights():
    mlp = snt.nets.MLP([4, 1], activation=tf.tanh, custom_getter={"linear_0/w": getters.lora(1)})
    mlp(ROWS)
    before = {key: v.numpy() for key, v in by_key(mlp).items()}
    for _ in range(2):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(mlp(ROWS))
        for variable in (watched := tape.watched_variables()):
            variable.assign_sub(0.1 * tf.ones_like(variable))
    assert all(gradient is not None for gradient in tape.gradient(loss, watched))
    assert [k for k, v in by_key(mlp).items() if np.array_equal(v, before[k])] == ["linear_0/w"]


@in_modes("graph")
@pytest.mark.parametrize(
    "chained",
    [
        (LORA, getters.spectral_norm(update=False)),
        (LORA, getters.weight_norm()),
        (LORA, getters.mixed_precision()),
        (getters.mixed_precision(), LORA),
    ],
    ids=["spectral", "length", "mixed after", "mixed before"],
)
def test_merging_under_a_chain_with_partitions(mode, chained):
    halves = v1.fixed_size_partitioner(2)
    with v1.variable_scope("s", partitioner=halves, use_resource=False):
        linear = snt.Linear(4, custom_getter=getters.chain(*chained))
    half = "mixed" in str(chained)
    step, rows = mode.compile(linear), ROWS.astype(np.float16 if half else np.float32)
    step(rows)
    randomise(mode, linear)
    expected = step(rows)
    plain = snt.merged(linear)
    assert list(snt.variables_by_path(plain)) == ["b/part_0", "b/part_1", "w/part_0", "w/part_1"]
    assert_all_close(mode.run(plain, rows), expected, 1e-2 if half else 1e-5)


@in_modes("eager")
def test_lora_on_top_of_another_getter_is_merged(mode):
    routes = {"linear_0/w": LORA, "linear_1/w": getters.chain(getters.spectral_norm(), LORA)}
    mlp = snt.nets.MLP([4, 2], custom_getter=routes)
    mlp(ROWS)
    values = randomise(mode, mlp)
    plain = snt.merged(mlp)
    assert_all_close(mlp.variables, values.values(), 1e-6)
    with getters.evaluating():
        assert_all_close(plain(ROWS), mlp(ROWS))


@in_modes("eager")
def test_merging_a_copy_with_a_shared_child_after_call_with(mode):
    shared = snt.Linear(3, custom_getter=getters.lora(1))
    model = snt.Sequential([shared, snt.Sequential([shared])])
    model(ROWS)
    values = randomise(mode, shared)
    w = values["w"] + values["w_lora_a"] @ values["w_lora_b"]
    snt.call_with(shared, {"w": tf.eye(3)}, ROWS)
    copied = snt.merged(copy.deepcopy(model))
    assert copied.layers[0] is copied.layers[1].layers[0]
    np.testing.assert_allclose(by_key(copied.layers[0])["w"], w, atol=1e-6)
    assert_all_close(shared.variables, values.values(), 1e-6)


def test_a_file_with_one_factor_of_two_is_refused(tmp_path):
    linear = snt.Linear(2, custom_getter=LORA)
    linear(ROWS)
    path = snt.save_weights(linear, tmp_path / "lora")
    with pytest.raises(ValueError, match="'w_lora_b' is missing"):
        snt.load_weights(linear, path, lambda key: key.replace("lora_b", "lost"))


def test_misuse():
    linear = snt.Linear(2)
    with pytest.raises(TypeError, match="takes a module"):
        snt.merged([linear])
    with pytest.raises(snt.NotConnectedError):
        snt.merged(linear)
    linear(ROWS)
    np.testing.assert_array_equal(snt.merged(linear)(ROWS), linear(ROWS))
    with pytest.raises(ValueError, match="two getters"):
        snt.Linear(2, custom_getter=getters.chain(LORA, LORA))(ROWS)
