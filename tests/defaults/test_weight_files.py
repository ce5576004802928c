"""Files of weights and adapters give the saved model's outputs, or are refused with a cure."""

import copy
import json
import pickle

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from safetensors.numpy import load_file

import sestet as snt
from sestet.checkpoints import write_weights
from sestet.custom_getters import lora, non_trainable, quantize
from sestet.nets import from_peft, from_pretrained, save_peft
from tests.checkpoints.helpers import connected, values
from tests.defaults.support import filled, normal, text_model
from tests.published import support as published
from tests.support import in_modes

X, IDS, IMAGES = normal(2, 3), [[1, 5, 2, 7]], 2 + normal(4, 8, 8, 3)
SQUARE, FILE = normal(3, 3, seed=1), "adapter_model.safetensors"


def train(model):
    for seed, variable in enumerate(model.trainable_variables):
        variable.assign_add(tf.cast(0.3 * normal(*variable.shape, seed=seed), variable.dtype))


def lstm(**options):
    core = snt.LSTM(2, **options)
    core(X, core.initial_state(2))
    return core


# For each key, a module with that part or without it.
PARTS = {
    "b": lambda has_it: connected(snt.Linear(2, use_bias=has_it)),
    "linear_0/b": lambda has_it: connected(snt.nets.MLP([2, 2], use_bias=has_it)),
    "gamma": lambda has_it: connected(snt.LayerNorm(scale=has_it)),
    "w_f_diag": lambda has_it: (
        lstm(use_peepholes=True, output_peephole="gate") if has_it else lstm()
    ),
}


@pytest.mark.parametrize("file", ["m", "m.npz", "m.safetensors", None])
@pytest.mark.parametrize("key", PARTS)
def test_a_part_of_a_layer_is_not_dropped(key, file, tmp_path):
    saved, target = filled(PARTS[key](True)), PARTS[key](False)
    source, before = (
        snt.save_weights(saved, tmp_path / file) if file else values(saved),
        values(target),
    )
    with pytest.raises(ValueError, match=rf"(?s)'{key}' .* has no variable.*strict=False"):
        snt.load_weights(target, source)
    assert_equal(values(target), before)
    assert snt.load_weights(target, source, strict=False) == []
    assert_equal(values(target), {path: values(saved)[path] for path in before})


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        ({"net/w": SQUARE, "net/b": 1.0}, {}),
        ({"w": SQUARE, "b/part_0": X[0]}, {}),
        ({"fc/kernel": SQUARE, "fc/bias": X[0]}, {"name_fn": lambda _: "fc/kernel"}),
        ({"fc.weight": SQUARE, "fc.weight_g": X[0]}, {"layout": "torch"}),
        ({"fc.weight": SQUARE, "fc.bias": X[0]}, {"convert": lambda _, file: file["fc.weight"].T}),
    ],
)
def test_nor_is_it_dropped_from_the_files_of_other_programs(arrays, options):
    with pytest.raises(ValueError, match="in the file has no variable"):
        snt.load_weights(connected(snt.Linear(3, use_bias=False)), arrays, **options)


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        ({"w": SQUARE, "w/Adam": SQUARE, "beta1_power": 0.9, "global_step": 7, "head/b": X[0]}, {}),
        ({"fc_w": SQUARE, "head_w": SQUARE}, {"name_fn": lambda _: "fc_w"}),
        ({"fc.weight": SQUARE.T, "fc.causal_mask": SQUARE}, {"layout": "torch"}),
    ],
)
def test_other_layers_slots_and_counters_are_passed_over(arrays, options):
    linear = connected(snt.Linear(3, use_bias=False))
    assert snt.load_weights(linear, arrays, **options) == []
    assert_array_equal(linear.w, SQUARE)


@in_modes("graph", "eager")
@pytest.mark.parametrize("key", ["weight", "state_dict/fc.weight"])
@pytest.mark.parametrize("metadata", [{"format": "pt"}, None])
def test_a_square_kernel_from_pytorch_needs_a_layout(mode, key, metadata, tmp_path):
    path = write_weights(tmp_path / "m.safetensors", {key: SQUARE}, metadata)
    run = mode.compile(linear := snt.Linear(3, use_bias=False))
    before = run(X)
    with pytest.raises(ValueError, match=r'layout="torch".*layout="tensorflow"'):
        snt.load_weights(linear, path, lambda _: key, strict=False)
    assert_array_equal(run(X), before)
    for layout, kernel in [("torch", SQUARE.T), ("tensorflow", SQUARE)]:
        snt.load_weights(linear, path, lambda _: key, layout=layout)
        assert_allclose(run(X), X @ kernel, atol=1e-6)


