"""`from_pretrained(..., custom_getter=...)`, held against `adapt` after a plain load."""

import copy
import gc
import json
import pickle
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file

import sestet as snt
from sestet.custom_getters import encoding as encodings
from sestet.nets.published import initializing, loading
from tests import processes
from tests.published import support
from tests.published.support import RECORDED
from tests.support import Mode

getters = snt.custom_getters
bbb = getters.bayes_by_backprop
IDS = np.array([[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]], np.int32)
LLAMA, BERT = RECORDED / "tasks/llama/default", RECORDED / "tasks/bert/default"


class Counted(getters.WeightGetter):
    """Has a variable that starts from the weight, and state that every call moves."""

    def transform(self, weight, request):
        calls = request.add_variable("calls", [], is_state=True)
        request.set_state("calls", calls + 1)
        peak = request.add_variable("peak", [], from_weight=lambda w: tf.reduce_max(tf.abs(w)))
        return weight / peak


def halved(getter, name, **options):
    return getter(name, **options) / 2


def anchored(getter, name, **options):
    """Keeps a copy of the first value, as a penalty on the distance from it would."""
    anchor = getter(f"{name}_anchor", **{**options, "trainable": False})
    return (getter(name, **options) + anchor) / 2


def bayesian(**options):
    return bbb.bayes_by_backprop_getter(sampling_mode_tensor="mean", **options)


def qlora(**options):
    return getters.chain(getters.quantize(4), getters.lora(2, **options))


ON_ATTENTION = ".*/(query|value)/"
GETTERS = {
    "quantize 4": getters.quantize(4),
    "quantize 8": getters.quantize(8),
    "lora": getters.lora(2, dropout=0.5),
    "dora": getters.lora(2, dora=True),
    "quantize and lora": qlora(),
    "dora and quantize": {"head/": getters.chain(getters.lora(2, dora=True), getters.quantize(8))},
    "routes": {ON_ATTENTION: qlora(), "tokens/": getters.prune(0.5), ...: getters.non_trainable},
    "classes": {snt.Linear: getters.quantize(4), snt.select(role="scale"): halved},
    "weight_norm": getters.weight_norm(),
    "quantize and weight_norm": getters.chain(getters.quantize(8), getters.weight_norm()),
    "spectral_norm": {".*/key/": getters.spectral_norm(start_iters=100)},
    "prune": getters.prune(0.5),
    "running_average": getters.running_average(),
    "non_trainable": getters.non_trainable,
    "override_args": getters.override_args(initializer=tf.ones_initializer()),
    "bayes": bayesian(),
    "function": halved,
    "function with a variable": anchored,
    "WeightGetter": Counted(),
}
WITH_VARIABLES = (
    "routes",
    "weight_norm",
    "spectral_norm",
    "running_average",
    "bayes",
    "WeightGetter",
)


def each_of(table, *names):
    return pytest.mark.parametrize("getter", [pytest.param(table[x], id=x) for x in names or table])


def assert_same_model(loaded, adapted, evaluate, call=lambda x: x(IDS, is_training=False)):
    ours, theirs = map(snt.variables_by_path, (loaded, adapted))
    assert ours.keys() == theirs.keys()
    assert trained_paths(loaded) == trained_paths(adapted)
    ours, theirs = evaluate((ours, theirs))
    for path, value in ours.items():
        assert value.dtype == theirs[path].dtype
        if not path.endswith(("_lora_a", "u0")):  # Those start from random numbers.
            np.testing.assert_allclose(np.float32(value), np.float32(theirs[path]), 1e-6, 0, True)
    outputs, expected = evaluate([call(loaded), call(adapted)])
    np.testing.assert_allclose(np.float32(outputs), np.float32(expected), atol=2e-3)


def trained_paths(model):
    ids = set(map(id, model.trainable_variables))
    return {path for path, each in snt.variables_by_path(model).items() if id(each) in ids}


def train(model, steps=1, **options):
    """The losses of some steps towards one label for each row."""
    optimizer, losses = tf.keras.optimizers.Adam(0.02), []
    for _ in range(steps):
        with tf.GradientTape() as tape:
            logits = tf.cast(model(IDS, **options), tf.float32)
            logits = logits if logits.shape.rank == 2 else logits[:, -1]
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits([0, 1], logits))
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        losses.append(float(loss))
    return losses


@each_of(GETTERS)
@pytest.mark.parametrize("mode", ["eager", "graph"], indirect=True)
def test_a_getter_gives_the_model_that_adapt_gives(getter, mode):
    loaded = snt.nets.from_pretrained(LLAMA, custom_getter=getter)
    assert_same_model(loaded, snt.adapt(snt.nets.from_pretrained(LLAMA), getter), mode.evaluate)


