"""A load gives the saved model's outputs, or is refused with the difference in getters."""

import json

import numpy as np
import pytest

import sestet as snt
from sestet import checkpoints
from sestet.custom_getters import chain, lora, quantize, spectral_norm, weight_norm
from tests.checkpoints.helpers import X, connected, randomised, values

GETTERS = {
    "plain": None,
    "lora": lora(2, alpha=4),
    "other alpha": lora(2, alpha=2),
    "other rank": lora(1, alpha=4),
    "weight norm": weight_norm(),
    "other axis": weight_norm(axis=0),
    "spectral norm": spectral_norm(update=False),
    "norm of lora": chain(lora(2, alpha=4), weight_norm()),
    "lora of norm": chain(weight_norm(), lora(2, alpha=4)),
}
NO_ADAPTER = {("plain", "lora"), ("plain", "other alpha"), ("plain", "other rank")}
NO_ADAPTER |= {("weight norm", "norm of lora"), ("weight norm", "lora of norm")}


def linear(getter=None):
    return connected(snt.Linear(3, custom_getter=getter))


@pytest.mark.parametrize("saved", GETTERS)
def test_each_pair_agrees_or_is_refused(tmp_path, saved):
    source = randomised(linear(GETTERS[saved]))
    path = snt.save_weights(source, tmp_path / "m.safetensors")
    for name, getter in GETTERS.items():
        target = linear(getter)
        if name == saved or (saved, name) in NO_ADAPTER:
            snt.load_weights(target, path)
            np.testing.assert_allclose(target(X), source(X), atol=1e-5)
        else:
            before = values(target)
            with pytest.raises(ValueError, match=r"'w' was saved with .*, but has "):
                snt.load_weights(target, path)
            np.testing.assert_equal(values(target), before)


@pytest.mark.parametrize("name", ["m", "m.npz", "m.safetensors"])
def test_every_format_has_the_record(tmp_path, name):
    limit = None if name == "m.npz" else 16
    source = randomised(linear(lora(2, alpha=4)))
    path = snt.save_weights(source, tmp_path / name, max_shard_size=limit)
    assert checkpoints.describe(path).endswith("lora(rank=2, alpha=4.0) on 1 weight")
    for strict in (True, False):
        with pytest.raises(ValueError, match=r"alpha=4\.0\), but has lora\(rank=2, alpha=2\.0\)"):
            snt.load_weights(linear(lora(2)), path, strict=strict)
    snt.load_weights(plain := linear(), path, check_getters=False)
    np.testing.assert_array_equal(plain(X), X @ values(source)["w"] + values(source)["b"])


def test_the_record_is_found_under_a_prefix_or_another_name(tmp_path):
    mlp = randomised(connected(snt.nets.MLP([3, 1], custom_getter=lora(2))))
    path = snt.save_weights(mlp, tmp_path / "m")
    for options in (
        {},
        {"name_fn": lambda key: f"linear_0/{key}"},
        {"convert": lambda key, file: file[f"linear_0/{key}"]},
    ):
        snt.load_weights(same := linear(lora(2)), path, **options)
        np.testing.assert_array_equal(same(X), mlp.layers[0](X))
        for other in (None, lora(2, alpha=1)):
            with pytest.raises(ValueError, match="was saved with lora"):
                snt.load_weights(linear(other), path, **options)


@pytest.mark.parametrize("name", ["lora", "weight norm", "spectral norm"])
def test_a_source_without_a_record_drops_no_getter(name):
    source = randomised(linear(GETTERS[name]))
    snt.load_weights(same := linear(GETTERS[name]), values(source))
    np.testing.assert_array_equal(same(X), source(X))
    with pytest.raises(ValueError, match=rf"saved with {name.replace(' ', '_')}\(.*has no getter"):
        snt.load_weights(linear(), values(source))


def test_an_adapter_file_leaves_the_base_alone(tmp_path):
    source, target = randomised(linear(lora(2))), linear(lora(2))
    path, base = snt.save_weights(source, tmp_path / "m", select="_lora_"), values(target)
    assert snt.load_weights(target, path) == ["b", "w"]
    np.testing.assert_equal(values(target), {**values(source), "w": base["w"], "b": base["b"]})
    for other in (None, lora(2, alpha=1)):
        with pytest.raises(ValueError, match="was saved with lora"):
            snt.load_weights(linear(other), path)


