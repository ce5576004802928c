"""Bayes by backprop at the posterior's mean, where it has no noise."""

import importlib

import tensorflow.compat.v1 as tf


def package(snt):
    return importlib.import_module(snt.custom_getters.__name__ + ".bayes_by_backprop")


def define(snt, case):
    bbb = package(snt)

    def bayesian(name, **options):
        def make():
            mode = tf.constant(bbb.EstimatorModes.mean)
            getter = bbb.bayes_by_backprop_getter(sampling_mode_tensor=mode, **options)
            return snt.nets.MLP([4, 3], custom_getter=getter)

        def call(mlp, x):
            outputs = mlp(mlp(x))
            scope = mlp.scope_name
            return outputs, [
                bbb.get_total_kl_cost(filter_by_name_substring=scope) / 1000,
                bbb.get_total_kl_cost("first", scope + "/linear_0") / 1000,
                [each.kl_cost / 1000 for each in bbb.get_variable_metadata(scope)],
            ]

        case(name, make, [(2, 3)], call, modes=["graph", "eager"])

    def quiet_posterior(getter, name, *args, **kwargs):
        kwargs["initializer"] = bbb.scale_variable_initializer(0.1)
        return bbb.diagonal_gaussian_posterior_builder(getter, name, *args, **kwargs)

    bayesian("standard")
    bayesian("analytic", kl_builder=bbb.analytic_kl_builder, fresh_noise_per_connection=False)
    bayesian(
        "adaptive",
        posterior_builder=quiet_posterior,
        prior_builder=bbb.adaptive_gaussian_prior_builder,
        keep_control_dependencies=True,
    )


def define_misuses(snt, misuse):
    getter = package(snt).bayes_by_backprop_getter
    misuse("integers", lambda: tf.get_variable("v", [2], tf.int32, custom_getter=getter()))