@each_of(GETTERS, *WITH_VARIABLES)
def test_under_a_strategy_it_does_too(getter, strategy):
    with strategy.scope():
        loaded = snt.nets.from_pretrained(LLAMA, custom_getter=getter)
        adapted = snt.adapt(snt.nets.from_pretrained(LLAMA), getter)
    assert all(isinstance(x, tf.distribute.DistributedValues) for x in loaded.variables)

    def on_last_replica(model):
        return strategy.run(lambda: model(IDS, is_training=False)).values[-1]

    assert_same_model(loaded, adapted, Mode("eager").evaluate, on_last_replica)


@pytest.mark.parametrize(
    "name", ["bert/masked-lm", "gpt2/default", "resnet/classification", "t5/default", "vit/default"]
)
def test_other_architectures_do_too(name):
    getter = qlora()
    loaded, plain = support.load_task(name, custom_getter=getter), support.load_task(name)
    call = lambda model: support.task_outputs(model, name)  # noqa: E731
    assert_same_model(loaded, snt.adapt(plain, getter), Mode("eager").evaluate, call)


@each_of(GETTERS, "quantize and lora", "dora", "weight_norm", "running_average")
def test_half_precision_does_too(getter):
    loaded = snt.nets.from_pretrained(LLAMA, dtype="bfloat16", custom_getter=getter)
    adapted = snt.adapt(snt.nets.from_pretrained(LLAMA, dtype="bfloat16"), getter)
    assert_same_model(loaded, adapted, Mode("eager").evaluate)


@each_of(GETTERS, "lora", "weight_norm")
@pytest.mark.parametrize("mode", ["graph"], indirect=True)
def test_partitioned_variables_start_from_their_parts(getter, mode, bars):
    with tf.compat.v1.variable_scope("parts", partitioner=tf.compat.v1.fixed_size_partitioner(2)):
        model = snt.nets.from_pretrained(LLAMA, custom_getter=getter)
    assert any("part_1" in each.name for each in model.variables)
    support.assert_does_task(
        mode.evaluate(support.task_outputs(model, "llama/default")), "llama/default"
    )
    assert bars[0].counted == bars[0].total


def test_loading_moves_no_state():
    def counting(getter, name, **options):
        calls = getter(f"{name}_reads", shape=[], initializer=tf.zeros, trainable=False)
        calls.assign_add(1.0)
        return getter(name, **options)

    model = snt.nets.from_pretrained(LLAMA, custom_getter=getters.chain(Counted(), counting))
    counts = snt.variables_by_path(model, select="/w_(calls|reads)$").values()
    assert {float(each) for each in counts} == {0}
    model(IDS)
    assert {float(each) for each in counts} == {1}


def test_a_getters_variable_of_another_shape_starts_as_usual():
    getter = bayesian(prior_builder=bbb.adaptive_gaussian_prior_builder)
    model = snt.nets.from_pretrained(LLAMA, custom_getter=getter)
    assert snt.variables_by_path(model)["norm/gamma_prior_loc"].numpy() == 1
    np.testing.assert_allclose(model(IDS), snt.nets.from_pretrained(LLAMA)(IDS), atol=1e-6)


def test_a_getter_that_leaves_out_the_files_weight_is_refused():
    def replaced(getter, name, **options):
        return getter(f"{name}_own", **{**options, "initializer": tf.ones_initializer()})

    with pytest.raises(snt.NotSupportedError, match=r"'norm/gamma' .* the initializer that the"):
        snt.nets.from_pretrained(LLAMA, custom_getter={"norm/": replaced})


@pytest.mark.parametrize(
    ("getter", "error", "message"),
    [
        (4, TypeError, "from_pretrained: custom_getter must be a callable"),
        (getters.quantize, TypeError, r"Call it: quantize\("),
        ({"query": getters.lora(2)}, ValueError, "'query' matches no variable"),
    ],
)
@pytest.mark.parametrize("head", [{}, {"task": "classification", "num_labels": 2}])
def test_a_bad_getter_is_refused(getter, error, message, head):
    with pytest.raises(error, match=message):
        snt.nets.from_pretrained(LLAMA, custom_getter=getter, **head)


