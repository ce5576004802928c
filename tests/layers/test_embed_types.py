import numpy as np
import pytest
import tensorflow as tf

import sestet as snt

TABLE = np.array([[0.1, 0.2], [0.3, 0.4]])


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float64])
@pytest.mark.parametrize("table", [TABLE, tf.constant(TABLE)], ids=["array", "tensor"])
def test_the_table_has_the_given_type(dtype, table):
    drawn, given = snt.Embed(3, 2, dtype=dtype), snt.Embed(existing_vocab=table, dtype=dtype)
    assert drawn([1]).dtype == drawn.embeddings.dtype == dtype
    np.testing.assert_array_equal(given([1]), TABLE[1:].astype(dtype.as_numpy_dtype))


def test_a_table_of_integers_is_refused():
    with pytest.raises(TypeError, match="floating-point, but is int32"):
        snt.Embed(3, dtype=tf.int32)


@pytest.mark.parametrize("run", [lambda f: f, tf.function], ids=["eager", "function"])
def test_forward_mode_looks_up_the_tangent(run):
    embed, ids = snt.Embed(5, 3), np.array([[1, 4], [0, 1]])
    direction = np.arange(15, dtype=np.float32).reshape(5, 3)
    embed(ids)

    def slope():
        with tf.autodiff.ForwardAccumulator(embed.variables[0], tf.constant(direction)) as forward:
            rows = embed(ids)
        return forward.jvp(rows)

    np.testing.assert_array_equal(run(slope)(), direction[ids])
