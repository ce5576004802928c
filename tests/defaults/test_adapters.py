"""Getters under default arguments: half precision, late checkpoints, and LoRA's dropout."""

import copy
import gc
import pickle
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import sestet as snt
from sestet import sonnet1
from tests.defaults.support import filled, normal, text_model
from tests.getters.helpers import Gain, in_session
from tests.support import in_modes

getters, v1 = snt.custom_getters, tf.compat.v1
X, IDS = normal(4, 3), np.arange(24).reshape(3, 8)
in_both_halves = pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float16], ids=repr)


def adam_steps(model, *inputs):
    """The largest change of each trainable variable in one step, in units of the learning rate."""
    variables = model.trainable_variables
    before = [np.float32(each) for each in variables]
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.sin(tf.cast(model(*inputs), tf.float32)))
    keras.optimizers.Adam(1e-3).apply(tape.gradient(loss, variables), variables)
    return {
        x.name: abs(x - old).numpy().max() / 1e-3 for x, old in zip(variables, before, strict=True)
    }


# The variables of getters in half precision.


@in_both_halves
def test_lora_on_a_half_precision_model_takes_adams_step(dtype):
    model = text_model(dtype=dtype)
    model = snt.adapt(model, {".*/attention/": getters.lora(2), ...: getters.non_trainable})
    steps = [step for name, step in adam_steps(model, IDS).items() if "lora_b" in name]
    assert_allclose(steps, [1] * 4, rtol=0.05)
    assert {x.dtype for x in model.non_trainable_variables if x.shape.rank == 2} == {dtype}


@pytest.mark.parametrize("dora", [False, True])
def test_float32_factors_give_the_sum_in_the_weights_type(mode, dora):
    lora = getters.lora(2, dora=dora)
    linear = snt.Linear(5, use_bias=False, custom_getter=lora)
    embed = snt.Embed(3, 5, dtype=tf.float16, custom_getter=lora)
    step = mode.compile(lambda x, ids: (linear(x), embed(ids)))
    inputs = np.eye(3, dtype=np.float16), np.arange(3)
    step(*inputs)
    w, a, b, growth = (
        np.float16(normal(3, 5)),
        normal(3, 2, seed=1),
        normal(2, 5, seed=2),
        normal(5),
    )
    for module in linear, embed:
        for variable, value in zip(module.variables, [w, a, b, growth], strict=False):
            assert variable.dtype.base_dtype == value.dtype
            mode.assign(variable, value)
    expected = w + a @ b
    if dora:
        expected *= (np.linalg.norm(np.float32(w), axis=0) + growth) / np.linalg.norm(
            expected, axis=0
        )
    for outputs in step(*inputs):
        assert outputs.dtype == np.float16
        assert_allclose(outputs, expected, atol=5e-3)


@in_both_halves
@pytest.mark.parametrize(
    "getter",
    [getters.weight_norm(), Gain(), getters.bayes_by_backprop.bayes_by_backprop_getter()],
    ids=["weight norm", "user's", "Bayesian"],
)
def test_other_getters_train_float32_variables(getter, dtype):
    conv = snt.Conv1D(2, 1, use_bias=False, custom_getter=getter)
    assert conv(tf.cast(X[None], dtype)).dtype == dtype
    own = {each.dtype for path, each in snt.variables_by_path(conv).items() if path != "w"}
    assert own == {tf.float32}


def test_bayesian_variables_of_sonnet1_have_the_weights_type():
    getter = sonnet1.custom_getters.bayes_by_backprop.bayes_by_backprop_getter()
    linear = sonnet1.Linear(2, custom_getter=getter)
    linear(np.float16(X))
    assert {each.dtype for each in linear.variables} == {tf.float16}


def test_a_checkpoint_with_half_precision_factors_can_be_converted(tmp_path):
    half = getters.chain(getters.override_args(dtype=tf.float16), getters.lora(2))
    saved, old, new = (snt.Linear(2, custom_getter=x) for x in (half, half, getters.lora(2)))
    x = np.float16(X)
    saved(x), old(x), new(x)
    assert {each.dtype for each in filled(saved).variables} == {tf.float16}
    tf.train.Checkpoint(model=old).read(tf.train.Checkpoint(model=saved).write(tmp_path / "run"))
    snt.load_weights(new, snt.save_weights(old, tmp_path / "run.safetensors"))
    assert_allclose(new(x), saved(x), atol=2e-3)


def test_from_peft_does_not_round_the_factors(tmp_path):
    tuned, half = text_model(), text_model(dtype=tf.bfloat16)
    tuned = snt.adapt(tuned, {".*/attention/": getters.lora(2), ...: getters.non_trainable})
    snt.nets.save_peft(tuned, tmp_path)
    half = snt.nets.from_peft(half, tmp_path)
    for loaded, saved in zip(half.trainable_variables, tuned.trainable_variables, strict=True):
        assert_array_equal(loaded, saved)


