"""A model on a mesh generates the tokens that it would on one device."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.meshes import dtensor, on_mesh
from tests.sharding import models

RAGGED = [[5, 8, 13], [7], [1, 2, 3, 4, 5], [9, 9]]
PROMPTS = np.array([[5, 8, 13], [1, 2, 3], [4, 4, 4], [9, 0, 2]], np.int32)


@pytest.fixture(scope="module")
def llamas(mesh):
    model = models.built("Llama")
    return model, snt.adapt(model, models.tensor_parallel("Llama", mesh))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"seed": 1, "top_p": 0.9, "repetition_penalty": 1.2, "stop_token": list(range(20))},
        {"num_beams": 2, "process_logits": lambda logits, tokens, lengths: 2 * logits},
    ],
    ids=["greedy", "sampled", "beams"],
)
def test_generate(llamas, options):
    expected, found = (snt.nets.generate(each, RAGGED, 6, **options).numpy() for each in llamas)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.slow
def test_stream_under_the_default_mesh_goes_on_from_its_cache(llamas, mesh):
    model, sharded = llamas
    with dtensor.default_mesh(mesh):
        reply = snt.nets.stream(sharded, on_mesh(PROMPTS, mesh, "batch"), 3)
        text = np.column_stack([PROMPTS, *(each.numpy() for each in reply)])
        more = [each.numpy() for each in snt.nets.stream(sharded, text, 3, cache=reply.cache)]
    expected = snt.nets.generate(model, PROMPTS, 6)
    np.testing.assert_array_equal(np.column_stack([text[:, 3:], *more]), expected)


@pytest.mark.slow
def test_an_encoder_reads_the_prompts(mesh):
    model = snt.nets.T5(128, 64, 1, 4, tie_embeddings=False)
    expected = snt.nets.generate(model, RAGGED, 4)
    found = snt.nets.generate(snt.adapt(model, snt.custom_getters.shard(mesh)), RAGGED, 4)
    np.testing.assert_array_equal(found.numpy(), expected)


def test_generate_is_refused_in_a_function(llamas):
    with pytest.raises(snt.errors.NotSupportedError, match=r"llama.*on a mesh.*Call it eagerly"):
        tf.function(lambda: snt.nets.generate(llamas[1], PROMPTS, 2))()
