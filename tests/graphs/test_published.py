"""Published models in a graph, against the answers that transformers and PEFT gave."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file

import sestet as snt
from sestet.nets import from_peft, from_pretrained, generate, save_peft
from tests.graphs.support import eagerly
from tests.published.support import RECORDED, answers, change_tensors, copy

v1, getters = tf.compat.v1, snt.custom_getters


@pytest.fixture
def graph():
    with tf.Graph().as_default() as graph:
        yield graph


def connect(model, name):
    """Calls the model on a placeholder, and returns a check of its outputs in a session."""
    recorded = answers(name)
    if "images" in recorded:
        given = recorded["images"]
        inputs = v1.placeholder(tf.float32, [None, None, None, given.shape[-1]])
    else:
        given, inputs = recorded["ids"], v1.placeholder(tf.int32, [None, None])
    outputs = model(inputs, is_training=False)

    def check(session):
        ours = np.float32(session.run(outputs, {inputs: given}))
        np.testing.assert_allclose(ours, recorded["outputs"].reshape(ours.shape), atol=5e-5)

    return check


def zero(session, model):
    snt.load_weights(
        model, {path: np.zeros(v.shape) for path, v in snt.variables_by_path(model).items()}
    )
    assert not any(map(np.any, session.run(model.variables)))


@pytest.mark.parametrize("name", ["gpt2", "gpt2_untied", "llama", "bert_with_heads", "resnet"])
def test_the_initializer_gives_the_published_weights_each_time(session, name):
    model = from_pretrained(RECORDED / name)
    assert not model.connected_subgraphs
    assert not v1.get_collection(v1.GraphKeys.UPDATE_OPS)
    check, initialize = connect(model, name), v1.global_variables_initializer()
    session.graph.finalize()
    # The class of the error depends on which op is the first to miss its variable.
    with pytest.raises(
        tf.errors.OpError, match=r"uninitialized|Could not find (variable|resource)"
    ):
        check(session)
    session.run(initialize)
    check(session)
    zero(session, model)
    session.run(initialize)
    check(session)


@pytest.mark.parametrize(
    ("name", "dtype"), [("llama", tf.bfloat16), ("bert", "float16"), ("resnet", tf.float64)]
)
def test_another_dtype_has_the_eager_weights(name, dtype):
    eager = snt.variables_by_path(from_pretrained(RECORDED / name, dtype=dtype))
    with tf.Graph().as_default(), v1.Session() as session:
        model = from_pretrained(RECORDED / name, dtype=dtype)
        session.run(v1.global_variables_initializer())
        values = session.run(snt.variables_by_path(model))
    assert values.keys() == eager.keys()
    for path, value in values.items():
        np.testing.assert_array_equal(value, eager[path].numpy(), strict=True)


def test_a_file_that_does_not_fit_is_refused_while_the_graph_is_built(graph, tmp_path):
    with pytest.raises(ValueError, match="wte"):
        from_pretrained(copy("gpt2", tmp_path, vocab_size=40))
    change_tensors(copy("gpt2", tmp_path), lambda x: {key: x[key] * 1e9 for key in x})
    with pytest.raises(ValueError, match="float16, which cannot hold"):
        from_pretrained(tmp_path, dtype=tf.float16)


def test_the_graph_holds_no_weights(tmp_path):
    def size_of_graph(rows):
        table = {"transformer.wte.weight": np.ones([rows, width], np.float32).cumsum(0)}
        change_tensors(copy("gpt2", tmp_path, vocab_size=rows), lambda x: x | table)
        with tf.Graph().as_default():
            from_pretrained(tmp_path)
            return v1.train.export_meta_graph().ByteSize()

    width = load_file(RECORDED / "gpt2/model.safetensors")["transformer.wte.weight"].shape[1]
    assert size_of_graph(50_000) - size_of_graph(50) < 1000


def test_a_file_that_has_changed_or_gone_fails_the_initializer(graph, tmp_path):
    def swapped(key):
        return key.replace("ln_1", "ln_3")  # The size stays, and the tensors move.

    from_pretrained(copy("gpt2", tmp_path))
    change_tensors(tmp_path, lambda x: {swapped(key): value for key, value in x.items()})
    with v1.Session() as session:
        with pytest.raises(tf.errors.InvalidArgumentError, match="has changed since the graph"):
            session.run(v1.global_variables_initializer())
        (tmp_path / "model.safetensors").unlink()
        with pytest.raises(tf.errors.NotFoundError, match=r"model\.safetensors"):
            session.run(v1.global_variables_initializer())


def test_a_monitored_session_starts_from_the_files_and_resumes_without_them(tmp_path):
    def run(before_session):
        with tf.Graph().as_default():
            model = from_pretrained(copy("gpt2", tmp_path / "model"))
            check, step = connect(model, "gpt2"), v1.train.get_or_create_global_step()
            loss = tf.reduce_mean(model([[1, 2, 3]]) ** 2)
            train = v1.train.AdamOptimizer(0.01).minimize(loss, step)
            before_session()
            with v1.train.MonitoredTrainingSession(checkpoint_dir=str(tmp_path / "run")) as session:
                if session.run(step) == 0:
                    check(session)
                first = session.run(loss)
                session.run(train)
                return first, session.run(loss)

    start, trained = run(lambda: None)
    resumed, _ = run((tmp_path / "model/model.safetensors").unlink)
    assert resumed == pytest.approx(trained)
    assert trained < start


OTHER_PROCESS = """
import numpy as np, tensorflow as tf
v1, ids = tf.compat.v1, np.load("ids.npy")
with tf.Graph().as_default(), v1.Session() as session:
    v1.train.import_meta_graph("model.meta")
    session.run(v1.global_variables_initializer())
    initialized = session.run("logits:0", {"ids:0": ids})
