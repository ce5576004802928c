"""Spectral norm, weight norm, LoRA and mixed precision against NumPy, on four kinds of module."""

import copy
import pickle
import time

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

import sestet as snt
from tests.support import in_modes

v1 = tf.compat.v1
getters = snt.custom_getters
X = np.random.default_rng(0).normal(size=(2, 3, 3, 2)).astype(np.float32)
ROWS = X[0, 0, :, :].T.copy()


class Bilinear(snt.AbstractModule):
    def _build(self, x):
        form = v1.get_variable("form", [3, 3, 2], x.dtype)
        return tf.einsum("bi,ijk,bj->bk", x, form, x) * self.add_variable("gain", [2], x.dtype)


class Zoo(snt.AbstractModule):
    """One graph for all four kinds keeps the number of compilations down."""

    def _build(self, images):
        rows = tf.reshape(images, [-1, 3])
        return [
            snt.Linear(4)(rows),
            snt.Conv2D(3, 2, padding="VALID")(images),
            snt.LSTM(3)(rows, (rows, rows))[0],
            Bilinear()(rows),
        ]


MATRICES = ["linear/w", "conv_2d/w", "lstm/w_gates", "bilinear/form"]


def zoo_in_numpy(p):
    rows = X.reshape(-1, 3)
    patches = np.lib.stride_tricks.sliding_window_view(X, (2, 2), (1, 2))
    i, j, f, o = np.split(np.hstack([rows, rows]) @ p["lstm/w_gates"] + p["lstm/b_gates"], 4, 1)
    cell = rows / (1 + np.exp(-f - 1)) + np.tanh(j) / (1 + np.exp(-i))
    return [
        rows @ p["linear/w"] + p["linear/b"],
        np.einsum("nhwcij,ijco->nhwo", patches, p["conv_2d/w"]) + p["conv_2d/b"],
        np.tanh(cell) / (1 + np.exp(-o)),
        np.einsum("bi,ijk,bj->bk", rows, p["bilinear/form"], rows) * p["bilinear/gain"],
    ]


def spectral_in_numpy(w, p, name):
    matrix = w.reshape(-1, w.shape[-1])
    v = p[name[:-1] + "u0" if name.endswith("/w") else name + "_u0"] @ matrix.T
    return w / np.linalg.norm(v / np.linalg.norm(v) @ matrix)


def weight_norm_in_numpy(w, p, name):
    return w * p[name + "_length"] / np.linalg.norm(w.reshape(-1, w.shape[-1]), axis=0)


def lora_in_numpy(w, p, name):
    return w + 1.5 * (p[name + "_lora_a"] @ p[name + "_lora_b"]).reshape(w.shape)


KINDS = {
    "spectral": (getters.spectral_norm(), spectral_in_numpy),
    "length": (getters.weight_norm(), weight_norm_in_numpy),
    "lora": (getters.lora(2, alpha=3), lora_in_numpy),
    "mixed": (getters.mixed_precision(), lambda w, p, name: w),
}


def by_key(module):
    return {v.name[len(module.scope_name) + 1 : -2]: v for v in module.variables}


def randomise(mode, module):
    generator = np.random.default_rng(1)
    variables = by_key(module)
    values = {key: generator.normal(0, 0.5, v.shape) for key, v in variables.items()}
    mode.evaluate([v.assign(values[key].astype(np.float32)) for key, v in variables.items()])
    return values


def assert_all_close(actual, expected, tolerance=1e-4):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(np.float32(got), wanted, atol=tolerance, rtol=tolerance)


def check_against_numpy(mode, kinds):
    parts = [KINDS[kind] for kind in kinds.split()]
    chained = getters.chain(*(getter for getter, _ in parts))
    zoo = Zoo(custom_getter=chained if len(parts) > 1 else parts[0][0])
    images = X.astype(np.float16) if "mixed" in kinds else X
    step = mode.compile(zoo)
    step(images)
    values = randomise(mode, zoo)
    for name in MATRICES:
        for _, in_numpy in parts:
            values[name] = in_numpy(values[name], values, name)
    outputs = step(images)
    assert {output.dtype for output in outputs} == {images.dtype}
    assert {v.dtype.base_dtype for v in zoo.variables} == {tf.float32}
    assert_all_close(outputs, zoo_in_numpy(values), 1e-2 if "mixed" in kinds else 1e-4)


