"""In a module, variable scopes do in every mode what they do in a graph under `make_template`."""

import contextlib
import copy
import pickle

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
import sestet.sonnet1
from sestet._core.private_tf import tf_functions
from tests.support import Mode, in_modes

v1 = tf.compat.v1
KEYS = v1.GraphKeys

# A random program is a list of steps. Each is the name of a method of `Run`, and its arguments.


def optional(*values):
    return st.sampled_from([None, None, *values])


SETTINGS = {
    "initializer": optional(2, 3),
    "regularizer": optional(5),
    "partitioner": optional(None, None, 2, 3),
    "dtype": optional(None, None, "float64"),
    "custom_getter": optional(7, 11),
}
COLLECTIONS = [[KEYS.LOCAL_VARIABLES], [KEYS.GLOBAL_VARIABLES, "mine"]]
VARIABLES = st.fixed_dictionaries(
    {"name": st.sampled_from("abc")},
    optional={**SETTINGS, "trainable": st.booleans(), "collections": st.sampled_from(COLLECTIONS)},
)
SIMPLE_STEPS = st.one_of(
    st.tuples(st.just("get"), VARIABLES),
    st.tuples(st.just("get"), st.fixed_dictionaries({"name": st.sampled_from("abcde")})),
    st.tuples(st.just("set"), st.just("initializer"), st.sampled_from([13, 17])),
    st.tuples(st.just("set"), st.just("regularizer"), st.just(19)),
)


def nested(steps):
    reuse = optional(True, v1.AUTO_REUSE, v1.AUTO_REUSE)
    options = st.fixed_dictionaries({"reuse": reuse}, optional=SETTINGS)
    which = st.sampled_from(["s", "s", "t", "s/t", "unnamed", "current", "previous"])
    inner_only = st.one_of(
        st.just(("share",)),
        st.tuples(st.just("set"), st.just("custom_getter"), st.just(23)),
        st.tuples(st.just("set"), st.just("partitioner"), st.just(2)),
    )
    body = st.lists(st.one_of(steps, steps, steps, inner_only), min_size=1, max_size=3)
    scopes = st.tuples(st.just("open"), which, options, body)
    children = st.tuples(st.just("child"), st.integers(1, 2), st.lists(steps, max_size=2))
    return st.one_of(scopes, scopes, children)


PROGRAMS = st.lists(st.recursive(SIMPLE_STEPS, nested, max_leaves=8), min_size=1, max_size=3)


def made_from(setting, value):
    """The argument of TensorFlow's that a number in a program stands for."""
    makers = {
        "initializer": v1.constant_initializer,
        "regularizer": lambda factor: lambda w: factor * tf.reduce_sum(w),
        "partitioner": v1.fixed_size_partitioner,
        "dtype": tf.as_dtype,
        "custom_getter": lambda shift: lambda getter, *a, **k: tf.add(getter(*a, **k), shift),
    }
    return makers[setting](value) if setting in makers and value is not None else value


class Run:
    """One call of a program, and all that its scopes say after each step."""

    def __init__(self, program, wrap):
        self.wrap = wrap
        self.said, self.tensors, self.previous = [], [], v1.get_variable_scope()
        self.take(program)

    def take(self, steps):
        for kind, *arguments in [("look",), *steps]:
            getattr(self, kind)(*arguments)
        self.look()

    def look(self):
        scope = v1.get_variable_scope()
        listed = [scope.trainable_variables(), scope.global_variables(), scope.local_variables()]
        listed.append(scope.get_collection("mine"))
        names = [[variable.name for variable in each] for each in listed]
        self.said.append((scope.name, scope.reuse, scope.initializer.value, scope.dtype, names))
        penalties = scope.get_collection(KEYS.REGULARIZATION_LOSSES)
        self.tensors += map(tf.convert_to_tensor, penalties)

    def get(self, options):
        options = {key: made_from(key, value) for key, value in options.items()}
        self.tensors.append(tf.convert_to_tensor(v1.get_variable(shape=[6], **options)))

    def set(self, setting, value):
        getattr(v1.get_variable_scope(), f"set_{setting}")(made_from(setting, value))

    def share(self):
        v1.get_variable_scope().reuse_variables()

    def open(self, which, options, steps):
        special = {"unnamed": None, "current": v1.get_variable_scope(), "previous": self.previous}
        options = {key: made_from(key, value) for key, value in options.items()}
        with v1.variable_scope(special.get(which, which), "unnamed", **options) as scope:
            self.take(steps)
        self.previous = scope

    def child(self, calls, steps):
        def build():
            self.previous = v1.get_variable_scope()  # A scope of an earlier call has its own test.
            self.take(steps)

        child = self.wrap(build)
        for _ in range(calls):
            child()