@pytest.mark.filterwarnings("error::UserWarning")
def test_what_fits_only_one_way_needs_no_layout():
    embed, linear = connected(snt.Embed(3, 3), [0]), connected(snt.Linear(2, use_bias=False))
    snt.load_weights(embed, {"weight": SQUARE}, lambda _: "weight")
    snt.load_weights(linear, {"weight": X.T}, lambda _: "weight")
    assert_equal([values(embed), values(linear)], [{"embeddings": SQUARE}, {"w": X.T}])


@in_modes("graph", "eager")
@pytest.mark.parametrize(
    ("dora", "moved"), [(False, "w_lora_b"), (True, "w_lora_b"), (True, "w_lora_m")]
)
def test_a_whole_model_is_not_loaded_beneath_a_trained_adapter(mode, dora, moved):
    plain = {"w": SQUARE, "b": X[0]}
    run = mode.compile(tuned := snt.Linear(3, custom_getter=lora(1, dora=dora)))
    run(X)
    snt.load_weights(tuned, plain)
    assert_allclose(run(X), X @ SQUARE + X[0], atol=1e-5)

    ones = {moved: np.ones(snt.variables_by_path(tuned)[moved].shape)}
    snt.load_weights(tuned, ones, lambda key: key if key == moved else None, check_getters=False)
    before = run(X)
    with pytest.raises(ValueError, match=r"(?s)'w' has a trained adapter.*check_getters=False"):
        snt.load_weights(tuned, plain | {"b": X[1]})
    assert_array_equal(run(X), before)
    assert moved in snt.load_weights(tuned, plain | {"b": X[1]}, check_getters=False)
    assert_allclose(run(X), before - X[0] + X[1], atol=1e-5)


def test_save_peft_loses_no_trained_weight(tmp_path):
    base = text_model()
    model, twin = (snt.adapt(copy.deepcopy(base), {".*/attention/": lora(2)}) for _ in range(2))
    save_peft(model, tmp_path, factors_only=True)
    train(model)
    save_peft(model, tmp_path)
    assert_equal(values(from_peft(base, tmp_path)), values(model))

    snt.load_weights(twin, snt.save_weights(model, tmp_path / "all.safetensors"))
    assert_array_equal(twin(IDS), model(IDS))
    save_peft(model, tmp_path, factors_only=True)
    expected = {key: x for key, x in values(model).items() if "_lora_" in key} | values(base)
    assert_equal(values(from_peft(base, tmp_path)), expected)


def resnet():
    model = snt.nets.ResNet(3, [1], [8], 8, bottleneck=False)
    snt.build(model, IMAGES, is_training=True)
    return filled(model)


def tuned_resnet(folder, images, rest=non_trainable):
    """Saves an adapter that has been trained on `images`, and returns what it gives."""
    model = resnet()
    model = snt.adapt(model, {".*/conv/": lora(2), ".*/norm/": rest, ...: non_trainable})
    train(model)
    model(images, is_training=True)
    save_peft(model, folder)
    return model(IMAGES, is_training=False)


@pytest.mark.slow
def test_each_adapter_keeps_what_its_batch_norms_learned_and_the_base_keeps_its_own(tmp_path):
    expected = {
        "frozen": tuned_resnet(tmp_path / "frozen", IMAGES),
        "trained": tuned_resnet(tmp_path / "trained", -IMAGES, lambda get, *a, **k: get(*a, **k)),
    }
    model = resnet()
    evaluate = tf.function(lambda module: module(IMAGES, is_training=False))
    base, expected[None] = values(model), evaluate(model)
    models = {name: from_peft(model, tmp_path / name) for name in ("frozen", "trained")}
    for name, each in {**models, None: model}.items():
        assert_allclose(evaluate(each), expected[name], atol=1e-5)
        assert_allclose(each(IMAGES, is_training=False), expected[name], atol=1e-5)
    trainable = {each.name.rpartition("/")[2] for each in models["trained"].trainable_variables}
    assert trainable == {"w_lora_a:0", "w_lora_b:0", "gamma:0", "beta:0"}

    models["trained"](IMAGES, is_training=True)
    assert np.abs(evaluate(models["trained"]) - expected["trained"]).max() > 1e-3
    assert_allclose(evaluate(models["frozen"]), expected["frozen"], atol=1e-5)
    assert_equal(values(model), base)
    assert len(model.trainable_variables) == len(resnet().trainable_variables)