def test_an_adapter_is_not_loaded_in_part(tmp_path):
    everywhere = randomised(connected(snt.nets.MLP([3, 3], custom_getter=lora(2))))
    first_only = connected(snt.nets.MLP([3, 3], custom_getter={"linear_0/w": lora(2)}))
    path = snt.save_weights(everywhere, tmp_path / "m", select="_lora_")
    with pytest.raises(ValueError, match="'linear_1/w' was saved with lora"):
        snt.load_weights(first_only, path, strict=False)
    snt.load_weights(first_only, path, lambda key: None if "linear_1" in key else key)


def test_a_base_that_was_saved_without_its_adapter_is_plain(tmp_path):
    path = snt.save_weights(randomised(linear(lora(2))), tmp_path / "m", select="^[wb]$")
    assert snt.load_weights(linear(), path) == []


def test_a_norm_that_the_file_lacks_can_be_left_as_it_is(tmp_path):
    path = snt.save_weights(linear(), tmp_path / "m")
    with pytest.raises(ValueError, match=r"(?s)'w' was saved with no getter.*check_getters=False"):
        snt.load_weights(linear(weight_norm()), path, strict=False)
    left = snt.load_weights(linear(weight_norm()), path, strict=False, check_getters=False)
    assert left == ["w_length"]
    snt.load_weights(linear(weight_norm()), path, {"w": "w", "b": "b"}.get)


@pytest.mark.parametrize(("bits", "error"), [(8, 0.005), (4, 0.08)])
def test_floats_load_into_a_quantized_module(tmp_path, bits, error):
    w, target = np.random.uniform(-1, 1, (3, 3)).astype(np.float32), linear(quantize(bits))
    assert snt.load_weights(target, {"weight": w.T, "bias": 0 * w[0]}, layout="torch") == []
    np.testing.assert_allclose(target(np.eye(3, dtype=np.float32)), w, atol=error)
    path = snt.save_weights(target, tmp_path / "m.safetensors")
    snt.load_weights(same := linear(quantize(bits)), path)
    np.testing.assert_array_equal(same(X), target(X))
    for other in (None, quantize(12 - bits)):
        with pytest.raises(ValueError, match="was saved with quantize"):
            snt.load_weights(linear(other), path)
    with pytest.raises(ValueError, match="cannot hold inf"):
        snt.load_weights(same, {"w": w * np.inf, "b": w[0]})
    np.testing.assert_array_equal(same(X), target(X))


def test_an_adapter_moves_between_float_and_quantized_bases(tmp_path):
    pair = randomised(linear(lora(2))), linear(chain(quantize(4), lora(2)))
    for source, target in (pair, pair[::-1]):
        left = snt.load_weights(target, snt.save_weights(source, tmp_path / "m", select="_lora_"))
        assert not any("_lora_" in key for key in left)
        np.testing.assert_array_equal(values(target)["w_lora_b"], values(source)["w_lora_b"])


def test_the_stored_form_of_a_record(tmp_path):
    entry = {"kind": "lora", "settings": {"rank": 2, "alpha": 4.0}, "is_optional": True}
    entry.update(companions=["w_lora_a", "w_lora_b"], zero_when_idle="w_lora_b")
    record = {"version": 1, "is_partial": False, "getters": {"w": [entry]}, "dealt": {}}
    source, path = linear(GETTERS["lora"]), tmp_path / "m.safetensors"
    metadata = checkpoints.open_weights(snt.save_weights(source, path)).metadata
    assert json.loads(metadata["_SESTET_RECORD"]) == record
    for changes, message in [
        ({"version": 2}, "later release"),
        ({"dealt": {"w": "two"}}, "damaged"),
        ({"getters": {"w": [{**entry, "settings": 3}]}}, "damaged"),
    ]:
        text = json.dumps({**record, **changes})
        checkpoints.write_weights(path, values(source), {"_SESTET_RECORD": text})
        with pytest.raises(ValueError, match=message):
            snt.load_weights(source, path)