@in_modes("eager")
@pytest.mark.parametrize("kind", KINDS)
def test_alone(mode, kind):
    check_against_numpy(mode, kind)


def test_all_together_in_every_mode(mode):
    check_against_numpy(mode, "lora length spectral mixed")


@in_modes("eager")
@pytest.mark.parametrize("kind", ["length", "lora", "mixed"])
@pytest.mark.parametrize("order", ["spectral {}", "{} spectral"])
def test_chained_with_spectral_norm(mode, kind, order):
    check_against_numpy(mode, order.format(kind))


def test_the_names_and_what_trains():
    chained = getters.chain(*(KINDS[kind][0] for kind in ("lora", "length", "spectral")))
    linear = snt.Linear(4, custom_getter=chained)
    linear(ROWS)
    assert {key: (tuple(v.shape), v.trainable) for key, v in by_key(linear).items()} == {
        "b": ((4,), False),
        "u0": ((1, 4), False),
        "w": ((3, 4), False),
        "w_length": ((4,), True),
        "w_lora_a": ((3, 2), True),
        "w_lora_b": ((2, 4), True),
    }
    assert "chain(lora(rank=2, alpha=3.0), weight_norm(axis=(-1,)), spectral_norm(" in repr(linear)


class Stateful(snt.AbstractModule):
    def _build(self, x):
        seen = self.add_variable("seen", [2, 2], x.dtype, trainable=False, initializer=0.0)
        seen.assign_add(tf.ones([2, 2], x.dtype))
        self.add_variable("table", [2, 2], tf.int32, initializer=1)
        return snt.BatchNorm(scale=True)(x, is_training=True)


@pytest.mark.parametrize("kind", KINDS)
def test_state_and_vectors_with_several_axes_are_left_alone(kind):
    plain, wrapped = Stateful(), Stateful(custom_getter=getters.chain(KINDS[kind][0]))
    images = X.astype(np.float16)
    np.testing.assert_array_equal(wrapped(images), plain(images))
    assert by_key(wrapped).keys() == by_key(plain).keys()
    for key, variable in by_key(wrapped).items():
        np.testing.assert_array_equal(variable, by_key(plain)[key])


def test_a_frozen_weight_is_still_normalised():
    with v1.variable_scope("outer", custom_getter=getters.spectral_norm()):
        nested = snt.Linear(2, custom_getter=getters.non_trainable)
    chained = Bilinear(custom_getter=getters.chain(getters.weight_norm(), getters.non_trainable))
    nested(ROWS), chained(ROWS)
    assert "u0" in by_key(nested)
    assert "form_length" in by_key(chained)
    assert nested.trainable_variables == chained.trainable_variables == ()


@pytest.mark.parametrize("kind", ["spectral", "length", "lora"])
def test_asking_again_by_name_alone_gives_the_same_weight(kind):
    def twice():
        made = [v1.get_variable("m", [3, 1]), v1.get_variable("v", initializer=[1.0, 2.0])]
        with v1.variable_scope(v1.get_variable_scope(), reuse=True):
            return made, [v1.get_variable("m"), v1.get_variable("v")]

    made, found = snt.Module(twice, custom_getter=KINDS[kind][0])()
    assert_all_close(found, made)


def test_chain_order_and_calling_conventions():
    def add_one(getter, name, shape, dtype, **kwargs):
        return getter(name, shape, dtype, **kwargs) + 1

    def double(getter, *args, **kwargs):
        return 2 * getter(*args, **kwargs)

    def output(*chained):
        ones = {"w": tf.ones_initializer()}
        return snt.Linear(1, False, ones, custom_getter=getters.chain(*chained))([[1.0]])

    assert output() == 1
    assert output(add_one, double) == 4
    assert output(double, add_one) == 3
    assert output(getters.weight_norm(), add_one, getters.chain(double, double)) == 8