tf.io.gfile.rmtree("model")
served = tf.saved_model.load("saved")
np.save("logits.npy", [initialized, served.signatures["serving_default"](tf.constant(ids))["y"]])
"""


@pytest.mark.slow
def test_another_process_uses_the_meta_graph_and_the_saved_model(graph, tmp_path, monkeypatch):
    monkeypatch.chdir(copy("llama", tmp_path / "model"))
    ids = v1.placeholder(tf.int32, [None, None], "ids")
    logits = tf.identity(from_pretrained(".")(ids), "logits")
    v1.train.export_meta_graph(str(tmp_path / "model.meta"))
    monkeypatch.chdir(tmp_path)
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, "saved", {"x": ids}, {"y": logits})
    np.save("ids.npy", np.int32(answers("llama")["ids"]))
    subprocess.run([sys.executable, "-c", OTHER_PROCESS], check=True)
    np.testing.assert_allclose(np.load("logits.npy"), [answers("llama")["outputs"]] * 2, atol=5e-5)


@pytest.mark.parametrize(
    "options",
    [{"partitioner": v1.fixed_size_partitioner(2)}, {"custom_getter": getters.stop_gradient}],
    ids=["partitioner", "getter"],
)
def test_in_a_variable_scope(graph, options):
    with v1.variable_scope("outer", **options):
        check = connect(from_pretrained(RECORDED / "llama"), "llama")
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        check(session)


def test_a_scope_that_quantises_gives_the_outputs_of_a_model_quantised_later(session):
    ids = answers("llama")["ids"]
    with v1.variable_scope("outer", custom_getter=getters.quantize(8)):
        logits = from_pretrained(RECORDED / "llama")(ids)
    session.run(v1.global_variables_initializer())
    later = eagerly(
        lambda: snt.adapt(from_pretrained(RECORDED / "llama"), getters.quantize(8))(ids)
    )
    np.testing.assert_allclose(session.run(logits), later, atol=1e-5)


def test_each_replica_starts_from_the_files(graph):
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        model = from_pretrained(RECORDED / "gpt2")
    table = snt.variables_by_path(model)["tokens/embeddings"]
    expected = load_file(RECORDED / "gpt2/model.safetensors")["transformer.wte.weight"]
    with v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        session.run(v1.global_variables_initializer())
        np.testing.assert_array_equal(session.run(table.values), [expected] * 2)


def test_what_adapt_and_merged_derive_starts_from_the_published_weights(session):
    model = from_pretrained(RECORDED / "gpt2")
    normed = snt.adapt(model, getters.weight_norm())
    checks = [connect(each, "gpt2") for each in (normed, snt.merged(normed))]
    session.run(v1.global_variables_initializer())
    for check in checks:
        check(session)


@pytest.mark.parametrize(
    ("base", "name"),
    [
        ("gpt2", "gpt2_lora"),
        ("llama", "llama_lora"),
        ("llama_stretched", "llama_dora"),
        ("bert", "bert_lora"),
        ("resnet", "resnet_lora"),
        ("resnet_basic", "resnet_norms"),
    ],
)
def test_an_adapter_is_read_by_the_initializer_and_written_from_the_session(
    session, base, name, tmp_path
):
    model = from_pretrained(RECORDED / base)
    adapted = from_peft(model, RECORDED / name)
    checks = connect(model, base), connect(adapted, name)
    initialize, saver = v1.global_variables_initializer(), v1.train.Saver()
    whole = [each.name for each in adapted.trainable_variables if "_lora_" not in each.name]
    assert all("/norm/" in each for each in whole)
    assert bool(whole) == (name == "resnet_norms")
    session.graph.finalize()
    session.run(initialize)
    save_peft(adapted, tmp_path)
    with v1.Session() as other:
        saver.restore(other, saver.save(session, str(tmp_path / "all"), write_meta_graph=False))
        for check in checks:
            check(other)
    ours, theirs = (load_file(x / "adapter_model.safetensors") for x in (tmp_path, RECORDED / name))
    factors = [key for key in theirs if "lora_" in key and "pooler" not in key]
    for key in factors + [key for key in theirs if "running_" in key]:
        np.testing.assert_allclose(ours[key], theirs[key], atol=1e-6, strict=True)


def test_an_adapter_that_replaces_a_weight_fails_the_initializer(graph, tmp_path):
    def changed(tensors):
        return {key: value + ("base_layer" in key) for key, value in tensors.items()}

    adapter = change_tensors(copy("llama_dora", tmp_path), changed)
    from_peft(from_pretrained(RECORDED / "llama_stretched"), adapter)
    with v1.Session() as session, pytest.raises(tf.errors.OpError, match="has other values for"):
        session.run(v1.global_variables_initializer())


def test_the_wrong_place_is_refused_with_the_cure(tmp_path):
    with pytest.raises(snt.NotSupportedError, match="Call it before"):
        tf.function(lambda: from_pretrained(RECORDED / "gpt2"))()
    eager = from_pretrained(RECORDED / "gpt2")
    with tf.Graph().as_default():
        with pytest.raises(snt.DifferentGraphError, match="in that graph too"):
            from_peft(eager, RECORDED / "gpt2_lora")
        model = from_pretrained(RECORDED / "gpt2")
    adapted = from_peft(model, RECORDED / "gpt2_lora")
    with pytest.raises(snt.NotSupportedError, match=r"session\.as_default"):
        save_peft(adapted, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_generate_gives_the_eager_tokens(session, name):
    def both(ids, lengths, seed):
        model = from_peft(from_pretrained(RECORDED / name), RECORDED / f"{name}_lora")
        return [generate(model, ids, 5, lengths, top_k=k, seed=seed) for k in (None, 9)]

    given = [[5, 8, 13], [21, 0, 0]], [3, 1], 7
    inputs = tuple(v1.placeholder(tf.int32, shape) for shape in ([None, None], [None], []))
    new = both(*inputs)
    session.run(v1.global_variables_initializer())
    tokens = session.run(new, dict(zip(inputs, given, strict=True)))
    np.testing.assert_array_equal(tokens, eagerly(both, *given))