def outcome(program, wrap, mode_name):
    """What two calls of a program say and compute, up to the first that is refused."""
    runs = []

    def call_twice():
        with tf_functions.without_second_trace(), contextlib.suppress(ValueError):
            for _ in range(2):
                begun = []
                wrapped(begun.append)
                runs.extend(begun)
        return [run.tensors for run in runs]

    ones = v1.constant_initializer(1)
    with Mode(mode_name) as mode, v1.variable_scope(v1.get_variable_scope(), initializer=ones):
        wrapped = wrap(lambda report: report(Run(program, wrap)))
        tf.no_op()  # A session refuses an empty graph.
        values = mode.run(call_twice)
    return [run.said for run in runs], tf.nest.map_structure(lambda x: x.tolist(), values)


def tensorflows(function):
    return v1.make_template("m", function)


WRAPPERS = {
    "module": lambda function: snt.Module(function, name="m"),
    "template": lambda function: snt.make_template("m", function),
}


@pytest.mark.parametrize("mode_name", ["graph", "eager", "function"])
@hypothesis.settings(max_examples=60)
@hypothesis.given(PROGRAMS, st.sampled_from(list(WRAPPERS)))
def test_random_programs_do_what_they_do_under_tensorflows_template(mode_name, program, kind):
    assert outcome(program, WRAPPERS[kind], mode_name) == outcome(program, tensorflows, "graph")


def decayed(x):
    with v1.variable_scope("inner") as scope:
        v1.get_variable("k", [3], initializer=v1.constant_initializer(2))
    return x + tf.add_n([tf.reduce_sum(v**2) for v in scope.trainable_variables()])


def test_a_weight_decay_on_a_scopes_variables(mode):
    module = snt.Module(decayed)
    assert [mode.run(module, 1.0), mode.run(module, 2.0)] == [13, 14]


@in_modes("graph", "eager", "function")
def test_a_scope_lists_its_children_and_bare_variables_but_not_its_neighbours(mode):
    listed = []

    class Net(snt.AbstractModule):
        bare = None

        def _build(self, x):
            with v1.variable_scope("inner") as scope:
                snt.Linear(1, use_bias=False)(x)
                self.bare = tf.Variable(1.0, name="bare") if self.bare is None else self.bare
            with v1.variable_scope("inner_more"):
                v1.get_variable("other", [])
            listed.append([v.name for v in scope.trainable_variables()])
            return x

    net = Net()
    mode.run(net, np.ones((1, 1), np.float32))
    assert listed[-1] == ["net/inner/linear/w:0", "net/inner/bare:0"]
    assert len(net.variable_scope.trainable_variables()) == 3


@in_modes("graph", "eager", "function")
def test_a_scope_lists_the_weights_that_a_transform_stands_in(mode):
    module = snt.Module(decayed)
    mode.run(module, 0.0)
    assert (
        mode.run(lambda k: snt.call_with(module, {"inner/k": k}, 0.0), np.float32([1, 2, 3])) == 14
    )
    stack = snt.LayerStack(lambda: snt.Module(decayed), 2)
    assert mode.run(stack, 0.0) == 24
    assert mode.run(snt.remat(module), 0.0) == 12


def test_the_gradient_of_a_weight_decay_under_a_pure_transform():
    pure = snt.transform(snt.Module(decayed))
    params, state = pure.init(0, 0.0)
    params = {key: tf.constant([1.0, 2.0, 3.0]) for key in params}
    with tf.GradientTape() as tape:
        tape.watch(params)
        loss, _ = pure.apply(params, state, 0, 0.0)
    (gradient,) = tape.gradient(loss, params).values()
    assert gradient.numpy().tolist() == [2, 4, 6]


def test_a_dry_run_makes_variables_under_a_custom_gradient():
    module = snt.Module(lambda x: tf.recompute_grad(snt.Linear(2))(x))
    assert len(snt.variable_specs(module, tf.TensorSpec([1, 3]))) == 2


@in_modes("graph", "eager")
def test_what_adapt_has_frozen_is_not_trainable_in_its_scopes(mode):
    base = snt.nets.MLP([2, 1])
    base(tf.ones([1, 2]))
    adapted = snt.adapt(base, {"linear_0/": snt.custom_getters.non_trainable})
    names = [v.name for v in adapted.variable_scope.trainable_variables()]
    assert names == ["mlp/linear_1/w:0", "mlp/linear_1/b:0"]
    assert len(base.variable_scope.trainable_variables()) == 4


def twice(enter=lambda: v1.variable_scope("inner")):
    for _ in range(2):
        with enter():
            k = v1.get_variable("k", [], initializer=v1.ones_initializer())
    return 1 * k


