"""Biases, embeddings, attention, block matrices, constraints and gradients, and their misuses."""

import importlib

import numpy as np
import tensorflow.compat.v1 as tf

from tests.parity.pieces import IMAGE, STEPS, there_and_back, with_transpose

PLAIN = ["graph", "eager"]
IDS = np.array([[0, 3, 3], [6, 1, 4]], np.int64)


def double(getter, *args, **kwargs):
    return 2.0 * getter(*args, **kwargs)


def weight_options(key):
    return {
        "initializers": {key: tf.constant_initializer(3.0)},
        "partitioners": {key: tf.fixed_size_partitioner(2)},
        "regularizers": {key: tf.nn.l2_loss},
    }


def block_matrices(snt):
    """Sonnet 1.36 has these in a file, but not at the top level."""
    if hasattr(snt, "BlockDiagonalMatrix"):
        return snt
    return importlib.import_module("sonnet.python.modules.block_matrix")


def define(snt, case):
    def add(name, make, inputs, call=lambda m, *xs: m(*xs), modes=PLAIN):
        case(name, make, inputs, call, modes=modes)

    def as_list(module, *inputs):
        return module(list(inputs))

    add("bias_scalar", lambda: snt.AddBias(bias_dims=[], name="shift"), [STEPS])
    add("bias_apart", lambda: snt.AddBias(IMAGE, [1, 3]), [IMAGE])
    add("bias_weights", lambda: snt.AddBias(**weight_options("b")), [STEPS])
    add("bias_multiplier", lambda: snt.AddBias(), [STEPS, ()])
    add("bias_transpose", lambda: with_transpose(snt.AddBias(None, [2])), [IMAGE], there_and_back)

    pair = [(3, 5), (3, 2)]
    add("concat_no_bias", lambda: snt.ConcatLinear(lambda: 4, False, name="c"), pair, as_list)
    add("concat_weights", lambda: snt.ConcatLinear(4, **weight_options("w")), pair, as_list)
    add("concat_getter", lambda: snt.ConcatLinear(4, custom_getter=double), pair, as_list)

    table = np.arange(21).reshape(7, 3)
    add("embed_existing", lambda: snt.Embed(existing_vocab=table, name="words"), [IDS])
    add("embed_frozen", lambda: snt.Embed(7, 30, trainable=False), [IDS], lambda m, x: m(x) * 1.0)
    add("embed_getter", lambda: snt.Embed(7, 30, custom_getter=double), [IDS])
    for name, dense in (("embed_partitioned", False), ("embed_partitioned_dense", True)):
        options = dict(weight_options("embeddings"), densify_gradients=dense)
        add(name, lambda options=options: snt.Embed(7, 3, **options), [IDS])

    add(
        "attention_function",
        lambda: snt.AttentiveRead(lambda x: snt.Linear(1)(tf.tanh(x)), name="read"),
        [(2, 4, 3), (2, 5)],
    )

    def triangular(*arguments, **options):
        return block_matrices(snt).BlockTriangularMatrix(*arguments, **options)

    add("block_lower", lambda: triangular((2, 3), 3), [(2, 36)], modes=[*PLAIN, "function", "xla"])
    add("block_upper", lambda: triangular((2, 3), 3, upper=True, name="u"), [(2, 36)])
    add("block_strictly_lower", lambda: triangular((3, 2), 3, include_diagonal=False), [(2, 18)])
    add("block_strictly_upper", lambda: triangular((3, 2), 3, False, upper=True), [(2, 18)])
    add("block_no_sides", lambda: triangular((2, 2), 2, include_off_diagonal=False), [(2, 8)])
    add("block_diagonal", lambda: block_matrices(snt).BlockDiagonalMatrix((2, 3), 2), [(2, 12)])

    def multiplier(name, modes=PLAIN, **options):
        def build(x):
            return x * snt.get_lagrange_multiplier([12], **options)

        add("multiplier_" + name, lambda: snt.Module(build), [(12,)], modes=modes)

    multiplier("minimize", maximize=False, initializer=4, rate=2.0)
    multiplier("range", valid_range=(0.4, 0.6), initializer=None, modes=[*PLAIN, "xla"])
    multiplier("range_minimize", valid_range=(0.4, 0.6), maximize=False, initializer=0.0)
    multiplier("initializer", initializer=tf.constant_initializer(9.0))

    def inequalities(a, b):
        found = snt.OptimizationConstraints(rate=2.0, valid_range=(0.4, 0.6))
        found.add_leq(a).add_leq(a, b, rate=0.5, initializer=5.0)
        found.add_geq(b).add_geq(a, 0.3, valid_range=(0.0, 9.0))
        return found(), found.constraints, found.lagrange_multipliers

    def comparisons(a, b):
        found = snt.OptimizationConstraints().add(a < b).add(a <= 1.0, rate=3.0)
        return found.add(a > b, valid_range=(0.4, 0.6)).add(b >= 2.0, initializer=4.0)()

    add("inequalities", lambda: snt.Module(inequalities), [(6,), ()])
    add("comparisons", lambda: snt.Module(comparisons), [(6,), ()], modes=["graph", "function"])

    def scaled(_, x, y):
        return [snt.scale_gradient(x, scale, name="s") for scale in (0.0, 1.0, -2, y)]

    def clipped(_, x, y):
        return snt.clip_gradient(x, -tf.abs(y), tf.abs(y), name="c")

    add("scale_gradient", tuple, [(3, 5), (5,)], scaled, modes=[*PLAIN, "xla"])
    add("clip_gradient", tuple, [(3, 5), (5,)], clipped, modes=[*PLAIN, "xla"])


