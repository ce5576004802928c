"""`generate` behind a signature, where the sizes and settings are only known at run time."""

import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import sestet as snt
from sestet.nets import from_pretrained, generate, stream
from tests.generation.support import Bigram, counter, lively, one_at_a_time
from tests.published.support import RECORDED
from tests.support import in_modes

REQUEST = {
    "ids": np.int32([[1, 2, 3], [4, -1, -1]]),
    "prompt_lengths": np.int32([3, 1]),
    "n": np.int32(5),
    "temperature": np.float32(4),
    "top_p": np.float32(0.9),
    "min_p": np.float32(0.1),
    "repetition_penalty": np.float32(1.5),
    "seed": np.int64(7),
}
SPECS = {name: tf.TensorSpec([None] * x.ndim, x.dtype, name) for name, x in REQUEST.items()}


def new_gpt2():
    return snt.nets.GPT2(16, 8, 1, 2, max_positions=12)


@pytest.fixture(scope="module")
def model():
    return lively(new_gpt2())


@pytest.fixture(
    scope="module",
    params=[
        "function",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("session", "saved model")),
    ],
)
def serve(request, model, tmp_path_factory):
    function = tf.function(lambda given: generate(model, **given), input_signature=[SPECS])
    with contextlib.ExitStack() as stack:
        if request.param == "saved model":
            root, folder = tf.Module(), str(tmp_path_factory.mktemp("served"))
            root.model, root.serve = model, function
            tf.saved_model.save(root, folder)
            loaded = tf.saved_model.load(folder)
            function = loaded.serve
        elif request.param == "session":
            weights = [variable.numpy() for variable in model.variables]
            with tf.Graph().as_default():
                fed = {k: tf.compat.v1.placeholder(x.dtype, x.shape) for k, x in SPECS.items()}
                new = generate(twin := new_gpt2(), **fed)
                session = tf.compat.v1.Session()
                stack.callback(session.close)
                for variable, value in zip(twin.variables, weights, strict=True):
                    session.run(variable.initializer, {variable.initial_value: value})

            def function(given):
                return session.run(new, {fed[name]: x for name, x in given.items()})

        yield lambda **changes: np.asarray(function(REQUEST | changes))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"seed": 8, "n": 10, "temperature": 9.0},
        {"temperature": 0.0},
        {"top_p": 1.0, "min_p": 0.0, "repetition_penalty": 1.0},
        {"n": 0},
        pytest.param({"ids": [[1] * 20] * 2, "prompt_lengths": [8, 1]}, id="much padding"),
    ],
    ids=str,
)
def test_a_request_gives_what_an_eager_call_gives(serve, model, changes):
    assert_array_equal(serve(**changes), generate(model, **REQUEST | changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ids": [[1, 2, 16], [1, 1, 1]]}, "only the ids 0 to 15"),
        ({"prompt_lengths": [3, 2]}, "only the ids 0 to 15"),
        ({"prompt_lengths": [4, 1]}, "each prompt needs from 1 to"),
        ({"prompt_lengths": [3, 0]}, "each prompt needs from 1 to"),
        ({"ids": [[], []]}, "each prompt needs from 1 to"),
        ({"n": 11}, "has 12 positions, so a prompt may have"),
        ({"n": 2**31 - 1}, "n must be from 0 to 12"),
        ({"n": -1}, "n must be from 0 to 12"),
        ({"temperature": -1.0}, "temperature must"),
        ({"temperature": np.nan}, "temperature must"),
        ({"top_p": 0.0}, "top_p must"),
        ({"min_p": 2.0}, "min_p must"),
        ({"repetition_penalty": 0.0}, "repetition_penalty must"),
    ],
    ids=str,
)
def test_a_bad_request_is_refused(serve, changes, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        serve(**changes)


def test_settings_may_be_tensors_in_every_mode(mode):
    model = counter()

    def call(n, temperature):
        return generate(model, [[0]], n, temperature=temperature, seed=1)

    assert mode.run(call, np.int64(3), np.float64(0)).tolist() == [[1, 2, 3]]
    if mode.name == "xla":
        assert mode.run(call, np.int64(2), np.float64(-1)).tolist() == [[-1, -1]]


def test_a_temperature_of_zero_takes_the_first_of_equal_tokens():
    model = Bigram(np.zeros((9, 9)))
    assert not tf.function(generate)(model, [[0]], 9, temperature=tf.constant(0.0)).numpy().any()


class Sizes(snt.AbstractModule):
    """Notes the sizes that XLA compiles it for."""

    max_positions, vocab_size = 100, 2

    def __init__(self):
        super().__init__()
        self.width, self.slots = tf.Variable(0.0), tf.Variable(0.0)

    def initial_cache(self, batch_size, length):
        return snt.MultiHeadAttention(1, 1).initial_cache(batch_size, length)

    def _build(self, ids, cache=None):
        logits = tf.one_hot(ids, 2)
        if cache is None:
            return logits
        self.width.assign(tf.maximum(self.width, tf.cast(tf.shape(ids)[1], tf.float32)))
        self.slots.assign(tf.cast(tf.shape(cache.keys)[2], tf.float32))
        return logits, cache


def test_served_lengths_are_rounded_so_that_they_share_compilations():
    model = Sizes()
    serve = tf.function(lambda *args: generate(model, *args), [SPECS["ids"], SPECS["n"]])
    for length, n, sizes in [(1, 1, [16, 64]), (16, 49, [16, 64]), (17, 49, [32, 100])]:
        assert serve(tf.ones([1, length], tf.int32), n).shape == (1, n)
        assert [int(model.width), int(model.slots)] == sizes


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama", "t5/gated"])
def test_beams_are_served_from_ragged_prompts(name):
    model, prompts = from_pretrained(RECORDED / name), [[3, 4, 5], [6]]
    specs = [tf.RaggedTensorSpec([None, None], tf.int32), SPECS["n"]]
    serve = tf.function(lambda *args: generate(model, *args, num_beams=3), specs)
    assert_array_equal(
        serve(tf.ragged.constant(prompts), 6), generate(model, prompts, 6, num_beams=3)
    )


def test_prompts_may_be_a_list_of_tensors_of_unknown_lengths():
    model, specs = counter(), [tf.TensorSpec([None], tf.int32)] * 2
    serve = tf.function(lambda first, second: generate(model, [first, second], 2), specs)
    assert serve([0], [0, 2]).numpy().tolist() == [[1, 2], [3, 4]]


def on_devices(*devices):
    layers = snt.Embed(9, 4), snt.Linear(9)
    x = [[1]]
    for layer, device in zip(layers, devices, strict=True):
        with tf.device(device):
            x = layer(x)
    return snt.Sequential(layers)


@in_modes("graph", "eager", "function")
@pytest.mark.parametrize("devices", [["CPU:1", "CPU:1"], ["CPU:0", "CPU:1"]], ids=str)
def test_it_runs_where_the_weights_are(mode, devices):
    model, ids = on_devices(*devices), np.int32([[1, 2]])
    logits = mode.run(model, ids)
    assert mode.run(lambda ids: generate(model, ids, 1), ids) == np.argmax(logits[0, -1])


@pytest.mark.slow
def test_a_model_with_a_cache_streams_on_another_device():
    with tf.device("CPU:1"):
        model = lively(snt.nets.Llama(8, 8, 1, 2))
    assert_array_equal(
        np.stack(list(stream(model, [[1, 2]], 3)), 1), one_at_a_time(model, [[1, 2]], 3)
    )


@pytest.mark.slow
def test_each_replica_continues_its_own_prompt(strategy):
    with strategy.scope():
        model = lively(snt.nets.Llama(8, 8, 1, 2))
    prompts = strategy.experimental_distribute_values_from_function(
        lambda replica: tf.constant([[1, 2 + replica.replica_id_in_sync_group]])
    )
    expected = one_at_a_time(model, [[1, 2], [1, 3]], 4)
    assert_array_equal(strategy.gather(strategy.run(generate, (model, prompts, 4)), 0), expected)
    assert_array_equal(generate(model, [[1, 2]], 4), expected[:1])


@pytest.mark.slow
def test_a_mirrored_model_generates_inside_a_function(strategy):
    with strategy.scope():
        model = counter()
        assert tf.function(generate)(model, [[0]], 2).numpy().tolist() == [[1, 2]]
    assert tf.function(generate)(model, [[1]], 2).numpy().tolist() == [[2, 3]]


@pytest.mark.slow
def test_a_saved_model_is_not_tied_to_the_device_that_it_came_from(tmp_path):
    root = tf.Module()
    root.model = model = on_devices("CPU:1", "CPU:1")
    root.serve = tf.function(lambda ids: generate(model, ids, 2), [SPECS["ids"]])
    tf.saved_model.save(root, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    assert_array_equal(loaded.serve([[1]]), one_at_a_time(model, [[1]], 2))


@in_modes("eager", "function")
def test_a_model_may_hold_keras_layers(mode):
    layers = keras.layers.Embedding(9, 4), keras.layers.Dense(9)
    model, ids = snt.Sequential(layers), np.int32([[1, 2]])
    logits = mode.run(model, ids)
    assert mode.run(lambda ids: generate(model, ids, 1), ids) == np.argmax(logits[0, -1])