@pytest.mark.parametrize("partitioner", [None, v1.fixed_size_partitioner(2, axis=1)])
def test_weight_norm_starts_as_the_plain_module(mode, partitioner):
    with v1.variable_scope("s", partitioner=partitioner):
        linear = snt.Linear(4, use_bias=False, custom_getter=getters.weight_norm())
    outputs = mode.run(linear, ROWS)
    *parts, length = mode.evaluate(linear.variables)
    np.testing.assert_allclose(outputs, ROWS @ np.hstack(parts), atol=1e-5)
    np.testing.assert_allclose(length, np.linalg.norm(np.hstack(parts), axis=0), rtol=1e-5)


@in_modes("graph", "eager", "function")
def test_a_weight_that_starts_from_a_tensor(mode):
    def scale(x):
        return x * v1.get_variable("w", initializer=tf.random.uniform([2, 3], 1, 2, x.dtype))

    chained = getters.chain(getters.mixed_precision(), getters.weight_norm())
    module = snt.Module(scale, custom_getter=chained)
    outputs = mode.run(module, np.ones((2, 3), np.float16))
    w, length = mode.evaluate(module.variables)
    assert (outputs.dtype, w.dtype, length.dtype) == (np.float16, np.float32, np.float32)
    np.testing.assert_allclose(outputs, w, rtol=3e-3)


@in_modes("graph")
@pytest.mark.parametrize("use_resource", [False, True])
def test_in_a_scope_without_a_module(mode, use_resource):
    chained = getters.chain(getters.lora(1), getters.spectral_norm())
    with v1.variable_scope("s", use_resource=use_resource):
        normed = v1.get_variable("a", initializer=ROWS, custom_getter=getters.weight_norm())
        adapted = v1.get_variable("c", initializer=ROWS[:1], custom_getter=chained)
    assert_all_close(mode.evaluate([normed, adapted]), [ROWS, ROWS[:1] / np.linalg.norm(ROWS[0])])


def test_weight_norm_of_a_weight_that_is_no_variable(mode):
    constant = getters.chain(
        lambda getter, name, **kw: tf.constant(ROWS.T) if name[-1] == "w" else getter(name, **kw),
        getters.weight_norm(),
    )
    linear = snt.Linear(2, custom_getter={"w": constant})
    np.testing.assert_allclose(mode.run(linear, ROWS), ROWS @ ROWS.T, atol=1e-5)


@hypothesis.settings(max_examples=15)
@hypothesis.given(st.lists(st.integers(1, 3), min_size=2, max_size=4), st.data())
def test_weight_norm_on_any_axes(shape, data):
    axes = data.draw(st.sets(st.integers(-len(shape), -1), min_size=1).map(sorted))
    module = snt.TrainableVariable(shape, custom_getter=getters.weight_norm(axes))
    module()
    _, length = module.variables
    length.assign(np.arange(1, np.prod(length.shape) + 1).reshape(length.shape))
    others = tuple(axis for axis in range(-len(shape), 0) if axis not in axes)
    np.testing.assert_allclose(np.sqrt(np.square(module()).sum(others)), length, rtol=1e-5)


def test_weight_norm_of_zeros_can_still_learn():
    zeros = {"w": tf.zeros_initializer()}
    linear = snt.Linear(1, False, zeros, custom_getter=getters.weight_norm())
    with tf.GradientTape() as tape:
        outputs = linear(ROWS)
    assert not np.any(outputs)
    gradients = tape.gradient(outputs, linear.variables)
    assert_all_close(gradients, [ROWS.sum(0)[:, None], [0]])