# Weights that are themselves stored in half precision.


@in_both_halves
@pytest.mark.parametrize(
    "copied",
    [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))],
    ids=["itself", "copy", "pickle"],
)
def test_an_optimizer_is_refused_before_it_changes_a_half_precision_weight(dtype, copied):
    linear, x = snt.Linear(2), tf.cast(X, dtype)
    before = linear(x)
    linear = copied(linear)
    with pytest.raises(snt.NotSupportedError, match=f"stored in {dtype.name}.*mixed_precision"):
        adam_steps(linear, x)
    assert_array_equal(linear(x), before)


def test_fit_and_a_sessions_optimizer_are_refused_too():
    layer = snt.as_keras_layer(snt.Embed(24, 2, dtype=tf.bfloat16))
    model = keras.Sequential([keras.Input([8], dtype="int32"), layer])
    model.compile("adam", "mse")
    with pytest.raises(snt.NotSupportedError, match="mixed_precision"):
        model.fit(IDS, np.zeros([3, 8, 2]), verbose=0)
    with tf.Graph().as_default(), pytest.raises(snt.NotSupportedError, match="mixed_precision"):
        v1.train.AdamOptimizer().minimize(snt.Linear(1)(tf.cast(X, tf.bfloat16)))


@in_both_halves
def test_mixed_precision_makes_a_half_precision_model_trainable(dtype):
    model = text_model(dtype=dtype)
    before, paths = model(IDS), list(snt.variables_by_path(model))
    model = snt.adapt(model, getters.mixed_precision())
    assert_array_equal(model(IDS), before)
    assert list(snt.variables_by_path(model)) == paths
    assert_allclose(list(adam_steps(model, IDS).values()), [1] * len(paths), rtol=0.05)


def test_a_stack_gets_float32_copies_and_its_base_stays():
    stack, x = snt.LayerStack(lambda: snt.Linear(3), 2), np.float16(X)
    before = stack(x)
    adapted = snt.adapt(stack, getters.mixed_precision())
    assert_array_equal(adapted(x), before)
    assert_allclose(list(adam_steps(adapted, x).values()), [1, 1], rtol=0.05)
    assert_array_equal(stack(x), before)


def test_float32_copies_keep_regularizers_and_constraints(mode):
    constrained = getters.override_args(constraint=tf.abs, regularizer=tf.nn.l2_loss)
    linear = snt.Linear(2, use_bias=False, custom_getter=constrained)
    before = mode.run(linear, np.float16(X))
    linear = snt.adapt(linear, getters.mixed_precision())
    assert_array_equal(mode.run(linear, np.float16(X)), before)
    (w,) = linear.trainable_variables
    assert (w.dtype.base_dtype, w.constraint) == (tf.float32, tf.abs)
    penalties = mode.evaluate(snt.regularization_losses(linear))
    assert_allclose(penalties, [np.sum(mode.evaluate(w) ** 2) / 2], rtol=1e-5)


@in_modes("graph")
def test_sonnet1_trains_in_half_precision(mode):
    linear = sonnet1.Linear(1, use_bias=False, initializers={"w": tf.ones_initializer()})
    loss = linear(tf.ones([1, 1], tf.float16))
    mode.evaluate(v1.train.GradientDescentOptimizer(0.25).minimize(loss))
    assert mode.evaluate(linear.w) == 0.75


def in_half(*shape):
    return tf.ones(shape, tf.float16)


def scaled(x):
    return x * v1.get_variable("scale", [], x.dtype)


@in_modes("graph")
@pytest.mark.parametrize(
    "connect",
    [
        lambda: sonnet1.GRU(2).initial_state(1, tf.float16, trainable=True),
        lambda: sonnet1.trainable_initial_state(1, 2, tf.float16),
        lambda: sonnet1.TrainableInitialState(in_half(1, 2))(),
        lambda: sonnet1.BatchApply(scaled)(in_half(1, 1, 2)),
        lambda: sonnet1.Residual(scaled)(in_half(1, 2)),
        lambda: sonnet1.nets.Dilation(1)(in_half(1, 2, 2, 1)),
    ],
)
def test_no_variable_of_sonnet1_refuses_an_optimizer(mode, connect):
    connect()
    found = {(each.dtype.base_dtype, each.constraint) for each in v1.trainable_variables()}
    assert found == {(tf.float16, None)}


# Checkpoints that lack a getter's variables.

