"""If TensorFlow or Keras renames something that the library looks for, that is a clear error."""

import concurrent.futures
import functools
import importlib
import inspect
import pickle
import re
import types

import keras
import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet._core.private_tf import required

v1 = tf.compat.v1
X = np.ones([4, 32], np.float32)
TF = "tensorflow.python."


@pytest.fixture(autouse=True)
def _as_in_a_new_process():
    checks = required.lookup, required.code_of, required.in_use
    for check in checks:
        check.cache_clear()
    yield
    for check in checks:
        check.cache_clear()


def renamed(value, old):
    """A code object or one of its constants, with another word in each place of `old`."""
    if isinstance(value, types.CodeType):
        fields = "co_name", "co_names", "co_varnames", "co_cellvars", "co_freevars", "co_consts"
        return value.replace(**{field: renamed(getattr(value, field), old) for field in fields})
    if isinstance(value, tuple):
        return tuple(renamed(each, old) for each in value)
    return f"{old}_2" if isinstance(value, str) and value == old else value


def rename(monkeypatch, module_name, old):
    """Renames a function, variable or attribute throughout one file, as a new release might."""
    module = importlib.import_module(module_name)
    classes = [x for x in vars(module).values() if inspect.isclass(x)]
    for owner in module, *(x for x in classes if x.__module__ == module_name):
        for name, value in list(vars(owner).items()):
            function = inspect.unwrap(value) if inspect.isfunction(value) else None
            if inspect.isfunction(function) and function.__module__ == module_name:
                monkeypatch.setattr(function, "__code__", renamed(function.__code__, old))
            if name == old:
                monkeypatch.setattr(owner, f"{old}_2", value, raising=False)
                monkeypatch.delattr(owner, old)


def mapped_dropout():
    @tf.function(autograph=False)
    def masks():
        with snt.use_seed(0):
            return tf.vectorized_map(lambda x: snt.Dropout(0.5)(x, is_training=True), X)

    assert len(np.unique(masks(), axis=0)) == 4


def state_in_a_loop():
    with tf.Graph().as_default():

        def build(x):
            counter.add_variable("count", [], role="state")
            snt.set_state("count", x)
            return x

        counter = snt.Module(build)
        tf.map_fn(counter, tf.ones([2]), parallel_iterations=1)


def child_in_a_function():
    snt.Module(tf.function(lambda x: snt.Linear(2)(x)))(X)


def scope_in_a_module():
    def build(x):
        with v1.variable_scope("inner"):
            return x * v1.get_variable("gain", [])

    snt.Module(build)(X)


def scratch_variable():
    module = snt.Module(lambda: tf.Variable(1.0, trainable=False) + 1)
    module(), module()


def function_under_remat():
    snt.remat(tf.function(tf.square))(tf.constant(X))


def recompute_grad():
    tf.recompute_grad(lambda x: snt.Linear(2)(x))(tf.constant(X))


def new_thread_beside_a_block():
    with concurrent.futures.ThreadPoolExecutor(1) as pool, snt.use_seed(0):
        pool.submit(lambda: snt.Linear(2)(X)).result()


def cloned():
    layer = snt.as_keras_layer(snt.Linear(2))
    keras.models.clone_model(keras.Sequential([keras.Input([32]), layer]))


def as_keras_layer():
    snt.as_keras_layer(snt.Linear(2))(X)


def transformed():
    snt.transform(lambda x: snt.Linear(2)(x)).init(0, X)


def constructed():
    snt.Linear(2)


def pickled():
    layer = snt.Linear(2)
    layer(X)
    pickle.dumps(layer)