@pytest.mark.parametrize("kind", ["length", "lora"])
def test_a_plain_checkpoint_restored_before_the_first_call(kind, tmp_path):
    plain, wrapped = snt.nets.MLP([4, 2]), snt.nets.MLP([4, 2], custom_getter=KINDS[kind][0])
    expected = plain(ROWS)
    path = tf.train.Checkpoint(model=plain).write(str(tmp_path / "plain"))
    status = tf.train.Checkpoint(model=wrapped).read(path)
    np.testing.assert_allclose(tf.function(wrapped)(ROWS), expected, atol=1e-5)
    status.assert_nontrivial_match()


@in_modes("eager")
def test_copies_and_checkpoints_have_the_getters_variables(mode, tmp_path):
    chained = getters.chain(*(getter for getter, _ in KINDS.values()))
    original, restored = (snt.Linear(2, custom_getter=chained) for _ in range(2))
    original(ROWS)
    randomise(mode, original)
    copied = copy.deepcopy(original)
    path = tf.train.Checkpoint(model=original).write(str(tmp_path / "all"))
    status = tf.train.Checkpoint(model=restored).read(path)
    assert_all_close([copied(ROWS), restored(ROWS)], [original(ROWS)] * 2)
    status.assert_consumed()


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_mirrored_strategy(wrap):
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    kinds = ("lora", "length", "spectral", "mixed")
    with strategy.scope():
        chained = getters.chain(*(KINDS[kind][0] for kind in kinds))
        linear = snt.Linear(1, False, custom_getter=chained)
    step = wrap(lambda: strategy.run(lambda: linear(tf.eye(3, dtype=tf.float16))))
    step()
    p = by_key(linear)
    np.testing.assert_allclose(p["w_length"], [np.linalg.norm(p["w"])], rtol=1e-5)
    p["w_lora_b"].assign([[1.0], [2.0]])
    w = lora_in_numpy(p["w"].numpy(), {key: v.numpy() for key, v in p.items()}, "w")
    expected = [w / np.linalg.norm(w)] * 2
    assert_all_close(step().values, expected, 2e-3)
    plain = snt.merged(linear)
    assert_all_close(by_key(plain)["w"].values, expected, 2e-3)
    step = wrap(lambda: strategy.run(lambda: plain(tf.eye(3, dtype=tf.float16))))
    assert_all_close(step().values, expected, 2e-3)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_mixed_precision_keeps_small_steps(dtype):
    ones = {"w": tf.ones_initializer()}
    linear = snt.Linear(1, False, ones, custom_getter=getters.mixed_precision())
    with tf.GradientTape() as tape:
        outputs = linear(tf.ones([1, 1], dtype))
    (w,) = linear.variables
    w.assign_sub(1e-5 * tape.gradient(outputs, w))
    assert outputs.dtype == dtype
    np.testing.assert_allclose(linear(tf.ones([1, 1])), [[1 - 1e-5]], rtol=1e-7)


@in_modes("graph", "eager")
@pytest.mark.parametrize("options", [{}, {"update": False}, {"update_collection": "power"}])
def test_when_the_spectral_vector_moves(mode, options):
    linear = snt.Linear(3, custom_getter=getters.spectral_norm(**options))
    step = mode.compile(linear)
    step(ROWS)
    vector = by_key(linear)["u0"]
    mode.assign(vector, [[5.0, 5.0, 5.0]])
    step(ROWS)
    deferred = v1.get_collection("power")
    assert len(deferred) == (mode.name == "graph" and "update_collection" in options)
    assert (mode.evaluate(vector) == 5).all() == ("update" in options or bool(deferred))


def test_spectral_norm_on_a_module_that_exists(mode):
    linear = snt.Linear(1)
    w = mode.run(linear, np.eye(3, dtype=np.float32))

    def normalised(x):
        with snt.use_getter(getters.spectral_norm()):
            return linear(x)

    np.testing.assert_allclose(mode.run(normalised, ROWS), ROWS @ w / np.linalg.norm(w), atol=1e-5)