@pytest.mark.parametrize("number", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("mode", ["eager", "graph"], indirect=True)
def test_only_finite_numbers_are_quantised(number, mode, tmp_path):
    def spoil(tensors):
        tensors["model.layers.0.mlp.up_proj.weight"][1, 2] = number
        return tensors

    folder = support.change_tensors(support.copy("tasks/llama/default", tmp_path), spoil)
    with pytest.raises(ValueError, match=r"'block_0/mlp_up/w' .* has NaN or infinity"):
        snt.nets.from_pretrained(folder, custom_getter=qlora())
    snt.nets.from_pretrained(folder, custom_getter={"(?!block_0/mlp_up)": qlora()})


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_mixed_precision_trains_the_files_own_numbers(dtype):
    mixed = snt.nets.from_pretrained(LLAMA, dtype=dtype, custom_getter=getters.mixed_precision())
    exact = snt.variables_by_path(snt.nets.from_pretrained(LLAMA))
    for path, variable in snt.variables_by_path(mixed).items():
        assert variable.dtype == tf.float32
        np.testing.assert_array_equal(variable, exact[path])
    assert mixed(IDS).dtype == dtype
    np.testing.assert_array_equal(mixed(IDS), snt.nets.from_pretrained(LLAMA, dtype=dtype)(IDS))
    first, second = train(mixed, 2)
    assert second < first


def test_the_refusal_to_train_half_precision_says_how_to_load():
    with pytest.raises(snt.NotSupportedError, match=r"load the model with custom_getter=\S+mixed"):
        train(snt.nets.from_pretrained(LLAMA, dtype="bfloat16"))


def frozen(getter, name, **options):
    return getter(name, **{**options, "trainable": False})


FREEZING = {
    "quantize": getters.quantize(4),
    "lora": getters.lora(2),
    "chain": qlora(),
    "rest": {ON_ATTENTION: qlora(), ...: getters.non_trainable},
    "class": {snt.Linear: qlora(), ...: getters.stop_gradient},
    "any name": {".*": qlora()},
    "all but the head": {"(?!head/)": qlora()},
    "function": frozen,
    "router": snt.custom_getter_router({".*": getters.quantize(8)}, str),
}


def with_new_head(getter, folder=BERT, **options):
    return snt.nets.from_pretrained(
        folder, task="classification", num_labels=2, custom_getter=getter, **options
    )


@each_of(FREEZING)
def test_a_new_head_is_neither_quantised_nor_frozen_nor_in_half_precision(getter):
    model = with_new_head(getter, dtype="bfloat16")
    head = snt.variables_by_path(model, select="head/output")
    assert head.keys() == {"head/output/w", "head/output/b"} <= trained_paths(model)
    assert {each.dtype for each in head.values()} == {tf.float32}
    with tf.GradientTape() as tape:
        logits = model(IDS)
    assert logits.dtype == tf.bfloat16
    assert all(np.any(each) for each in tape.gradient(logits, head).values())
    assert "block_0/attention/query/w" not in trained_paths(model)


@pytest.mark.parametrize(
    ("folder", "dtype"), [(BERT, "float32"), (LLAMA, "bfloat16")], ids=["bert", "llama"]
)
def test_a_model_in_4_bits_learns_new_labels(folder, dtype):
    losses = train(with_new_head(qlora(), folder, dtype=dtype), 15)
    assert losses[-1] < losses[0] / 2


def test_a_new_head_gets_the_getters_that_leave_it_trainable():
    model = with_new_head(getters.chain(qlora(), getters.running_average()))
    head = snt.variables_by_path(model, select="head/output/w")
    assert head.keys() == {"head/output/w", "head/output/w_average"}


def test_a_key_that_names_a_new_head_is_obeyed():
    model = with_new_head({"head/": getters.quantize(8)})
    assert snt.variables_by_path(model)["head/output/w"].dtype == tf.int8


def test_a_head_from_the_file_is_treated_as_the_body_is():
    model = support.load_task("bert/classification", custom_getter=getters.quantize(8))
    assert snt.variables_by_path(model)["head/output/w"].dtype == tf.int8


@pytest.mark.parametrize("mode", ["graph"], indirect=True)
def test_a_new_head_is_spared_in_a_scope_of_a_graph(mode):
    with tf.compat.v1.variable_scope("outer"):
        models = [with_new_head(qlora()) for _ in range(2)]
    for model in models:
        assert "head/output/w" in trained_paths(model)
        assert mode.evaluate(model(IDS)).shape == (2, 2)


def test_a_quantised_model_is_adapted_trained_copied_and_saved(tmp_path):
    def adapted():
        return snt.adapt(with_new_head(getters.quantize(4)), {"(?!head/output)": getters.lora(2)})

    tuned, again = adapted(), adapted()
    assert all("_lora_" in x or x.startswith("head/output/") for x in trained_paths(tuned))
    losses = train(tuned, 15)
    assert losses[-1] < losses[0] / 2
    snt.load_weights(again, snt.save_weights(tuned, tmp_path / "tuned.safetensors"))
    for other in again, copy.deepcopy(tuned), pickle.loads(pickle.dumps(tuned)):
        np.testing.assert_array_equal(other(IDS), tuned(IDS))
        assert trained_paths(other) == trained_paths(tuned)
    np.testing.assert_allclose(snt.merged(tuned)(IDS), tuned(IDS), atol=1e-4)


@each_of(GETTERS, "routes", "bayes", "function with a variable")
def test_the_model_keeps_nothing_of_the_files_and_can_be_copied(getter, monkeypatch):
    files, open_weights = [], loading.open_weights

    def watched(path):
        file = open_weights(path)
        files.append(weakref.ref(file))
        return file

    monkeypatch.setattr(loading, "open_weights", watched)
    model = snt.nets.from_pretrained(LLAMA, custom_getter=getter)
    gc.collect()
    assert [each() for each in files] == [None]
    copied = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copied(IDS, is_training=False), model(IDS, is_training=False))


