"""The options of the modules that rearrange tensors or wrap other modules, and their misuses."""

import tensorflow.compat.v1 as tf

from tests.parity.pieces import IMAGE, STEPS

PLAIN = ["graph", "eager"]


def define(snt, case):
    def add(name, make, inputs, call=lambda m, *xs: m(*xs)):
        case(name, make, inputs, call, modes=PLAIN)

    def mix(pair, gain, flag):
        return {"sum": (pair[0] + pair[1]) * gain if flag else None, "first": [pair[0][:, 0]]}

    add("apply_three_dims", lambda: snt.BatchApply(snt.Linear(2), 3, name="over"), [IMAGE])
    add("apply_one_dim", lambda: snt.BatchApply(tf.tanh, n_dims=1), [STEPS])
    add("apply_makes_variables", lambda: snt.BatchApply(lambda x: snt.Linear(2)(x)), [STEPS])
    add(
        "apply_nested",
        lambda: snt.BatchApply(mix),
        [STEPS, STEPS, (5,)],
        lambda m, a, b, gain: m((a, b), gain=gain, flag=True),
    )
    add(
        "apply_example_index",
        lambda: snt.BatchApply(tf.add, input_example_index=1),
        [(2, 3, 5), STEPS],
    )
    for n in (1, 3, 4, 5):
        add(f"merge_leading_{n}", tuple, [IMAGE], lambda _, x, n=n: snt.merge_leading_dims(x, n))
    add("split_leading", tuple, [(84, 2), IMAGE], lambda _, x, y: snt.split_leading_dim(x, y, 3))
    add("merge_from_end", lambda: snt.MergeDims(-3, 3), [IMAGE, STEPS], lambda m, *xs: m(xs))
    add("slice_to_end", lambda: snt.SliceByDim([-1, 0], [1, 1], [-1, 1]), [IMAGE])
    add("slice_by_tensor", lambda: snt.SliceByDim([1], [tf.constant(2)], [3]), [IMAGE])
    add("tile_from_end", lambda: snt.TileByDim([-1], [2]), [STEPS])
    add("select_one", lambda: snt.SelectInput(1), [(2,), (3,)])
    add("select_nested", lambda: snt.SelectInput([1, (0, 1)]), [(2,), (3,)])
    add("residual_broadcast", lambda: snt.Residual(snt.Linear(1), name="skip"), [(3, 5)])
    add(
        "residual_nested",
        lambda: snt.Residual(lambda xs, gain: (gain * xs[1], xs[0])),
        [(3,), (3,)],
        lambda m, *xs: m(xs, gain=3.0),
    )


def define_misuses(snt, misuse):
    def x(*shape):
        return tf.placeholder(tf.float32, shape)

    def unknown():
        return tf.placeholder(tf.float32)

    misuse("merge_leading_unknown_rank", lambda: snt.merge_leading_dims(unknown()))
    misuse("merge_leading_nothing", lambda: snt.merge_leading_dims(x(2, 3), 0))
    misuse("split_other_size", lambda: snt.split_leading_dim(x(7, 5), x(2, 3)))
    misuse("split_unknown_rank", lambda: snt.split_leading_dim(x(6, 5), unknown()))
    misuse("apply_no_dims", lambda: snt.BatchApply(tf.tanh, 0))
    misuse("apply_no_module", lambda: snt.BatchApply(3)(x(2, 3)))
    misuse("apply_no_input", lambda: snt.BatchApply(tf.tanh)())
    misuse("apply_index", lambda: snt.BatchApply(tf.tanh, input_example_index=1)(x(2, 3)))
    misuse("apply_flag_first", lambda: snt.BatchApply(lambda flag, y: y)(True, x(2, 3)))
    misuse("apply_reduces", lambda: snt.BatchApply(tf.reduce_sum)(x(2, 3)))
    misuse("merge_one", lambda: snt.MergeDims(1, 1))
    misuse("merge_past_end", lambda: snt.MergeDims(1, 2)(x(2, 3)))
    misuse("merge_last", lambda: snt.MergeDims(-1, 2)(x(2, 3)))
    misuse("slice_twice", lambda: snt.SliceByDim([0, 0], [0, 0], [1, 1]))
    misuse("slice_lengths", lambda: snt.SliceByDim([0], [0], [1, 1]))
    misuse("slice_numbers", lambda: snt.SliceByDim(0, 0, 1))
    misuse("slice_rank", lambda: snt.SliceByDim([2], [0], [1])(x(2, 3)))
    misuse("slice_unknown_rank", lambda: snt.SliceByDim([0], [0], [1])(unknown()))
    misuse("tile_twice", lambda: snt.TileByDim([0, 0], [1, 1]))
    misuse("tile_lengths", lambda: snt.TileByDim([0], [1, 1]))
    misuse("tile_rank", lambda: snt.TileByDim([2], [2])(x(2, 3)))
    misuse("tile_negative", lambda: snt.TileByDim([1], [-2])(x(2, 3)))
    misuse("select_float", lambda: snt.SelectInput([0, 1.0]))
    misuse("select_too_large", lambda: snt.SelectInput(1)(x(2)))
    misuse("select_negative", lambda: snt.SelectInput(-1)(x(2)))
    misuse("residual_no_module", lambda: snt.Residual(3)(x(2)))
    misuse("residual_size", lambda: snt.Residual(snt.Linear(2))(x(2, 3)))
    misuse("residual_structure", lambda: snt.Residual(lambda y: (y, y))(x(2)))
