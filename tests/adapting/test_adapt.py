"""An adapted model is a new module, and the one that it was made from stays as it was."""

import concurrent.futures
import copy
import gc
import pickle
import subprocess
import sys
import threading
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
from tests.processes import environment

LORA = getters.lora(2)
IDS = np.array([[1, 5, 2, 7], [3, 4, 6, 1]], np.int32)


def text_model(seed=0, **options):
    model = built(snt.nets.Llama(32, 16, 1, 2, **options), IDS)
    shake(model, seed=seed)
    return model


def tuned(base, seed, getter=LORA):
    model = snt.adapt(base, getter)
    shake(model, "_lora_", seed=seed)
    return model


def same_objects(these, those):
    return list(map(id, these)) == list(map(id, those))


class Family(snt.AbstractModule):
    """Has a child that is handed in, one in its own scope, and one that each call constructs."""

    def __init__(self, given):
        super().__init__()
        self.given = given
        with snt.scope_of(self):
            self.own = snt.Linear(3, name="own")

    def _build(self, x):
        return snt.Linear(3, name="fresh")(self.own(self.given(x)))


def family_in_numpy(p):
    x = X
    for name in "given", "own", "fresh":
        term = p[f"{name}/w_lora_a"] @ p[f"{name}/w_lora_b"]
        x = x @ (p[f"{name}/w"] + term) + p[f"{name}/b"]
    return x


def test_lora_on_all_children(mode):
    base = Family(snt.Linear(3))
    step = mode.compile(base)
    step(X)
    shake(base, mode=mode)
    before, variables, trainable = step(X), base.variables, base.trainable_variables

    for seed in range(2):
        model = snt.adapt(base, LORA)
        close(mode.run(model, X), before)
        factors = [f"{name}/w_lora_{x}" for name in ("fresh", "given", "own") for x in "ab"]
        assert type(model) is Family
        assert trainable_paths(model) == factors
        values = shake(model, "_lora_", mode, seed)
        close(mode.run(model, X), family_in_numpy(values))
        ours = snt.variables_by_path(model)
        assert all(ours[path] is v for path, v in snt.variables_by_path(base).items())

    np.testing.assert_array_equal(step(X), before)
    np.testing.assert_array_equal(mode.run(base, X), before)
    assert same_objects(base.variables, variables)
    assert same_objects(base.trainable_variables, trainable)
    assert all(each.trainable for each in variables)


def test_children_and_other_methods_are_adapted():
    class Coder(snt.AbstractModule):
        def __init__(self):
            super().__init__()
            self.mlp = snt.nets.MLP([5, 2], activation=tf.tanh)

        @snt.reuse_variables
        def decode(self, code):
            return snt.Linear(3, name="decoder")(code)

        def _build(self, x):
            return self.decode(self.mlp(x))

    base = built(Coder())
    model = tuned(base, 1)
    first, second = model.mlp.layers
    close(model.decode(second(tf.tanh(first(X)))), model(X))
    assert not np.allclose(model.decode(base.mlp(X)), base(X))
    assert trainable_paths(first) == ["w_lora_a", "w_lora_b"]
    close(first.w, snt.effective_weights(model)["mlp/linear_0/w"])


def test_frozen_weights_get_no_gradient_from_the_adapter_but_do_from_the_base():
    base = mlp()
    model = tuned(base, 1)
    with tf.GradientTape() as tape:
        model(X)
    assert {*map(id, tape.watched_variables())} == {*map(id, model.trainable_variables)}
    for run in model, tf.function(model), snt.remat(model):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(run(X))) + tf.reduce_sum(tf.sin(base(X)))
        all_close(tape.gradient(loss, base.variables), gradients(lambda: base(X), base.variables))


def test_a_frozen_weight_can_be_read_and_assigned():
    base = built(snt.Linear(2))
    model = snt.adapt(base, getters.non_trainable)
    model.b.assign([1.0, 2.0])
    assert (model.b.trainable, model.b.name) == (False, "linear/b:0")
    model.b.scatter_nd_add([[0]], [2.0])
    assert np.asarray(model.b).tolist() == base.b.numpy().tolist() == [3, 2]


