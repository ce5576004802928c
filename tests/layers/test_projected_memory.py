"""Attention over a memory whose keys and values were made beforehand."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt

RANDOM = np.random.default_rng(0)
X, MEMORY = (np.float32(RANDOM.normal(size=x)) for x in ([2, 3, 4], [2, 5, 6]))
IS_REAL = np.arange(5) < [[5], [2]]


@pytest.mark.parametrize(
    "options", [{}, {"num_key_heads": 1, "rotary": True, "head_norm_eps": 1e-6}, {"window": 2}]
)
def test_it_gives_the_outputs_of_the_memory_itself_whatever_the_padding_holds(options):
    attention, mask = snt.MultiHeadAttention(2, 4, **options), IS_REAL[:, None, None]
    padded = np.where(IS_REAL[..., None], MEMORY, np.nan)
    masked_before = attention(X, memory=attention.project_memory(padded, IS_REAL))
    masked_later = attention(X, mask, attention.project_memory(padded))
    for outputs in masked_before, masked_later:
        np.testing.assert_allclose(outputs, attention(X, mask, MEMORY), atol=1e-6)


def test_a_keras_mask_on_the_memory_is_kept():
    memory = tf.keras.layers.Masking()(MEMORY * IS_REAL[..., None])
    projected = snt.MultiHeadAttention(2, 4).project_memory(memory)
    np.testing.assert_array_equal(projected.is_real, IS_REAL)


def test_what_does_not_fit_is_refused():
    attention = snt.MultiHeadAttention(2, 4)
    with pytest.raises(snt.IncompatibleShapeError, match=r"is_real must be \[batch, keys\]"):
        attention.project_memory(MEMORY, IS_REAL[:, :4])
    with pytest.raises(snt.IncompatibleShapeError, match="same batch size"):
        attention(X, memory=attention.project_memory(MEMORY[:1]))
    with pytest.raises(snt.NotSupportedError, match="fused=True"):
        snt.MultiHeadAttention(2, 4, fused=True).project_memory(MEMORY)
