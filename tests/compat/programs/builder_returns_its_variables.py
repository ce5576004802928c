"""A posterior builder may return the distribution together with a dict of its variables."""

import sonnet as snt
import tensorflow as tf
import tensorflow_probability as tfp

bbb = snt.custom_getters.bayes_by_backprop


def builder(getter, name, *args, **kwargs):
    centre = getter(name + "/centre", *args, **kwargs)
    return tfp.distributions.Normal(centre, 0.1), {"centre": centre}


snt.Linear(2, use_bias=False, custom_getter=bbb.bayes_by_backprop_getter(builder))(tf.ones([1, 3]))
assert list(next(iter(bbb.get_variable_metadata())).posterior_vars) == ["centre"]