def test_the_wrapper_leaves_the_factors_alone():
    layer = snt.wrap_with_spectral_norm(snt.Linear, pattern="/w")(2, custom_getter=getters.lora(1))
    layer(ROWS)
    assert [key for key in by_key(layer) if "u0" in key] == ["linear/u0"]


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda: getters.lora(0), ValueError),
        (lambda: getters.lora(1.5), ValueError),
        (lambda: getters.lora(True), ValueError),
        (lambda: getters.lora(1, float("nan")), ValueError),
        (lambda: getters.spectral_norm(0), ValueError),
        (lambda: getters.weight_norm("last"), TypeError),
        (lambda: snt.Linear(1, custom_getter=getters.weight_norm(2))(ROWS), ValueError),
        (lambda: getters.chain([getters.lora(1)]), TypeError),
    ],
)
def test_misuse(misuse, error):
    with pytest.raises(error):
        misuse()


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_session_sets_a_getters_state_after_the_weight_is_computed(use_resource):
    class SlowToRead(getters.WeightGetter):
        def transform(self, weight, request):
            count = request.add_variable("count", [], is_state=True)
            request.set_state("count", count + 1)
            with tf.control_dependencies([v1.py_func(lambda: time.sleep(0.02), [], [])]):
                return 0 * weight + count.read_value()

    with tf.Graph().as_default(), v1.variable_scope("", use_resource=use_resource):
        outputs = snt.Linear(1, custom_getter=SlowToRead())(tf.ones([1, 1]))
        with v1.Session(config=v1.ConfigProto(inter_op_parallelism_threads=2)) as session:
            session.run(v1.global_variables_initializer())
            assert [session.run(outputs).item() for _ in range(3)] == [0, 1, 2]


class Rounded(getters.WeightGetter):
    """Its settings have names that the library's own getters use too."""

    kind = "down"

    def __init__(self, log=False):
        self.log = log

    def transform(self, weight, request):
        rounded = {"down": tf.floor, "up": tf.math.ceil}[self.kind](weight)
        return tf.math.log(rounded) if self.log else rounded


class RoundedUp(Rounded):
    kind = "up"


class AlsoRoundedUp(RoundedUp):
    pass


def one_weight(value, custom_getter=None):
    initializers = {"w": tf.constant_initializer(value)}
    return snt.Linear(1, use_bias=False, initializers=initializers, custom_getter=custom_getter)


@pytest.mark.parametrize(("cls", "expected"), [(Rounded, 2), (RoundedUp, 3), (AlsoRoundedUp, 3)])
def test_a_users_getter_keeps_its_own_kind_and_goes_by_the_name_of_its_class(cls, expected):
    linear = one_weight(2.5, cls())
    assert linear(tf.ones([1, 1])).numpy().item() == expected
    assert f"{cls.__name__}(log=False)" == repr(cls())
    assert cls.__name__ in str(snt.summary(linear, tf.ones([1, 1])))


class WithSlot(Rounded):
    __slots__ = ("log",)


@pytest.mark.parametrize("cls", [Rounded, WithSlot])
def test_getters_that_differ_in_any_attribute_do_not_share_a_read(cls):
    def build(log):
        with v1.variable_scope("inner", custom_getter=cls(log)):
            return v1.get_variable("w", [1, 1], initializer=tf.constant_initializer(2.5))

    module = snt.Module(build)
    module(False)
    with snt.read_once():
        found = [module(log).numpy().item() for log in (False, True)]
    np.testing.assert_allclose(found, [2, np.log(2)], rtol=1e-6)


@pytest.mark.parametrize("cls", [Rounded, WithSlot])
def test_a_copy_has_all_attributes_of_a_users_getter(cls):
    linear = one_weight(2.5, cls(log=True))
    linear(tf.ones([1, 1]))
    for copied in copy.deepcopy(linear), pickle.loads(pickle.dumps(linear)):
        np.testing.assert_allclose(copied(tf.ones([1, 1])), [[np.log(2)]], rtol=1e-6)


def test_a_getter_with_the_former_name_of_is_deterministic_is_refused():
    with pytest.raises(TypeError, match="is_deterministic"):
        type("Noisy", (getters.WeightGetter,), {"steadiness": lambda self: False})
