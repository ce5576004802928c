"""A learned initial state is named after its core, and so differently in each of two modules."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt

X = np.ones([2, 3], np.float32)


class Agent(snt.AbstractModule):
    def __init__(self):
        super().__init__()
        self._handed_in = snt.DeepRNN([snt.GRU(3), snt.GRU(3)])

    def _build(self, x):
        for core in self._handed_in, snt.VanillaRNN(3), snt.LSTM(3):
            x, _ = core(x, core.initial_state(2, trainable=True))
        return x


def trained(agent):
    agent(X)
    for variable in agent.variables:
        variable.assign(tf.random.normal(variable.shape))
    return agent


@pytest.mark.parametrize("wrap", [lambda agent: agent, lambda agent: snt.Sequential([agent])])
def test_a_target_network_gets_them(wrap):
    online, target = trained(wrap(Agent())), trained(wrap(Agent()))
    snt.copy_variables(online, target)
    np.testing.assert_array_equal(target(X), online(X))


@pytest.mark.parametrize("first_call", ["before", "after", "traced"])
def test_they_restore_into_a_module_of_another_name(tmp_path, first_call):
    source, target = trained(Agent()), Agent()
    path = tf.train.Checkpoint(model=source).write(str(tmp_path / "c"))
    if first_call == "before":
        target(X)
    status = tf.train.Checkpoint(model=target).read(path)
    outputs = (tf.function(target) if first_call == "traced" else target)(X)
    np.testing.assert_allclose(outputs, source(X), rtol=1e-5)
    status.assert_consumed()


def test_each_method_has_its_own_whichever_is_called_first(tmp_path):
    class Two(snt.AbstractModule):
        def _build(self):
            return snt.GRU(3).initial_state(1, trainable=True)

        @snt.reuse_variables
        def other(self):
            return snt.VanillaRNN(3).initial_state(1, trainable=True)

    source, target = Two(), Two()
    source(), source.other(), target.other(), target()
    for variable in source.variables:
        variable.assign(tf.random.normal(variable.shape))
    path = tf.train.Checkpoint(model=source).write(str(tmp_path / "c"))
    tf.train.Checkpoint(model=target).read(path).assert_consumed()
    np.testing.assert_array_equal([target(), target.other()], [source(), source.other()])


def test_keras_lists_them_by_name_as_its_weight_files_do():
    layer = snt.as_keras_layer(Agent())
    layer(X)
    states = [weight.name for weight in layer.weights if "state" in weight.name]
    assert states[0] == "agent.lstm_initial_state_cell.w"
    assert len(states) == 5