W = normal(4, 4, seed=3)
PRUNED = W * (abs(W) > np.median(abs(W)))
FOLLOWERS = {
    "average": (getters.running_average, W),
    "mask": (lambda: getters.prune(0.5), PRUNED),
    "lengths": (getters.weight_norm, W),
    "average of pruned": (
        lambda: getters.chain(getters.prune(0.5), getters.running_average()),
        PRUNED,
    ),
    "average of lengths": (
        lambda: getters.chain(getters.running_average(), getters.weight_norm()),
        W,
    ),
}


def plain_checkpoint(folder):
    with tf.init_scope():
        trained = snt.Linear(4, use_bias=False, initializers={"w": tf.constant_initializer(W)})
        trained(tf.eye(4))
        return tf.train.Checkpoint(model=trained).save(folder / "run")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return plain_checkpoint(tmp_path_factory.mktemp("plain"))


def evaluated(model):
    with getters.evaluating():
        return model(tf.eye(4))


@pytest.mark.parametrize("kind", FOLLOWERS)
def test_a_getters_variables_start_again_from_a_restored_weight(saved, mode, kind):
    make, expected = FOLLOWERS[kind]
    model = snt.Linear(4, use_bias=False, custom_getter=make())
    step = mode.compile(lambda: evaluated(model))
    step()
    status = tf.train.Checkpoint(model=model).restore(saved)
    if mode.session:
        status.run_restore_ops(mode.session)
    assert_allclose(step(), expected, atol=1e-5)


def test_load_weights_starts_an_average_from_what_the_getters_beneath_give(mode):
    make, expected = FOLLOWERS["average of pruned"]
    model = snt.Linear(4, use_bias=False, custom_getter=make())
    step = mode.compile(lambda: evaluated(model))
    step()
    with in_session(mode):
        snt.load_weights(model, {"w": W})
    assert_allclose(step(), expected, atol=1e-5)


def test_they_start_again_in_a_copy_and_on_every_replica(saved, strategy):
    with strategy.scope():
        mirrored = snt.Linear(4, use_bias=False, custom_getter=getters.prune(0.5))
        mirrored(tf.eye(4))
    base = snt.Linear(4, use_bias=False)
    base(tf.eye(4))
    copied = pickle.loads(pickle.dumps(snt.adapt(base, getters.prune(0.5))))
    for model in mirrored, copied:
        tf.train.Checkpoint(model=model).restore(saved)
    on_replicas = strategy.experimental_local_results(strategy.run(lambda: mirrored(tf.eye(4))))
    assert_allclose([*on_replicas, copied(tf.eye(4))], [PRUNED] * 3)


def test_they_start_again_in_each_layer_of_a_stack(tmp_path):
    trained, model = (snt.LayerStack(lambda: snt.Linear(4), 2) for _ in range(2))
    trained(tf.eye(4)), model(tf.eye(4))
    model = snt.adapt(model, getters.running_average())
    path = tf.train.Checkpoint(model=filled(trained)).save(tmp_path / "run")
    tf.train.Checkpoint(model=model).restore(path)
    assert_allclose(evaluated(model), trained(tf.eye(4)), atol=1e-6)


def test_a_checkpoint_that_has_them_restores_them_and_keeps_nothing_alive(tmp_path):
    trained, model = (snt.Linear(4, custom_getter=getters.running_average()) for _ in range(2))
    trained(tf.eye(4)), model(tf.eye(4))
    path = tf.train.Checkpoint(model=filled(trained)).save(tmp_path / "run")
    tf.train.Checkpoint(model=model).restore(path).assert_consumed()
    assert_array_equal(evaluated(model), evaluated(trained))
    assert np.abs(evaluated(model) - model(tf.eye(4))).max() > 0.1
    weight = weakref.ref(model.variables[0])
    del model
    gc.collect()
    assert weight() is None


# Training and evaluation.


def ones_with_dropout():
    """A layer that gives, for inputs of ones, twice the number that its dropout has kept."""
    zeros = {"w": tf.zeros_initializer()}
    ones = getters.override_args(initializer=tf.ones_initializer())
    getter = getters.chain(
        snt.custom_getter_router({"lora": ones}, lambda x: "lora" * ("_lora_" in x)),
        getters.lora(1, dropout=0.5),
    )
    return snt.Linear(1, use_bias=False, initializers=zeros, custom_getter=getter)


def told(layer):
    return snt.Module(lambda x, is_training: layer(x))


def assert_dropped(outputs):
    """Twice a binomial of 64 and 0.5 has mean 64 and deviation 8."""
    assert_allclose([np.mean(outputs), np.std(outputs)], [64, 8], atol=2)


ONES = np.ones([256, 64], np.float32)


def test_lora_drops_only_in_training(mode):
    model = told(ones_with_dropout())
    assert_array_equal(mode.run(lambda x: model(x, is_training=False), ONES), 64)
    assert_dropped(mode.run(lambda x: model(x, True), ONES))
    step = mode.compile(model)
    assert_dropped(step(ONES, True))
    assert_array_equal(step(ONES, False), 64)


