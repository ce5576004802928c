"""Adapting in a graph, where collections and names are shared by a model and its copies."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.getters.helpers import X, close, getters, v1


@pytest.fixture
def session():
    with tf.Graph().as_default(), v1.Session() as session:
        yield session


@pytest.fixture(params=[False, True], ids=["reference", "resource"])
def base(request, session):
    with v1.variable_scope("model", use_resource=request.param):
        model = snt.nets.MLP([4, 3], activation=tf.tanh)
        model(X)
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda base: snt.adapt(base, getters.quantize(8)),
        lambda base: snt.adapt(base, getters.weight_norm()),
        lambda base: snt.merged(snt.adapt(base, getters.lora(2))),
    ],
    ids=["quantize", "weight_norm", "merged"],
)
def test_new_variables_start_from_the_weights_trained_or_not(session, base, make):
    model = make(base)
    outputs = base(X), model(X)
    session.run(v1.global_variables_initializer())
    close(*session.run(outputs), tolerance=0.03)

    session.run([v.assign(v * 2 + 0.1) for v in base.variables])
    shared = set(map(id, base.variables))
    session.run(v1.variables_initializer([v for v in model.variables if id(v) not in shared]))
    close(*session.run(outputs), tolerance=0.06)


def test_minimize_trains_one_adapter_and_nothing_else(session, base):
    first, second = (snt.adapt(base, getters.lora(2)) for _ in range(2))
    outputs = [model(X) for model in (base, first, second)]
    step = v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(tf.square(outputs[1] - 1)))
    session.run(v1.global_variables_initializer())
    before = session.run(outputs)
    session.run(step)
    assert list(map(np.array_equal, session.run(outputs), before)) == [True, False, True]


def test_each_module_lists_its_own_variables(base):
    def listed(module):
        everything = module.get_variables(v1.GraphKeys.GLOBAL_VARIABLES)
        return [sorted(map(id, each)) for each in (everything, module.get_variables())]

    before = listed(base)
    assert listed(snt.adapt(base, getters.non_trainable)) == [before[0], []]
    qlora = getters.chain(getters.quantize(8), getters.lora(2))
    models = [snt.adapt(base, getter) for getter in (getters.lora(2), qlora)]
    assert listed(base) == before
    for model in *models, snt.merged(models[1]):
        expected = [sorted(map(id, x)) for x in (model.variables, model.trainable_variables)]
        assert listed(model) == expected
        assert sorted(map(id, model.get_all_variables())) == expected[1]


def test_savers_of_adapters_and_merged_modules(session, tmp_path):
    base = snt.Linear(2, partitioners={"w": v1.fixed_size_partitioner(2)})
    base(X)
    first, second = (snt.adapt(base, getters.lora(1)) for _ in range(2))
    plain = snt.merged(first)
    keys = [snt.get_normalized_variable_map(each).keys() for each in (base, plain, first, second)]
    assert keys == [{"w", "b"}] * 2 + [{"w", "b", "w_lora_a", "w_lora_b"}] * 2
    session.run(v1.global_variables_initializer())
    session.run([v.assign(tf.ones(v.shape)) for v in first.trainable_variables])
    v1.train.Saver().save(session, str(tmp_path / "all"))
    snt.get_saver(second).restore(session, snt.get_saver(first).save(session, str(tmp_path / "a")))
    close(*session.run([second(X), first(X)]))
