import copy
import gc
import pickle
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet import sonnet1
from tests.getters.helpers import (
    Gain,
    X,
    all_close,
    built,
    close,
    doubled,
    getters,
    gradients,
    mlp,
    shake,
    trainable_paths,
    v1,
    values_of,
)

LORA = getters.lora(2)


class Family(snt.AbstractModule):
    """Has a child that is handed in, one in its own scope, and one that each call constructs."""

    def __init__(self, given):
        super().__init__()
        self.given = given
        with self._enter_variable_scope():
            self.own = snt.Linear(3, name="own")

    def _build(self, x):
        return snt.Linear(3, name="fresh")(self.own(self.given(x)))


def family_in_numpy(p):
    x = X
    for name in "given", "own", "fresh":
        term = p[f"{name}/w_lora_a"] @ p[f"{name}/w_lora_b"]
        x = x @ (p[f"{name}/w"] + term) + p[f"{name}/b"]
    return x


def test_lora_on_all_children_and_off_again(mode):
    model = Family(snt.Linear(3))
    step = mode.compile(model)
    step(X)
    shake(model, mode=mode)
    before, variables, trainable = step(X), model.variables, model.trainable_variables

    def run():  # A graph keeps the ops that it has, and a function is renewed.
        return mode.run(model, X) if mode.name == "graph" else step(X)

    handle = snt.add_getter(model, LORA)
    close(run(), before)
    factors = [f"{name}/w_lora_{x}" for name in ("fresh", "given", "own") for x in "ab"]
    assert trainable_paths(model) == factors
    assert list(map(id, handle.variables)) == list(map(id, model.trainable_variables))
    if mode.name == "graph":
        assert set(v1.trainable_variables()) == set(handle.variables)
    values = shake(model, "_lora_", mode)
    close(run(), family_in_numpy(values))

    handle.remove()
    np.testing.assert_array_equal(run(), before)
    assert list(map(id, model.variables)) == list(map(id, variables))
    assert list(map(id, model.trainable_variables)) == list(map(id, trainable))
    if mode.name == "graph":
        assert v1.trainable_variables() == v1.global_variables()
    with snt.add_getter(model, LORA):  # The names are free again, and the factors new.
        close(run(), before)


def test_tapes_follow_the_factors_alone():
    model = mlp()
    with snt.add_getter(model, LORA) as handle, tf.GradientTape() as tape:
        model(X)
        assert set(map(id, tape.watched_variables())) == set(map(id, handle.variables))
    with tf.GradientTape() as tape:
        model(X)
    assert len(tape.watched_variables()) == 4


def test_traces_are_renewed_through_inner_functions_and_kept_for_switching_back():
    model, other, traces = mlp(), mlp(), []
    inner, unrelated = tf.function(model), tf.function(lambda x: (traces.append("other"), other(x)))
    inner(X), unrelated(X)

    @tf.function
    def outer(x):
        traces.append("outer")
        return inner(x)

    before, concrete = outer(X), outer.get_concrete_function(X)
    handle = snt.add_getter(model, doubled)
    with pytest.raises(snt.NotSupportedError, match="traced before a getter was added"):
        concrete(X)
    for _ in range(2):
        assert not np.allclose(model(X), before)
        close(outer(X), model(X))
        handle.disable()
        close(outer(X), before)
        close(concrete(X), before)
        handle.enable()
    unrelated(X)
    assert traces == ["other", "outer", "outer"]


def test_a_traced_step_trains_what_is_trainable_now():
    model = mlp()

    @tf.function
    def step():
        variables = model.trainable_variables
        for v, gradient in zip(variables, gradients(lambda: model(X), variables), strict=True):
            v.assign_sub(0.1 * gradient)

    step()
    with snt.add_getter(model, getters.chain(getters.quantize(8), LORA)):
        before = values_of(model)
        step(), step()
        moved = [k for k, x in values_of(model).items() if not np.array_equal(x, before[k])]
        assert moved == trainable_paths(model)
    before = values_of(model)
    step()
    assert not any(np.array_equal(x, before[k]) for k, x in values_of(model).items())