def define_misuses(snt, misuse):
    def x(*shape, dtype=tf.float32):
        return tf.placeholder(dtype, shape)

    def unknown():
        return tf.placeholder(tf.float32)

    def twice(module, first, second):
        return module(first), module(second)

    misuse("bias_vector", lambda: snt.AddBias()(x(3)))
    misuse("bias_unknown_rank", lambda: snt.AddBias()(unknown()))
    misuse("bias_unknown_size", lambda: snt.AddBias()(x(2, None)))
    misuse("bias_batch_axis", lambda: snt.AddBias(bias_dims=[0])(x(2, 3)))
    misuse("bias_dims_number", lambda: snt.AddBias(bias_dims=1)(x(2, 3)))
    misuse("bias_output_shape", lambda: snt.AddBias((2, 4))(x(2, 3)))
    misuse("bias_other_size", lambda: twice(snt.AddBias(), x(2, 3), x(2, 4)))
    misuse("bias_other_rank", lambda: twice(snt.AddBias(bias_dims=[-1]), x(2, 3), x(2, 4, 3)))
    misuse("bias_transpose_early", lambda: snt.AddBias().transpose()(x(2, 3)))
    misuse("bias_key", lambda: snt.AddBias(initializers={"w": tf.zeros_initializer()}))
    misuse("bias_b_early", lambda: snt.AddBias().b)
    misuse("bias_input_shape_early", lambda: snt.AddBias().input_shape)

    def concat(*arguments):
        return snt.ConcatLinear(*arguments)

    misuse("concat_nothing", lambda: concat(3)([]))
    misuse("concat_rank", lambda: concat(3)([x(2, 3), x(2, 3, 4)]))
    misuse("concat_batches", lambda: concat(3)([x(2, 3), x(1, 3)]))
    misuse("concat_types", lambda: concat(3)([x(2, 3), x(2, 3, dtype=tf.float64)]))
    misuse("concat_more_inputs", lambda: twice(concat(3), [x(2, 3)], [x(2, 3), x(2, 3)]))
    misuse("concat_key", lambda: concat(3, False, {"b": tf.zeros_initializer()})([x(2, 3)]))

    misuse("embed_no_size", lambda: snt.Embed(embed_dim=3))
    misuse("embed_empty", lambda: snt.Embed(0))
    misuse("embed_negative", lambda: snt.Embed(-1))
    misuse("embed_size_and_table", lambda: snt.Embed(2, existing_vocab=np.ones((2, 3))))
    misuse("embed_table_rank", lambda: snt.Embed(existing_vocab=np.ones(3)))
    misuse("embed_table_unknown_size", lambda: snt.Embed(existing_vocab=x(None, 3)))
    misuse("embed_float_ids", lambda: snt.Embed(5)(x(2)))
    misuse("embed_key", lambda: snt.Embed(5, initializers={"w": tf.zeros_initializer()}))
    misuse("embed_table_early", lambda: snt.Embed(5).embeddings)

    def read(memory=(2, 3, 4), query=(2, 5), mask=None, mask_type=tf.bool, score=None):
        inputs = tf.placeholder(tf.float32, memory), x(*query), mask and x(*mask, dtype=mask_type)
        return snt.AttentiveRead(score or snt.Linear(1))(*inputs)

    misuse("attention_memory_rank", lambda: read(memory=(2, 3)))
    misuse("attention_unknown_rank", lambda: read(memory=None))
    misuse("attention_query_rank", lambda: read(query=(2, 5, 1)))
    misuse("attention_unknown_size", lambda: read(query=(2, None)))
    misuse("attention_batches", lambda: read(query=(1, 5)))
    misuse("attention_mask_rank", lambda: read(mask=(2,)))
    misuse("attention_mask_size", lambda: read(mask=(2, 4)))
    misuse("attention_mask_type", lambda: read(mask=(2, 3), mask_type=tf.float32))
    misuse("attention_two_scores", lambda: read(score=snt.Linear(2)))
    misuse("attention_score_rank", lambda: read(score=lambda slots: slots[:, 0]))

    def triangular(*arguments):
        return block_matrices(snt).BlockTriangularMatrix(*arguments)

    misuse("block_nothing", lambda: triangular((2, 1), 3, False, False))
    misuse("block_size", lambda: triangular((2, 1), 3)(x(1, 5)))
    misuse("block_rank", lambda: triangular((2, 1), 3)(x(12)))

    misuse("multiplier_text", lambda: snt.get_lagrange_multiplier(initializer="one"))
    misuse("multiplier_one_bound", lambda: snt.get_lagrange_multiplier(valid_range=(1.0,)))
    misuse("multiplier_open_range", lambda: snt.get_lagrange_multiplier(valid_range=(None, 1.0)))
    misuse("constraint_equality", lambda: snt.OptimizationConstraints().add(tf.equal(x(), x())))
    misuse("constraint_unknown_size", lambda: snt.OptimizationConstraints().add_leq(x(None)))
    misuse("clip_integers", lambda: snt.clip_gradient(x(2, dtype=tf.int32), 0, 1))
    misuse("scale_integers", lambda: snt.scale_gradient(x(2, dtype=tf.int32), 0.5))