def test_a_parent_trains_what_any_of_its_children_trains():
    base = mlp()
    model = tuned(base, 1)
    alone, both = built(snt.Sequential([model])), built(snt.Module(lambda x: model(x) - base(x)))
    assert same_objects(alone.trainable_variables, model.trainable_variables)
    assert len(both.trainable_variables) == len(both.variables) == 8
    pure = snt.transform(lambda x: model(x) - base(x))
    close(pure.apply(*pure.init(0, X), None, X)[0], both(X))
    with pytest.raises(ValueError, match="through different getters"):
        snt.effective_weights(both)

    holder = tf.Module()
    holder.model = model
    assert {*map(id, holder.trainable_variables)} == {*map(id, model.trainable_variables)}
    assert len(holder.variables) == 8


def test_keras_trains_the_adapter_alone_and_the_base_beside_it():
    base = mlp()
    in_keras = [
        keras.Sequential([keras.Input([3]), snt.as_keras_layer(each)])
        for each in (base, tuned(base, 1))
    ]
    in_keras[0].trainable = False
    in_keras[0].trainable = True
    before = values_of(base)
    in_keras[1].compile("sgd", "mse")
    in_keras[1].train_on_batch(X, X[:, :2])
    all_close(values_of(base), before, tolerance=0)
    assert [len(each.trainable_weights) for each in in_keras] == [4, 4]
    assert len(in_keras[1].weights) == 8


def test_the_traces_of_the_base_stay():
    base, traces = mlp(), []
    serve = tf.function(lambda x: (traces.append(1), base(x))[1])
    before, concrete = serve(X), serve.get_concrete_function(X)
    assert not np.allclose(snt.adapt(base, doubled)(X), before)
    all_close([serve(X), concrete(X)], [before, before], tolerance=0)
    assert len(traces) == 1


@pytest.mark.parametrize("wrap", [lambda model: model, tf.function], ids=["eager", "function"])
def test_threads_serve_two_adapters_while_more_are_made(wrap):
    base = text_model(tie_embeddings=True)
    models = [wrap(each) for each in (base, tuned(base, 1), tuned(base, 2))]
    expected = [model(IDS) for model in models]
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        served = [threads.submit(model, IDS) for model in models * 8]
        snt.adapt(base, getters.quantize(4))
    all_close([each.result() for each in served], expected * 8)


def test_a_tied_table_is_each_threads_own():
    base = text_model(tie_embeddings=True)
    expected, model = base(IDS), tuned(base, 1)
    other = threading.Thread(target=model, args=[IDS])

    def let_the_other_run(call, module, *args, **kwargs):
        if module.module_name == "norm":
            other.start()
            other.join()
        return call(*args, **kwargs)

    with snt.intercept(let_the_other_run):
        close(base(IDS), expected)
    assert other.ident is not None


def test_one_checkpoint_has_two_adapters_and_one_base(tmp_path):
    def adapters(base, seed):
        return {name: tuned(base, seed + i) for i, name in enumerate(["poems", "recipes"])}

    saved, resumed = adapters(text_model(), 1), adapters(text_model(seed=9), 5)
    path = tf.train.Checkpoint(**saved).write(tmp_path / "run")
    tf.train.Checkpoint(**resumed).read(path).assert_consumed()
    for name, model in saved.items():
        close(resumed[name](IDS), model(IDS))
    distinct = {id(v) for model in saved.values() for v in model.variables}
    assert len(tf.train.list_variables(path)) == len(distinct) + 1  # And the graph of objects.


def test_it_can_be_adapted_again_copied_and_pickled():
    first = tuned(mlp(), 1)
    expected = first(X)
    second = snt.adapt(first, getters.weight_norm())
    close(second(X), expected)
    shake(second, "_length")
    assert trainable_paths(snt.adapt(second, getters.non_trainable)) == []
    for twin in copy.deepcopy(second), pickle.loads(pickle.dumps(second)):
        close(twin(X), second(X))
        assert trainable_paths(twin) == trainable_paths(second)
        shake(twin, seed=7)
    close(first(X), expected)
    assert len(first.trainable_variables) == 4