def test_named_adapters_are_kept_switched_and_copied(tmp_path):
    model, outputs = mlp(), {}
    step = tf.function(lambda: model(X))
    outputs[None] = step()
    for seed, name in enumerate(["french", "german"]):
        snt.add_getter(model, getters.lora(seed + 1), name)
        shake(model, "_lora_", seed=seed)
        outputs[name] = step()
    assert not np.allclose(outputs["french"], outputs["german"])
    for each in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        for name in "french", None, "german", "french":
            snt.switch_getter(each, name)
            close(step() if each is model else each(X), outputs[name])
            assert [x.name for x in snt.attached_getters(each) if x.is_enabled] == [name] * bool(
                name
            )
            assert all(("_lora_" in path) == bool(name) for path in trainable_paths(each))

    path = snt.save_weights(model, tmp_path / "french.safetensors", select="_lora_")
    snt.add_getter(model, getters.lora(1), "loaded")
    assert all("_lora_" not in each for each in snt.load_weights(model, path))
    close(step(), outputs["french"])
    with pytest.raises(KeyError, match="'french', 'german', 'loaded'"):
        snt.switch_getter(model, "dutch")
    with pytest.raises(ValueError, match="already"):
        snt.add_getter(model, LORA, "german")


def test_bypassing_inside_one_trace():
    model = mlp()
    before, handle = model(X), snt.add_getter(model, LORA)
    shake(model, "_lora_")
    inner = tf.function(model)

    @tf.function
    def both():
        with handle.bypassed():
            reference = inner(X)
        return reference, inner(X)

    all_close(both(), [before, model(X)])
    assert not np.allclose(model(X), before)


@pytest.mark.parametrize("first", [0, 1])
def test_getters_come_off_in_any_order(first):
    model = built(snt.Linear(2))
    handles = [snt.add_getter(model, each) for each in (getters.non_trainable, Gain())]
    assert trainable_paths(model) == []
    handles[first].remove()
    assert trainable_paths(model) == [["b", "w_gain"], []][first]
    handles[1 - first].remove()
    handles[first].remove()
    assert trainable_paths(model) == list(snt.variables_by_path(model)) == ["b", "w"]
    with pytest.raises(ValueError, match="was removed"):
        handles[0].enable()


def test_weight_norm_on_a_trained_adapter_keeps_the_output():
    model = mlp(custom_getter=LORA)
    shake(model)
    before = model(X)
    snt.add_getter(model, getters.weight_norm())
    close(model(X), before)


def test_a_bayesian_weight_starts_from_the_trained_one():
    model, bayes = mlp(), getters.bayes_by_backprop
    shake(model)
    before = model(X)
    with snt.add_getter(model, bayes.bayes_by_backprop_getter(sampling_mode_tensor="mean")):
        assert all("/posterior_" in path for path in trainable_paths(model))
        assert list(snt.effective_weights(model)) == [f"linear_{i}/{x}" for i in "01" for x in "bw"]
        close(model(X), before)
    close(model(X), before)


def test_a_failed_attachment_changes_nothing():
    model = mlp()
    snt.add_getter(model, {"linear_1/": LORA}, "kept")
    values, trainable, before = shake(model), trainable_paths(model), model(X)
    failing = {"linear_0/": getters.chain(getters.quantize(4), LORA), ...: getters.weight_norm(5)}
    for name in None, "new":
        with pytest.raises(ValueError, match="does not fit"):
            snt.add_getter(model, failing, name)
        all_close(values_of(model), values)
        assert trainable_paths(model) == trainable
        assert len(snt.attached_getters(model)) == 1
        close(model(X), before)


def test_quantize_frees_the_floats_once_it_is_permanent():
    model = mlp()
    floats = weakref.ref(model.layers[0].w)
    handle = snt.add_getter(model, getters.quantize(8))
    with pytest.raises(snt.NotSupportedError, match="Use disable"):
        handle.bypassed()
    handle.make_permanent()
    gc.collect()
    assert floats() is None
    for undo in handle.remove, handle.disable:
        with pytest.raises(ValueError, match="permanent"):
            undo()


@pytest.mark.parametrize(
    "getter", [LORA, getters.quantize(4), getters.prune(0.5), Gain()], ids=repr
)
def test_each_layer_of_a_stack_gets_its_own(getter):
    stack = built(snt.Module(lambda x: snt.LayerStack(lambda: snt.Linear(3), 3, remat=True)(x)))
    layers = built(snt.Module(lambda x: snt.Sequential([snt.Linear(3) for _ in "123"])(x)))
    names = ["linear", "linear_1", "linear_2"]

    def copy_to_layers(values):
        rows = {f"{names[i]}/{k.split('/')[-1]}": x[i] for k, x in values.items() for i in range(3)}
        snt.load_weights(layers, rows, check_getters=False)

    copy_to_layers(shake(stack))
    before = stack(X)
    snt.add_getter(layers, getter)
    with snt.add_getter(stack, getter):
        close(stack(X), layers(X))
        copy_to_layers(shake(stack, "/w_"))
        close(tf.function(stack)(X), layers(X))
        ours, theirs = map(snt.effective_weights, (stack, layers))
        close(ours["layer_stack/linear/w"], [theirs[f"{name}/w"] for name in names])
    close(stack(X), before)