@pytest.mark.parametrize("enter", [lambda: v1.variable_scope("inner"), snt.root_variable_scope])
def test_a_name_that_is_asked_for_twice_is_refused(mode, enter):
    module = snt.Module(lambda: twice(enter))
    with pytest.raises(ValueError, match=r"already exists.*reuse=AUTO_REUSE"):
        mode.run(module)


def test_an_old_eager_program_shares_it_as_sonnet_1_did():
    assert float(sestet.sonnet1.Module(twice)()) == 1


@in_modes("graph", "eager", "function")
@pytest.mark.parametrize(
    ("parts", "found"), [(2, r"the partitions \[2\]"), (None, "no partitions")]
)
def test_sharing_with_other_partitions_is_refused(mode, parts, found):
    def build():
        v1.get_variable("a", [6], partitioner=made_from("partitioner", parts))
        with v1.variable_scope(v1.get_variable_scope(), reuse=True):
            v1.get_variable("a", [6], partitioner=v1.fixed_size_partitioner(3))

    module = snt.Module(build)
    with pytest.raises(ValueError, match=rf"'build/a' has {found}, not \[3\]"):
        mode.run(module)


@in_modes("graph", "eager", "function")
@pytest.mark.parametrize(
    ("getter", "error", "message"),
    [
        (3, ValueError, "must be callable, but got 3"),
        ({"k": snt.custom_getters.stop_gradient}, ValueError, "custom_getter_router"),
        (snt.custom_getters.lora, TypeError, "lora makes a getter"),
    ],
)
def test_a_bad_getter_is_named_and_leaves_the_module_usable(mode, getter, error, message):
    getters = [getter]
    module = snt.Module(
        lambda: twice(lambda: v1.variable_scope(None, "inner", custom_getter=getters[-1]))
    )
    with pytest.raises(error, match=message):
        mode.run(module)
    getters.append(None)
    assert v1.get_variable_scope().name == ""
    assert mode.run(module) == 1


def configured(base):
    class Configured(base):
        def __init__(self):
            super().__init__()
            with snt.scope_of(self) as scope:
                scope.set_initializer(v1.constant_initializer(5))
                scope.set_dtype(tf.float64)
                scope.set_custom_getter(made_from("custom_getter", 7))

        def _build(self):
            return 1 * v1.get_variable("k", [])

    return Configured()


def test_what_a_constructor_sets_on_its_scope_holds_in_every_call(mode):
    module = configured(snt.AbstractModule)
    first, second = mode.run(module), mode.run(module)
    assert (first, second, first.dtype) == (12, 12, np.float64)


def test_sonnet_1_forgets_it():
    output = configured(sestet.sonnet1.AbstractModule)()
    assert output.dtype == tf.float32
    assert abs(output) < 2  # Glorot's bound is the root of 3.


class SetsMidway(snt.AbstractModule):
    def _build(self):
        scope = v1.get_variable_scope()
        before = v1.get_variable("before", [])
        scope.set_initializer(v1.constant_initializer(5))
        scope.set_custom_getter(made_from("custom_getter", 7))
        return 1 * before, v1.get_variable("after", [])

    @snt.reuse_variables
    def other(self):
        return 1 * v1.get_variable("other", [])


@in_modes("graph", "eager", "function")
def test_a_first_calls_initializer_stays_and_its_getter_does_not(mode):
    module = SetsMidway()
    snt.variable_specs(module)  # A dry run leaves nothing behind.
    before, after = mode.run(module)
    assert (abs(before) < 2, after) == (True, 12)
    assert mode.run(module) == (before, after)
    assert mode.run(lambda: module.other()) == 5


@in_modes("graph", "eager", "function")
def test_a_later_call_shares_in_a_scope_that_the_first_call_has_kept(mode):
    """TensorFlow's template refuses this, since that scope still has `reuse=False`."""
    kept = []

    def build():
        with v1.variable_scope(kept[0] if kept else "inner") as scope:
            kept.append(scope)
            return 1 * v1.get_variable("k", [])

    module = snt.Module(build)
    assert mode.run(module) == mode.run(module)


class KeepsScope(snt.AbstractModule):
    def _build(self):
        with v1.variable_scope("inner") as self.inner:
            return 1 * v1.get_variable("k", [])


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_an_inner_scope_lists_the_copied_variables(copied):
    module = KeepsScope()
    module()
    twin = copied(module)
    (listed,) = twin.inner.trainable_variables()
    assert listed is twin.variables[0]
    assert listed is not module.variables[0]


def test_a_module_lists_its_scope_in_a_function():
    module = snt.Module(decayed)
    module(0.0)
    assert tf.function(lambda: len(module.get_variables()))() == 1
