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


def test_named_ones_restore_into_a_module_of_another_name(tmp_path):
    def build(x):
        core = snt.LSTM(3)
        return core(x, core.initial_state(2, trainable=True, name="start"))[0]

    source, target = trained(snt.Module(build)), snt.Module(build)
    path = tf.train.Checkpoint(model=source).write(str(tmp_path / "c"))
    status = tf.train.Checkpoint(model=target).read(path)
    np.testing.assert_array_equal(target(X), source(X))
    status.assert_consumed()
