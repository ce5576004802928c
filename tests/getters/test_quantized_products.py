"""Products with quantised weights: their values, and that they decode little at a time."""

import contextlib
import math
import re

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

import sestet as snt
from sestet._core.private_tf import tf_tapes
from sestet.custom_getters import quantized_weight
from tests.getters.helpers import built, getters
from tests.support import MODES, Mode


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


def decoded(integers, scales, shape, by_row):
    """The matrix that the stored format describes."""
    if integers.dtype == np.uint8:
        halves = integers & 15, integers >> 4
        integers = np.concatenate(halves, 2 if by_row else 1).astype("f8") - 8
    values = integers * scales.astype("f8")
    matrix = values.reshape(shape[0], -1) if by_row else values.reshape(-1, shape[1])
    return matrix[: shape[0], : shape[1]]


class Product(snt.AbstractModule):
    """A product with the matrix of a `Linear`, or with the table of an `Embed`."""

    def __init__(self, shape, getter, by_row=False, transposed=False, dtype=tf.float32):
        super().__init__(custom_getter=getter, name="product")
        self.shape, self.by_row, self.transposed, self.dtype = shape, by_row, transposed, dtype

    def _build(self, x):
        if self.by_row:
            embed = snt.Embed(*self.shape, dtype=self.dtype)
            embed([0])
            w = embed.embeddings
        else:
            linear = snt.Linear(self.shape[1], use_bias=False)
            linear(tf.zeros([0, self.shape[0]], self.dtype))
            w = linear.w
        return tf.matmul(x, w, transpose_b=self.transposed)

    def matrix(self, mode):
        integers, scales = sorted(mode.evaluate(self.variables), key=lambda x: x.dtype.itemsize)
        matrix = decoded(integers, scales, self.shape, self.by_row)
        return matrix.T if self.transposed else matrix


@pytest.fixture(autouse=True, scope="module")
def small_slabs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantized_weight, "_SLAB", 1 << 12)
        yield


def check_product(mode, bits, shape, by_row, transposed, batch, unknown_batch=False):
    model = Product(shape, getters.quantize(bits), by_row, transposed)
    x, dy = normal(*batch, shape[transposed]), normal(*batch, shape[not transposed])

    def both(x, dy):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = model(x)
        return y, tape.gradient(y, x, dy)

    y, dx = mode.run(both, x, dy, unknown_batch=unknown_batch)
    w = model.matrix(mode)
    np.testing.assert_allclose(y, x @ w, atol=1e-4)
    np.testing.assert_allclose(dx, dy @ w.T, atol=1e-4)


@pytest.mark.parametrize("mode_name", MODES)
@settings(max_examples=8, deadline=None, derandomize=True)
@example(8, (130, 70), False, False, (0,), False)
@example(4, (1, 1), True, True, (1,), True)
@given(
    st.sampled_from([8, 4]),
    st.tuples(st.integers(1, 300), st.integers(1, 300)),
    st.booleans(),
    st.booleans(),
    st.sampled_from([(1,), (1, 1), (3,), (2, 4), (5, 7)]),
    st.booleans(),
)
def test_products_and_gradients_are_numpys(
    mode_name, bits, shape, by_row, transposed, batch, unknown_batch
):
    with Mode(mode_name) as mode:
        check_product(mode, bits, shape, by_row, transposed, batch, unknown_batch)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("size", [256, 251, 700])
@pytest.mark.parametrize("tied", [False, True])
def test_one_row_is_right_under_xla(bits, size, tied):
    with Mode("xla") as mode:
        check_product(mode, bits, (50, size) if tied else (size, 50), tied, tied, (1,))


@pytest.mark.parametrize(("bits", "dtype"), [(8, tf.float32), (4, tf.float64)])
@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_one_row_is_right_eagerly_without_a_tape(bits, dtype, by_row, transposed):
    model = Product((500, 300), getters.quantize(bits), by_row, transposed, dtype)
    x = normal(1, 1, model.shape[transposed]).astype(dtype.as_numpy_dtype)
    np.testing.assert_allclose(model(x), x @ model.matrix(Mode("eager")), atol=1e-4)


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float16, tf.float64], ids=lambda x: x.name)
@pytest.mark.parametrize("rows", [1, 3])
def test_a_sum_of_few_rows_is_rounded_once(mode, dtype, rows):
    model, x = Product((256, 70), getters.quantize(4), dtype=dtype), normal(rows, 256)
    x = x.astype(dtype.as_numpy_dtype)
    y = mode.run(model, x)
    assert y.dtype == x.dtype
    expected = x.astype("f8") @ model.matrix(mode)
    np.testing.assert_allclose(y.astype("f8"), expected, rtol=2**-8, atol=1e-5)


@pytest.mark.parametrize("rows", [1, 3])
def test_transforms_keep_the_values_and_gradients(mode, rows):
    model, x = Product((256, 70), getters.quantize(8)), normal(5, rows, 256)

    def run(x):
        model(x[0])
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            ys = tf.vectorized_map(model, x)[0], snt.remat(model)(x[0])
        return ys, [tape.gradient(y, x)[0] for y in ys]

    ys, gradients = mode.run(run, x)
    w = model.matrix(mode)
    for y, gradient in zip(ys, gradients, strict=True):
        np.testing.assert_allclose(y, x[0] @ w, atol=1e-4)
        np.testing.assert_allclose(gradient, np.ones([rows, 70]) @ w.T, atol=1e-4)