def test_lora_with_dropout_asks_whether_it_trains(mode):
    layer = ones_with_dropout()
    with pytest.raises(TypeError, match=r"linear/w.*is_training=True.*training\(\)"):
        mode.run(layer, ONES)
    with getters.training():
        assert_dropped(mode.run(layer, ONES))
    with getters.evaluating():
        assert_array_equal(mode.run(layer, ONES), 64)


@pytest.mark.parametrize("dry_run", [snt.build, snt.summary, snt.variable_specs])
def test_a_call_that_is_never_run_need_not_say(dry_run):
    layer = ones_with_dropout()
    dry_run(layer, ONES)
    assert list(snt.variable_specs(layer, ONES)) == ["w", "w_lora_a", "w_lora_b"]


def test_keras_says_whether_lora_trains():
    model = keras.Sequential([keras.Input([64]), snt.as_keras_layer(ones_with_dropout())])
    assert_array_equal(model.predict(ONES, verbose=0), 64)
    assert_dropped(model(ONES, training=True))


@pytest.mark.slow
def test_a_language_model_evaluates_and_generates_without_dropout():
    with_dropout, without = (
        filled(snt.adapt(text_model(), {".*/attention/": getters.lora(2, dropout=rate)}))
        for rate in (0.5, 0)
    )
    assert_allclose(with_dropout(IDS, is_training=False), without(IDS), atol=1e-6)
    assert np.abs(with_dropout(IDS, is_training=True) - without(IDS)).max() > 0.01
    with getters.training():
        tokens = snt.nets.generate(with_dropout, IDS, 6)
    assert_array_equal(tokens, snt.nets.generate(without, IDS, 6))


def test_a_lora_from_an_older_file_drops_unless_it_is_told_not_to(monkeypatch):
    lora = getters.lora(1, dropout=0.5)
    del vars(lora)["trains_by_default"]
    with monkeypatch.context() as patch:
        patch.setattr("sestet._core.pickling.VERSION", 1)
        older = pickle.dumps(lora)
    layer = snt.Linear(1, use_bias=False, custom_getter=pickle.loads(older))
    layer(ONES)
    for variable, value in zip(layer.variables, [0.0, 1.0, 1.0], strict=True):
        variable.assign(tf.fill(variable.shape, value))
    assert_dropped(layer(ONES))
    assert_array_equal(told(layer)(ONES, False), 64)


def test_a_table_with_lora_needs_no_answer_since_it_drops_no_ids():
    embed = snt.Embed(24, 2, custom_getter=getters.lora(1, dropout=0.5))
    rows = embed(IDS)
    assert_array_equal(pickle.loads(pickle.dumps(embed))(IDS), rows)


def test_a_users_getter_gets_the_same_answer():
    answers = []

    class Listening(getters.WeightGetter):
        def transform(self, weight, request):
            answers.append(request.is_training)
            return weight

    layer = snt.Linear(1, custom_getter=Listening())
    model = told(layer)
    layer(X), model(X, True), model(X, False)
    with getters.training():
        layer(X), model(X, False), snt.effective_weights(layer)
    with getters.evaluating():
        model(X, True)
        with getters.training():
            layer(X)
    assert answers == [None, True, False, True, False, False, False, True]


def test_averages_take_a_weights_place_only_inside_evaluating():
    layer = snt.Linear(1, use_bias=False, custom_getter=getters.running_average())
    layer(X)
    w, average = filled(layer).variables
    assert_allclose(told(layer)(X, False), X @ w, atol=1e-6)
    with getters.evaluating():
        assert_allclose(layer(X), X @ average, atol=1e-6)
        with getters.training():
            assert_allclose(layer(X), X @ w, atol=1e-6)


# Arguments without a meaning.


def test_a_sparsity_outside_0_to_1_leaves_the_masks(mode):
    layer = snt.Linear(4, use_bias=False, custom_getter=getters.prune(0.5))
    before = mode.run(layer, np.eye(4, dtype=np.float32))
    renew = mode.compile(lambda sparsity: snt.renew_masks(layer, sparsity))
    if mode.name == "xla":
        renew(50.0)
    else:
        with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="from 0 to 1"):
            renew(50.0)
    assert_array_equal(mode.run(layer, np.eye(4, dtype=np.float32)), before)


def test_arguments_that_would_be_ignored_are_refused():
    class Twice(getters.WeightGetter):
        def transform(self, weight, request):
            return request.add_variable("copy", weight.shape, 1.0, from_weight=tf.identity)

    with pytest.raises(ValueError, match="both an initializer and from_weight"):
        snt.Linear(1, custom_getter=Twice())(X)
    with pytest.raises(TypeError, match="dora must be True or False"):
        getters.lora(1, dora="no")