def test_weight_norm_on_a_trained_adapter_keeps_the_output():
    model = mlp(custom_getter=LORA)
    shake(model)
    close(snt.adapt(model, getters.weight_norm())(X), model(X))


@pytest.mark.parametrize("getter", [LORA, getters.weight_norm()], ids=repr)
def test_an_older_getter_does_not_choose_the_start_of_the_new_variables(getter):
    base = mlp(custom_getter=getters.override_args(initializer=tf.ones_initializer()))
    shake(base)
    close(snt.adapt(base, getter)(X), base(X))


def test_a_bayesian_weight_starts_from_the_trained_one():
    base, bayes = mlp(), getters.bayes_by_backprop
    shake(base)
    model = snt.adapt(base, bayes.bayes_by_backprop_getter(sampling_mode_tensor="mean"))
    assert all("/posterior_" in path for path in snt.variables_by_path(model))
    assert list(snt.effective_weights(model)) == [f"linear_{i}/{x}" for i in "01" for x in "bw"]
    close(model(X), base(X))


def test_a_failure_changes_nothing():
    model = snt.adapt(mlp(), {"linear_1/": LORA})
    values, trainable, before = shake(model), trainable_paths(model), model(X)
    failing = {"linear_0/": getters.chain(getters.quantize(4), LORA), ...: getters.weight_norm(5)}
    with pytest.raises(ValueError, match="does not fit"):
        snt.adapt(model, failing)
    all_close(values_of(model), values)
    assert trainable_paths(model) == trainable
    close(model(X), before)


class KeepsItsWeights(snt.AbstractModule):
    def _build(self, x):
        self.weights = {"last": [self.add_variable("w", [3, 2])]}
        return x @ self.weights["last"][0]


@pytest.mark.parametrize("kind", ["text", "user's"])
def test_a_quantised_model_lets_go_of_the_floats(kind):
    base, inputs = (text_model(), IDS) if kind == "text" else (built(KeepsItsWeights()), X)
    if kind == "text":
        snt.nets.generate(base, IDS, 1)
    floats = [weakref.ref(v.handle) for v in base.variables if v.shape.rank == 2]
    small, expected = snt.adapt(base, getters.quantize(8)), base(inputs)
    assert all(v.dtype == tf.float32 for v in base.variables)
    del base
    gc.collect()
    assert floats
    assert all(each() is None for each in floats)
    close(small(inputs), expected, tolerance=0.2)


@pytest.mark.parametrize(
    "getter", [LORA, getters.quantize(4), getters.prune(0.5), Gain()], ids=repr
)
def test_each_layer_of_a_stack_gets_its_own(getter):
    base = built(snt.Module(lambda x: snt.LayerStack(lambda: snt.Linear(3), 3, remat=True)(x)))
    layers = built(snt.Module(lambda x: snt.Sequential([snt.Linear(3) for _ in "123"])(x)))
    names = ["linear", "linear_1", "linear_2"]

    def copy_to_layers(values):
        rows = {f"{names[i]}/{k.split('/')[-1]}": x[i] for k, x in values.items() for i in range(3)}
        snt.load_weights(layers, rows, check_getters=False)

    copy_to_layers(shake(base))
    before = base(X)
    layers, stack = snt.adapt(layers, getter), snt.adapt(base, getter)
    close(stack(X), layers(X))
    copy_to_layers(shake(stack, "/w_"))
    close(tf.function(stack)(X), layers(X))
    ours, theirs = map(snt.effective_weights, (stack, layers))
    close(ours["layer_stack/linear/w"], [theirs[f"{name}/w"] for name in names])
    close(snt.merged(stack)(X), layers(X))
    close(base(X), before)


def test_under_the_transforms():
    model = tuned(mlp(), 1, getters.chain(getters.quantize(8), getters.lora(2, dora=True)))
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
        with pytest.raises(snt.NotSupportedError, match="cannot run inside"):
            refused(lambda: snt.adapt(model, doubled))()