@pytest.mark.parametrize("rows", [1, 3, 20])
def test_inputs_of_the_wrong_size_are_refused(mode, rows):
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="300"):
        mode.run(Product((256, 70), getters.quantize(8)), normal(rows, 300))


def largest_buffer(function, *inputs):
    """The most floats that an op writes to memory, in the program that XLA has compiled."""
    text = function.experimental_get_compiler_ir(*inputs)(stage="optimized_hlo")
    shapes = re.findall(r"= b?f\d+\[([\d,]+)\]\S* (?:fusion|dot|convert|copy)\(", unfused(text))
    return max(math.prod(map(int, shape.split(","))) for shape in shapes)


def unfused(hlo):
    fused = set(re.findall(r"kind=\w+, calls=(%[\w.-]+)", hlo))
    return "\n".join(each for each in hlo.split("\n\n") if each.split(" ")[0] not in fused)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize("tied", [False, True])
def test_a_compiled_loop_never_makes_the_float_matrix(bits, rows, tied):
    getter, x = getters.chain(getters.quantize(bits), getters.lora(2)), normal(rows, 512)
    model = built(Product((512, 512), getter, tied, tied), x)

    @tf.function(jit_compile=True)
    def loop(x, n):
        return tf.while_loop(lambda i, x: i < n, lambda i, x: (i + 1, model(x)), (0, x))

    assert largest_buffer(loop, tf.constant(x), tf.constant(3)) <= 512 * 512 / 8


@pytest.mark.parametrize("rows", [1, 8, None])
@pytest.mark.parametrize("tied", [False, True])
def test_no_op_of_a_graph_makes_the_float_matrix(rows, tied):
    model = built(Product((512, 512), getters.quantize(4), tied, tied), normal(1, 512))
    graph = tf.function(model).get_concrete_function(tf.TensorSpec([rows, 512])).graph
    floats = [x for op in graph.get_operations() for x in op.outputs if x.dtype.is_floating]
    assert max(x.shape.num_elements() or 0 for x in floats) <= 512 * 512 / 8


def test_compiled_layers_decode_one_after_another_for_many_rows():
    model = snt.nets.MLP([256] * 12, custom_getter=getters.quantize(8))
    x = tf.constant(normal(16, 256))
    model(x)
    compiled = tf.function(lambda x: model(x), jit_compile=True)
    hlo = compiled.experimental_get_compiler_ir(x)(stage="optimized_hlo")
    alive, most = set(), 0
    for line in hlo[hlo.index("\nENTRY") :].splitlines():  # In the order of the schedule.
        alive -= set(re.findall(r"%[\w.-]+", line))
        alive |= set(re.findall(r"(%[\w.-]+) = f32\[(?:256,256|4,64,256)\]", line))
        most = max(most, len(alive))
    assert most == 1


@pytest.mark.parametrize("with_tape", [False, True])
def test_an_eager_unroll_decodes_its_core_once_only_for_a_tape(with_tape):
    core, x = snt.VanillaRNN(256, custom_getter=getters.quantize(8)), normal(3, 1, 256)
    state, sizes = tf.zeros([1, 256]), []
    expected = core(x[0], state)[0]

    def see(kind, inputs, outputs):
        if kind == "Cast" and inputs[0].dtype == tf.int8:
            sizes.append(inputs[0].shape.num_elements())

    with tf.GradientTape() if with_tape else contextlib.nullcontext(), tf_tapes.each_op(see):
        outputs, _ = snt.static_unroll(core, x, state)
    np.testing.assert_allclose(outputs[0], expected, atol=1e-5)
    assert sizes == ([256 * 256] * 2 if with_tape else [64 * 256] * 4 * 2 * 3)


def test_a_saved_model_takes_any_batch(tmp_path):
    model, holder = built(Product((251, 70), getters.quantize(4)), normal(1, 251)), tf.Module()
    holder.weights = list(model.variables)
    holder.run = tf.function(lambda x: model(x), input_signature=[tf.TensorSpec([None, 251])])
    tf.saved_model.save(holder, tmp_path)
    loaded, w = tf.saved_model.load(tmp_path), model.matrix(Mode("eager"))
    for x in normal(1, 251), normal(20, 251):
        np.testing.assert_allclose(loaded.run(x), x @ w, atol=1e-4)


@pytest.mark.parametrize("rows", [1, 3])
def test_a_stack_of_quantised_layers_is_right(mode, rows):
    getter, x = getters.quantize(8), normal(rows, 128)
    stack = snt.LayerStack(lambda: snt.Linear(128, use_bias=False, custom_getter=getter), 2)
    y = mode.run(stack, x)
    stored = sorted(mode.evaluate(stack.variables), key=lambda each: each.dtype.itemsize)
    for integers, scales in zip(*stored, strict=True):
        x = x @ decoded(integers, scales, (128, 128), by_row=False)
    np.testing.assert_allclose(y, x, atol=1e-4)