TRACING = TF + "eager.polymorphic_function.tracing_compilation"
CASES = [
    (TF + "ops.parallel_for.control_flow_ops", "_pfor_impl", mapped_dropout),
    (TF + "ops.parallel_for.control_flow_ops", "loop_var", mapped_dropout),
    (TF + "ops.parallel_for.control_flow_ops", "loop_fn_outputs", mapped_dropout),
    (TF + "framework.func_graph", "is_control_flow_graph", child_in_a_function),
    (TRACING, "_create_concrete_function", child_in_a_function),
    (TRACING, "_maybe_define_function", mapped_dropout),
    (TF + "ops.variable_scope", "open_variable_scope", scope_in_a_module),
    (TF + "ops.variable_scope", "variable_scope_object", scope_in_a_module),
    (TF + "ops.variable_scope", "_get_single_variable", scratch_variable),
    (TF + "ops.custom_gradient", "inner", recompute_grad),
    (TF + "ops.custom_gradient", "current_var_scope", recompute_grad),
    (TF + "ops.gen_random_ops", "random_shuffle", transformed),
    (TF + "ops.resource_variable_ops", "_save_slice_info", pickled),
    (TF + "eager.polymorphic_function.concrete_function", "self", function_under_remat),
    (TF + "distribute.mirrored_run", "_call_for_each_replica", new_thread_beside_a_block),
    (TF + "distribute.mirrored_run", "threads", new_thread_beside_a_block),
    (TF + "autograph.impl.api", "converted_f", constructed),
    ("keras.src.models.cloning", "wrapped_clone_function", cloned),
    ("keras.src.backend.common.name_scope", "name_scope_stack", as_keras_layer),
]


def is_refused(name):
    version = re.escape(tf.__version__)
    message = f"relies on .*{name}.* TensorFlow {version}.* Upgrade Sestet"
    return pytest.raises(snt.NotSupportedError, match=message)


@pytest.mark.parametrize(("module", "name", "program"), CASES, ids=[case[1] for case in CASES])
def test_a_renamed_name_is_an_error_until_it_is_back(monkeypatch, module, name, program):
    rename(monkeypatch, module, name)
    with is_refused(name):
        program()
    monkeypatch.undo()
    for check in required.lookup, required.code_of:
        check.cache_clear()
    program()


def test_a_loop_without_its_parallel_iterations_is_an_error(monkeypatch):
    state_in_a_loop()
    required.code_of.cache_clear()
    module = importlib.import_module(TF + "ops.while_v2")
    loop, code = module.while_loop, module.while_loop.__code__
    changed = code.replace(co_varnames=renamed(code.co_varnames, "parallel_iterations"))

    def with_the_new_name(*args, **kwargs):
        kwargs["parallel_iterations_2"] = kwargs.pop("parallel_iterations")
        return loop(*args, **kwargs)

    with_the_new_name.__wrapped__ = loop
    monkeypatch.setattr(loop, "__code__", changed)
    monkeypatch.setattr(module, "while_loop", with_the_new_name)
    with is_refused("parallel_iterations"):
        state_in_a_loop()


@pytest.mark.parametrize("name", required.USED_BY)
def test_each_optional_name_is_found_here_and_missed_when_it_is_renamed(monkeypatch, name):
    assert required.in_use(name) == name
    required.in_use.cache_clear(), required.code_of.cache_clear()
    rename(monkeypatch, required.USED_BY[name].partition(":")[0], name)
    with is_refused(name):
        required.attribute(object(), name, None)


def test_setting_an_attribute_that_is_gone_is_an_error(monkeypatch):
    layer = snt.Linear(2)
    layer(X)
    stored = pickle.dumps(layer)
    rename(monkeypatch, TF + "ops.resource_variable_ops", "_aggregation")
    with is_refused("_aggregation"):
        pickle.loads(stored)


def test_a_function_that_a_tool_has_wrapped_is_still_recognised(monkeypatch):
    module = importlib.import_module(TF + "ops.parallel_for.control_flow_ops")
    original = module._pfor_impl
    wrapper = functools.wraps(original)(lambda *args, **kwargs: original(*args, **kwargs))
    monkeypatch.setattr(module, "_pfor_impl", wrapper)
    mapped_dropout()


def test_an_unseeded_keras_initializer_follows_the_seed_through_any_number_of_frames():
    class Deep(keras.initializers.RandomNormal):
        def __call__(self, shape, dtype=None):
            def draw(levels):
                return draw(levels - 1) if levels else keras.random.normal(shape, seed=self.seed)

            return draw(20)

    model = snt.transform(lambda: v1.get_variable("w", [8], initializer=Deep()))
    first, again, other = (model.init(seed)[0]["w"] for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)
