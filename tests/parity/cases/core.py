"""Variable sharing, custom getters, spectral norm and the first modules."""

import tensorflow.compat.v1 as tf

from tests.parity.pieces import IMAGE, STEPS, there_and_back, with_transpose


def define(snt, case):
    getters = snt.custom_getters

    class Inside(snt.AbstractModule):
        """Constructs its children on every call."""

        def _build(self, x):
            x = tf.tanh(snt.Linear(4)(x))
            with tf.variable_scope("head"):
                return snt.Linear(3)(x) + snt.Linear(3)(x) * tf.get_variable("gain", [3])

    class Ahead(snt.AbstractModule):
        """Constructs one child in its own scope and is handed another."""

        def __init__(self, shared, name="ahead"):
            super().__init__(name=name)
            self.shared = shared
            with self._enter_variable_scope():
                self.own = snt.Linear(5, name="own")

        def _build(self, x):
            return self.shared(self.own(x))

    class Coder(snt.AbstractModule):
        @snt.reuse_variables
        def encode(self, x):
            return snt.Linear(2, name="encoder")(x)

        @snt.reuse_variables
        def decode(self, z):
            return snt.Linear(5, name="decoder")(z)

        def _build(self, x):
            return self.decode(self.encode(x))

    def tied():
        shared = snt.Linear(2, name="shared")
        return Ahead(shared), Ahead(shared)

    def double(getter, *args, **kwargs):
        return 2.0 * getter(*args, **kwargs)

    def two_parts(getter, name, *args, **kwargs):
        return getter(name + "/a", *args, **kwargs) * getter(name + "/b", *args, **kwargs)

    def switched():
        context = getters.Context(getters.stop_gradient)
        return snt.Linear(3, custom_getter=context), context

    def on_then_off(made, x):
        linear, context = made
        with context:
            frozen = linear(x)
        return frozen, linear(x * x)

    def nested_getters():
        with tf.variable_scope("outer", custom_getter=double):
            return snt.Linear(3, custom_getter=two_parts)

    def twice(m, x):
        return m(x), m(2.0 * x)

    def spectral(cls, collection=None, **kwargs):
        return snt.wrap_with_spectral_norm(cls, dict(kwargs, eps=1e-4), collection)

    case("linear", lambda: snt.Linear(4), [(3, 50)])
    case("linear_no_bias", lambda: snt.Linear(4, use_bias=False), [(3, 5)])
    case("linear_shared", lambda: snt.Linear(4), [(3, 5)], twice)
    case("linear_many_batch_dims", lambda: snt.Linear(4, allow_many_batch_dims=True), [STEPS])
    case("linear_transpose", lambda: with_transpose(snt.Linear(4)), [(3, 5)], there_and_back)
    case(
        "linear_partitioned",
        lambda: snt.Linear(4, partitioners={"w": tf.fixed_size_partitioner(2)}),
        [(3, 5)],
    )
    case("children_inside_build", Inside, [(3, 5)], twice)
    case("child_shared_by_two_parents", tied, [(3, 4)], lambda m, x: m[0](x) - m[1](x))
    case("reuse_variables", Coder, [(3, 5)], lambda m, x: (m.encode(x), m(x), m(-x)))
    case(
        "function_module",
        lambda: snt.Module(lambda x: snt.Linear(2)(snt.Linear(3)(x)), name="fn"),
        [(3, 5)],
        twice,
    )
    case("sequential", lambda: snt.Sequential([snt.Linear(4), tf.tanh, snt.Linear(2)]), [(3, 5)])
    case("trainable_variable", lambda: snt.TrainableVariable([30, 2]), [])
    case("getter_callable", lambda: snt.Linear(3, custom_getter=double), [(3, 5)])
    case(
        "getter_routed",
        lambda: snt.nets.MLP([4, 3], custom_getter={"linear_0/w": double, ".*/b": two_parts}),
        [(3, 5)],
        twice,
    )
    case("getter_nested", nested_getters, [(3, 5)], twice)
    case("getter_context", switched, [(3, 5)], on_then_off)
    case(
        "getter_non_trainable",
        lambda: snt.Linear(3, custom_getter={"b": getters.non_trainable}),
        [(3, 5)],
    )
    case(
        "getter_override_args",
        lambda: snt.Linear(
            3, custom_getter=getters.override_args(initializer=tf.constant_initializer(0.5))
        ),
        [(3, 5)],
    )
    case("spectral_linear", lambda: spectral(snt.Linear)(4), [(3, 5)])
    case(
        "spectral_named_iterations",
        lambda: spectral(snt.Linear, num_iters=3)(4, name="critic"),
        [(3, 5)],
    )
    case(
        "spectral_deferred",
        lambda: spectral(snt.Linear, "power")(4),
        [(3, 5)],
        lambda m, x: m(x, enable_power_iteration=False),
    )
    case("spectral_mlp", lambda: spectral(snt.nets.MLP)([6, 2]), [(3, 5)])
    case("spectral_conv", lambda: spectral(snt.Conv2D)(4, 3), [IMAGE])
    case("conv2d", lambda: snt.Conv2D(8, 3), [IMAGE])
    case("batch_flatten", snt.BatchFlatten, [IMAGE])
    case("mlp", lambda: snt.nets.MLP([8, 6, 2]), [(3, 5)])
    case(
        "mlp_transpose",
        lambda: with_transpose(snt.nets.MLP([8, 2], activate_final=True)),
        [(3, 5)],
        there_and_back,
    )


def define_misuses(snt, misuse):
    def resized():
        linear = snt.Linear(4)
        linear(tf.zeros([3, 5]))
        linear(tf.zeros([3, 6]))

    misuse("linear_of_a_vector", lambda: snt.Linear(4)(tf.zeros([5])))
    misuse("linear_input_resized", resized)
    misuse("linear_weights_before_a_call", lambda: snt.Linear(4).w)
    misuse("linear_unknown_key", lambda: snt.Linear(4, initializers={"v": tf.zeros_initializer()}))
    misuse("module_of_no_function", lambda: snt.Module("build"))
