"""`snt.intercept`, and the activations that it collects."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.transforms.network import MODES, Block, X, assert_close, assign, step, values_of


def noting(names):
    def note(call, module, *args, **kwargs):
        names.append(module.module_name)
        return call(*args, **kwargs)

    return note


def doubling(call, module, *args, **kwargs):
    outputs = call(*args, **kwargs)
    return 2 * outputs if module.module_name == "linear_1" else outputs


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("wrap", [lambda block: block, snt.remat], ids=["plain", "remat"])
def test_it_is_like_changing_the_module(mode, wrap):
    block = Block()
    snt.build(block, X)
    start = values_of(block)
    twice = {"mlp/linear_1": lambda getter, *args, **kwargs: 2 * getter(*args, **kwargs)}
    with snt.use_seed(1), snt.use_getter(twice):
        expected = step(block, block)
    assign(block, start)
    with snt.use_seed(1), snt.intercept(doubling):
        assert_close(mode(step)(block, wrap(block)), expected)


def test_children_on_fast_paths_are_seen():
    mlp, core, names = snt.nets.MLP([3, 2]), snt.DeepRNN([snt.LSTM(2), snt.GRU(2)], False), []
    compiled = snt.Linear(2, name="compiled")
    compiled.defun()

    def run():
        mlp(X), compiled(X), snt.dynamic_unroll(core, tf.ones([2, 1, 2]), core.initial_state(1))

    run(), run()
    with snt.intercept(noting(names)):
        run()
    assert names[:4] == ["mlp", "linear_0", "linear_1", "compiled"]
    assert [names.count(name) for name in ("deep_rnn", "lstm", "gru")] == [2, 2, 2]


def test_a_trace_is_kept_apart_and_used_again():
    mlp = snt.nets.MLP([3, 2])
    traced = tf.function(mlp)
    plain = traced(X)
    counts = set()
    for _ in range(2):
        with snt.intercept(doubling):
            assert_close(traced(X), 2 * plain)
        counts.add(traced.experimental_get_tracing_count())
    assert len(counts) == 1
    assert_close(traced(X), plain)


def test_blocks_nest_and_a_function_may_call_modules_itself():
    old, new, names = snt.Linear(2, name="old"), snt.Linear(3, name="new"), []

    def replacing(call, module, x):
        return new(x + 1)

    with snt.intercept(noting(names)), snt.intercept(replacing):
        outputs = old(X)
    assert_close(outputs, new(X + 1))
    assert names == ["old", "new"]
    assert not old.is_connected
    with pytest.raises(TypeError, match="takes a function"), snt.intercept(None):
        pass


@pytest.mark.parametrize("mode", MODES[:2])
def test_each_layer_of_a_stack_and_each_module_of_a_pure_function_is_seen(mode):
    model, names = snt.transform(lambda x: snt.LayerStack(lambda: snt.Linear(4), 5)(x)), []
    params, state = model.init(0, X)
    with snt.intercept(noting(names)):
        outputs = mode(model.apply)(params, state, None, X)
    assert names == ["module", "layer_stack", *["linear"] * 5]
    assert_close(outputs, model.apply(params, state, None, X))


@pytest.mark.parametrize("mode", MODES)
def test_activations_and_their_gradients(mode):
    frozen = snt.custom_getters.non_trainable
    first, again = snt.nets.MLP([3, 2], custom_getter=frozen), snt.Module(tf.sin)
    net = snt.Sequential([snt.remat(first), again, again])

    def collect():
        with tf.GradientTape() as tape, snt.collect_activations(net, tape=tape) as seen:
            snt.Module(tf.abs)(X)
            loss = tf.reduce_sum(net(X))
        return seen, tape.gradient(loss, seen)

    seen, gradients = mode(collect)()
    (w0, b0), (w1, b1) = ((each.w.numpy(), each.b.numpy()) for each in first.layers)
    hidden = X @ w0 + b0
    y = np.maximum(hidden, 0) @ w1 + b1
    dy = np.cos(np.sin(y)) * np.cos(y)
    paths = ["layers/0/linear_0", "layers/0/linear_1", "layers/0", "layers/1", "layers/1:1"]
    values = hidden, y, y, np.sin(y), np.sin(np.sin(y))
    slopes = (dy @ w1.T) * (hidden > 0), dy, dy, np.cos(np.sin(y)), np.ones_like(y)
    assert_close(
        (seen, gradients), tuple(dict(zip(paths, x, strict=True)) for x in (values, slopes))
    )


def test_selecting_activations_and_what_cannot_be_collected():
    def f(x):
        return tf.map_fn(snt.Linear(2, name="mapped"), snt.Linear(2, name="first")(x)[None])

    net = snt.Module(f)

    def collect(select, call=net):
        with snt.collect_activations(net, select) as seen:
            call(X)
        return seen

    assert list(tf.function(collect)("first")) == ["first"]
    with pytest.raises(snt.NotSupportedError, match="'mapped' lie in a loop"):
        tf.function(collect)(None)
    with pytest.raises(ValueError, match=r"the nearest names are \['first', 'mapped'\]"):
        collect("frist")
    with pytest.raises(ValueError, match="was not called"):
        collect(None, abs)
