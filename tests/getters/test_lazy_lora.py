"""LoRA's weight acts as the dense sum, which products and look-ups never compute."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.getters.helpers import X, all_close, built, close, getters, gradients, shake

IDS = [[2, 0], [1, 2]]
FACTORED = {
    "operator": lambda x, w: x @ w,
    "array": lambda x, w: X @ w,
    "matmul": tf.matmul,
    "batched": lambda x, w: tf.matmul(x[None], w),
    "transposed": lambda x, w: tf.matmul(tf.pad(x, [[0, 0], [1, 1]]), w, transpose_b=True),
    "tensordot": lambda x, w: tf.tensordot(x, w, 1),
    "gather": lambda x, w: tf.gather(w, IDS),
    "embedding_lookup": lambda x, w: tf.nn.embedding_lookup(w, IDS),
}
DENSE = {
    "arithmetic": lambda x, w: 1 - w * w / 2,
    "slice": lambda x, w: w[1:, ::2],
    "on the left": lambda x, w: tf.matmul(w, x, transpose_a=True, transpose_b=True),
    "columns": lambda x, w: tf.gather(w, IDS, axis=1),
    "einsum": lambda x, w: tf.einsum("bi,io->ob", x, w),
    "concat": lambda x, w: tf.concat([w, w], 0),
}


def adapted(use, **options):
    def build(x):
        return use(x, tf.compat.v1.get_variable("w", [3, 5]))

    module = built(snt.Module(build, getters.lora(2, alpha=6, **options)))
    shake(module)
    return module


@pytest.mark.parametrize("name", FACTORED | DENSE)
def test_an_op_gives_what_it_gives_for_the_sum(name):
    use, x = (FACTORED | DENSE)[name], tf.constant(X)
    module = adapted(use)
    w, a, b = module.variables
    close(module(x), use(x, w + 3 * a @ b))
    expected = gradients(lambda: use(x, w + 3 * a @ b), [a, b])
    all_close(gradients(lambda: module(x), [a, b]), expected, 1e-4)

    ops = tf.function(module).get_concrete_function(x).graph.get_operations()
    has_sum = any(op.type == "MatMul" and op.outputs[0].shape == [3, 5] for op in ops)
    assert has_sum == (name in DENSE)


def test_dropout_acts_on_the_adapters_input_alone():
    with getters.evaluating():
        module = adapted(tf.matmul, dropout=0.5)
    w, a, b = (each.numpy() for each in module.variables)
    rows = np.eye(3, dtype=np.float32)[[0] * 64]
    with snt.use_seed(0), getters.training():
        term = module(rows).numpy() - w[0]
    is_kept = np.abs(term).sum(1) > 1e-4
    assert 16 < is_kept.sum() < 48
    close(term, is_kept[:, None] * 2 * 3 * (a @ b)[0])


def test_properties_follow_the_factors():
    embed = snt.Embed(existing_vocab=[[1.0]], custom_getter=getters.lora(1))
    tf.function(embed)([0])
    _, a, b = embed.variables
    for value in 2.0, 4.0:
        a.assign([[value]]), b.assign([[3.0]])
        close(embed.embeddings, [[1 + value * 3]])


def test_a_weight_that_is_adapted_in_one_use_of_two_is_not_merged():
    def build(x):
        for getter in getters.lora(1), None:
            with tf.compat.v1.variable_scope(
                "tied", reuse=tf.compat.v1.AUTO_REUSE, custom_getter=getter
            ):
                x = x @ tf.compat.v1.get_variable("w", [3, 3])
        return x

    model = built(snt.Module(build))
    v = shake(model)
    with pytest.raises(ValueError, match="tied/w"):
        snt.merged(model)
    w = v["tied/w"]
    close(model(X), X @ (w + v["tied/w_lora_a"] @ v["tied/w_lora_b"]) @ w)