def test_a_model_with_the_statistics_of_an_adapter_can_be_copied_and_saved_again(tmp_path):
    expected, model = tuned_resnet(tmp_path / "first", IMAGES), resnet()
    model = from_peft(model, tmp_path / "first")
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert_allclose(twin(IMAGES, is_training=False), expected, atol=1e-5)
    save_peft(model, tmp_path / "second")
    assert_equal(load_file(tmp_path / "second" / FILE), load_file(tmp_path / "first" / FILE))
    config = json.loads((tmp_path / "second" / "adapter_config.json").read_text())
    assert "resnet.embedder.embedder.normalization" in config["modules_to_save"]


def test_statistics_that_never_moved_replace_nothing(tmp_path):
    model = resnet()
    expected = model(IMAGES, is_training=False)
    tuned = snt.adapt(model, {".*/conv/": lora(2), ...: non_trainable})
    train(tuned)
    save_peft(tuned, tmp_path)
    loaded = values(from_peft(model, tmp_path))
    assert_equal({key: x for key, x in loaded.items() if "_lora_" not in key}, values(model))
    assert_array_equal(model(IMAGES, is_training=False), expected)


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float16])
def test_files_keep_the_factors_of_a_half_precision_model_exact(dtype, tmp_path):
    base = text_model(dtype=dtype)
    routes = {".*/attention/": lora(2), ...: non_trainable}
    tuned, model = snt.adapt(base, routes), snt.adapt(base, routes)
    train(tuned)
    expected = values(tuned)
    save_peft(tuned, tmp_path)
    path = snt.save_weights(tuned, tmp_path / "factors.npz", select="_lora_")
    factors = {key: value for key, value in expected.items() if "_lora_" in key}
    assert {each.dtype.name for each in factors.values()} == {"float32"}
    assert_equal(values(from_peft(base, tmp_path)), expected)
    snt.load_weights(model, path)
    assert_equal(values(model), expected)
    rounded = {key: value.astype(dtype.as_numpy_dtype) for key, value in expected.items()}
    snt.load_weights(model, write_weights(tmp_path / "half.safetensors", rounded))
    for key in factors:
        assert_array_equal(values(model)[key], np.float32(rounded[key]), strict=True)


def test_dora_is_read_against_the_base_and_not_against_another_adapter_on_it():
    base = from_pretrained(published.RECORDED / "llama_stretched")
    other = snt.adapt(base, {".*/attention/": lora(2), ...: non_trainable})
    train(other)
    published.assert_gives_answers(from_peft(base, published.RECORDED / "llama_dora"), "llama_dora")


def test_a_changed_weight_in_an_adapter_is_not_dropped_on_a_quantised_base(tmp_path):
    model = from_pretrained(published.RECORDED / "llama")
    kernel = values(model)["block_0/attention/query/w"].T
    key = "base_model.model.model.layers.0.self_attn.q_proj.base_layer.weight"
    model = snt.adapt(model, {"block_": quantize(4)})

    def adapter_with(weight):
        folder, more = published.copy("llama_lora", tmp_path), {key: np.ascontiguousarray(weight)}
        return published.change_tensors(folder, lambda tensors: tensors | more)

    with pytest.raises(snt.NotSupportedError, match="other values"):
        from_peft(model, adapter_with(-kernel))
    adapted = from_peft(model, adapter_with(kernel))
    assert_equal(values(adapted), values(from_peft(model, published.RECORDED / "llama_lora")))


def test_the_error_for_a_file_without_spectral_norm_names_both_arguments(tmp_path):
    plain, normed = snt.Linear(3), snt.Linear(3, custom_getter=snt.custom_getters.spectral_norm())
    plain(X), normed(X)
    snt.save_weights(plain, path := tmp_path / "plain.npz")
    with pytest.raises(ValueError, match=r"check_getters=False .* with strict=False"):
        snt.load_weights(normed, path)
    assert snt.load_weights(normed, path, check_getters=False, strict=False) == ["u0"]
    assert_array_equal(snt.variables_by_path(normed)["w"], plain.w)