def test_under_a_strategy(strategy):
    with strategy.scope():
        base = mlp()
    before = base(X)
    model = tuned(base, 1, getters.chain(getters.prune(0.5), LORA))
    assert all("_lora_" in path for path in trainable_paths(model))
    assert not np.allclose(model(X), before)
    for each, expected in (base, before), (model, model(X)), (snt.merged(model), model(X)):
        assert all(isinstance(v, tf.distribute.DistributedValues) for v in each.variables)
        step = tf.function(lambda each=each: strategy.run(lambda: each(X)).values)
        all_close(step(), [expected] * 2)


def test_a_saved_model_has_the_getter(tmp_path):
    base = mlp()
    base.serve = tf.function(base, input_signature=[tf.TensorSpec([None, 3])])
    base.serve(X)
    model = tuned(base, 1, getters.chain(getters.quantize(4), LORA))
    tf.saved_model.save(model, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    close(loaded.serve(X), model(X))
    assert not np.allclose(base.serve(X), model(X))


@pytest.mark.slow
def test_adapting_replaces_nothing_in_tensorflow():
    program = """
import sestet as snt, tensorflow as tf
from tensorflow.core.function.polymorphism.function_cache import FunctionCache
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction
members = lambda: [dict(vars(each)) for each in (FunctionCache, ConcreteFunction)]
before, layer = members(), snt.Linear(2)
layer(tf.ones([1, 2]))
tf.function(snt.adapt(layer, snt.custom_getters.lora(1)))(tf.ones([1, 2]))
assert members() == before
"""
    subprocess.run([sys.executable, "-c", program], env=environment(), check=True)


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
        snt.adapt(model, {"dense/": LORA})
    with pytest.raises(ValueError, match=r"\['dense/bias', 'dense/kernel', 'kept'\]"):
        snt.adapt(model, LORA)
    adapted = snt.adapt(model, {snt.Linear: LORA, ...: snt.custom_getters.non_trainable})
    for each in adapted, copy.deepcopy(adapted), snt.adapt(adapted, {snt.Linear: doubled}):
        assert trainable_paths(each) == ["linear/w_lora_a", "linear/w_lora_b"]
    assert trainable_paths(model) == trainable_paths(snt.merged(adapted)) == before
    both = built(snt.Module(lambda x: model(x) + adapted(x)))
    assert len(both.trainable_variables) == len(before) + 2
    with pytest.raises(ValueError, match="no weights for it"):
        snt.adapt(built(snt.Sequential([keras.layers.Dense(1, trainable=False)])), LORA)


def test_misuse():
    with pytest.raises(snt.NotConnectedError):
        snt.adapt(snt.Linear(1), LORA)
    model = mlp()
    for arguments in [(None, LORA), (model, None), (model, {3: LORA})]:
        with pytest.raises(TypeError):
            snt.adapt(*arguments)
    with pytest.raises(ValueError, match=r"'liner_0/w' matches no variable.*\['linear_0/w'"):
        snt.adapt(model, {"liner_0/w": LORA, "linear_1/": LORA})
    with pytest.raises(TypeError, match=r"Call it: lora\(\.\.\.\)"):
        snt.adapt(model, getters.lora)
    with pytest.raises(ValueError, match="adapt the base model for a second adapter"):
        snt.adapt(snt.adapt(model, LORA), LORA)


def test_a_partitioned_table_keeps_its_order_or_is_refused():
    halves, ids = {"embeddings": v1.fixed_size_partitioner(2)}, [0, 1, 2, 3]
    for strategy in "div", "mod":
        table = snt.Embed(4, 2, partitioners=halves, partition_strategy=strategy)
        before = table(ids)
        for getter in LORA, getters.non_trainable:
            adapted = snt.adapt(table, getter)
            np.testing.assert_array_equal(adapted(ids), before)
            np.testing.assert_array_equal(snt.merged(adapted)(ids), before)
    with pytest.raises(snt.NotSupportedError, match="partitioned table"):
        snt.adapt(built(sonnet1.Embed(4, 2, partitioners=halves), [1]), LORA)