@pytest.fixture
def bars(monkeypatch):
    made = []

    class Bar(initializing.ProgressBar):
        def __init__(self, action, total):
            super().__init__(action, total)
            self.counted = 0
            made.append(self)

        def update(self, size):
            self.counted += size

    monkeypatch.setattr(initializing, "ProgressBar", Bar)
    return made


@pytest.mark.parametrize(
    ("name", "bytes_per_number"), [("bert_with_heads", 4), ("gpt2", 4), ("llama", 2), ("resnet", 4)]
)
def test_the_bar_counts_each_weight_once_and_ends_full(name, bytes_per_number, bars):
    model = snt.nets.from_pretrained(RECORDED / name)
    size = bytes_per_number * sum(each.shape.num_elements() for each in model.variables)
    snt.nets.from_pretrained(RECORDED / name, custom_getter=getters.chain(anchored, qlora()))
    assert [(bar.counted, bar.total) for bar in bars] == [(size, size)] * 2


def test_the_bar_leaves_out_a_replaced_head_and_a_second_copy_of_the_table(bars, tmp_path):
    support.load_task("bert/classification", num_labels=7)
    folder = support.copy("tasks/llama/default", tmp_path, tie_word_embeddings=True)
    support.change_tensors(folder, lambda x: x | {"lm_head.weight": x["model.embed_tokens.weight"]})
    snt.nets.from_pretrained(folder)
    assert [bar.counted for bar in bars] == [bar.total for bar in bars]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    bits=st.sampled_from([4, 8]),
    shape=st.tuples(st.integers(1, 200), st.integers(1, 200)),
    by_row=st.booleans(),
    at_once=st.integers(1, 5000),
)
def test_encoding_in_pieces_changes_no_number(bits, shape, by_row, at_once):
    encoding = encodings.Encoding(bits, shape, (-1,), by_row)
    weight = np.random.default_rng(0).normal(size=shape).astype("f4")
    whole = encoding.encode(weight)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encodings, "_ENCODED_AT_ONCE", at_once)
        for ours, expected in zip(encoding.encode(weight), whole, strict=True):
            np.testing.assert_array_equal(ours, expected)


PEAK = r"""
import pathlib, re, sys
import sestet as snt

def size(field):
    status = pathlib.Path("/proc/self/status").read_text()
    return 1024 * int(re.search(field + r":\s*(\d+)", status)[1])

four_bits = snt.custom_getters.quantize(4)
snt.nets.from_pretrained(sys.argv[1], custom_getter=four_bits)  # TensorFlow loads its kernels.
before = size("VmRSS")
model = snt.nets.from_pretrained(sys.argv[2], custom_getter=four_bits)
print(size("VmHWM") - before, size("VmRSS") - before)
"""


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="It reads Linux's statistics.")
def test_a_load_in_4_bits_never_has_all_floats_in_memory(tmp_path):
    """The table of tokens is a fifth of the model, as in small published ones."""
    config = json.loads((LLAMA / "config.json").read_text())
    wider = {"hidden_size": 512, "vocab_size": 32_768, "intermediate_size": 2048}
    layers = 20

    def enlarge(tensors):
        def zeros(key):
            if "embed_tokens" in key:
                return np.zeros([32_768, 512], "f2")
            shape = tensors[key].shape
            if "mlp." in key:
                return np.zeros([512, 2048] if "down" in key else [2048, 512], "f2")
            if "self_attn" in key:
                return np.zeros([512, shape[1]] if "o_proj" in key else [shape[0], 512], "f2")
            return np.zeros([512], "f2")

        keys = [key for key in tensors if "lm_head" not in key and ".1." not in key]
        return {key.replace(".0.", f".{i}."): zeros(key) for key in keys for i in range(layers)}

    more = {"num_hidden_layers": layers, "tie_word_embeddings": True}
    more["head_dim"] = config["head_dim"]
    folder = support.copy("tasks/llama/default", tmp_path, **wider, **more)
    file = support.change_tensors(folder, enlarge) / "model.safetensors"
    floats = sum(4 * each.size for each in load_file(file).values())
    command = [sys.executable, "-c", PEAK, LLAMA, folder]
    printed = subprocess.check_output(command, env=processes.environment(), text=True)
    file.unlink()
    peak, kept = map(int, printed.split())
    assert peak < 0.6 * floats
    assert kept < 0.3 * floats