def test_under_the_transforms():
    model = mlp()
    snt.add_getter(model, getters.chain(getters.quantize(8), getters.lora(2, dora=True)))
    shake(model, "_lora_")
    variables = snt.variables_by_path(model)
    paths = trainable_paths(model)
    expected = gradients(lambda: model(X), map(variables.get, paths))
    all_close(gradients(lambda: snt.remat(model)(X), map(variables.get, paths)), expected)
    twins = {path: tf.Variable(variables[path]) for path in paths}
    all_close(gradients(lambda: snt.call_with(model, twins, X), twins.values()), expected)
    pure = snt.transform(lambda x: model(x))
    params, state = pure.init(0, X)
    assert len(params) == len(paths)
    close(pure.apply(params, state, None, X)[0], model(X))
    for refused in tf.function, lambda f: lambda: snt.transform(f).init(0):
        with pytest.raises(snt.NotSupportedError, match="all later calls"):
            refused(lambda: snt.add_getter(model, doubled))()


def test_under_a_strategy(strategy):
    with strategy.scope():
        model = mlp()
    step = tf.function(lambda: strategy.run(lambda: model(X)).values)
    before = step()
    with snt.add_getter(model, getters.chain(getters.prune(0.5), LORA)) as handle:
        assert all(isinstance(v, tf.distribute.DistributedValues) for v in handle.variables)
        assert all("_lora_" in path for path in trainable_paths(model))
        shake(model, "_lora_")
        all_close(step(), [model(X)] * 2)
        assert not np.allclose(model(X), before[0])
    all_close(step(), before)


def test_a_saved_model_has_the_getter(tmp_path):
    model = mlp()
    model.serve = tf.function(model, input_signature=[tf.TensorSpec([None, 3])])
    model.serve(X)
    snt.add_getter(model, getters.chain(getters.quantize(4), LORA))
    shake(model, "_lora_")
    tf.saved_model.save(model, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    close(loaded.serve(X), model(X))


class Unreachable(snt.AbstractModule):
    def __init__(self, **options):
        super().__init__(**options)
        self.dense, self.kept = keras.layers.Dense(3), self.add_variable("kept", [3, 3])

    def _build(self, x):
        return snt.Linear(2)(self.dense(x) @ self.kept)


def test_a_getter_that_cannot_reach_a_weight_is_refused():
    model = built(Unreachable())
    before = trainable_paths(model)
    with pytest.raises(ValueError, match=r"reaches \['dense/bias', 'dense/kernel'\]"):
        snt.add_getter(model, {"dense/": LORA})
    with pytest.raises(ValueError, match=r"\['dense/bias', 'dense/kernel', 'kept'\]"):
        snt.add_getter(model, LORA)
    assert trainable_paths(model) == before
    snt.add_getter(model, {snt.Linear: LORA, ...: snt.custom_getters.non_trainable})
    assert trainable_paths(model) == ["linear/w_lora_a", "linear/w_lora_b"]
    with pytest.raises(ValueError, match="no weights for it"):
        snt.add_getter(built(snt.Sequential([keras.layers.Dense(1, trainable=False)])), LORA)


def test_misuse():
    with pytest.raises(snt.NotConnectedError):
        snt.add_getter(snt.Linear(1), LORA)
    model = mlp()
    for arguments in [(None, LORA), (model, None), (model, {3: LORA}), (model, LORA, 3)]:
        with pytest.raises(TypeError):
            snt.add_getter(*arguments)
    with pytest.raises(ValueError, match=r"'liner_0/w' matches no variable.*\['linear_0/w'"):
        snt.add_getter(model, {"liner_0/w": LORA, "linear_1/": LORA})
    first = snt.add_getter(model, LORA)
    with pytest.raises(ValueError, match="give each a name"):
        snt.add_getter(model, LORA)
    first.disable()
    with pytest.raises(ValueError, match="while it is enabled"):
        first.make_permanent()
    snt.add_getter(model, LORA)
    with pytest.raises(ValueError, match="has taken the place of 'mlp/linear_0/w_lora_a'"):
        first.enable()


def test_a_partitioned_table_keeps_its_order_or_is_refused():
    halves, ids = {"embeddings": v1.fixed_size_partitioner(2)}, [0, 1, 2, 3]
    for strategy in "div", "mod":
        table = snt.Embed(4, 2, partitioners=halves, partition_strategy=strategy)
        before = table(ids)
        snt.add_getter(table, LORA)
        np.testing.assert_array_equal(table(ids), before)
    with pytest.raises(snt.NotSupportedError, match="partitioned table"):
        snt.add_getter(built(sonnet1.Embed(4, 2, partitioners=halves), [1]), LORA)
