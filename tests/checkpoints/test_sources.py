"""Where weights come from and go to."""

import json
import os
import pickle
import stat
import struct
from pathlib import Path

import hypothesis
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import sestet as snt
from sestet import checkpoints
from sestet.checkpoints import assigning
from tests.checkpoints.helpers import X, connected, contents, filled, values
from tests.support import in_modes

v1 = tf.compat.v1
PYTORCH = Path(__file__).parent / "pytorch"
FORMATS = [("m", None), ("m", 40), ("m.safetensors", None), ("m.safetensors", 40), ("m.npz", None)]
W = {"dtype": "F32", "shape": [3, 2], "data_offsets": [0, 24]}
B = {"dtype": "F32", "shape": [2], "data_offsets": [24, 32]}


def write_raw(path, header, data):
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


@pytest.mark.parametrize(("name", "limit"), FORMATS)
@pytest.mark.parametrize("place", ["file://{}/out", "ram://{}/sizes=[8]", "{}/ü *?[8]\\"])
def test_what_is_saved_at_an_address_loads(tmp_path, monkeypatch, place, name, limit):
    monkeypatch.chdir(tmp_path)
    folder = place.format(tmp_path)
    for value in (1, 2):
        path = snt.save_weights(filled(value), f"{folder}/{name}", max_shard_size=limit)
    assert path.startswith(folder)
    for given in (path, f"{folder}/{name}", folder + "/"):
        snt.load_weights(target := filled(0), given)
        assert contents(target) == {2}
    assert len(os.listdir()) == (0 if place.startswith("ram") else 1)
    assert not any(each.startswith(".") for each in tf.io.gfile.listdir(folder))


def test_bad_addresses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for function in (snt.save_weights, snt.load_weights):
        with pytest.raises(OSError, match="nowhere"):
            function(filled(0), "nowhere://bucket/model")
        with pytest.raises(ValueError, match="Pass a string"):
            function(filled(0), Path("ram://model"))
    with pytest.raises(FileNotFoundError):
        snt.load_weights(filled(0), "ram://absent/model")
    with pytest.raises(TypeError, match="path or a dict"):
        snt.load_weights(filled(0), [X])
    assert os.listdir() == []


@pytest.mark.parametrize(("name", "limit"), FORMATS)
def test_files_follow_the_umask(tmp_path, name, limit):
    before = os.umask(0o002)
    try:
        snt.save_weights(filled(0), tmp_path / "new" / name, max_shard_size=limit)
    finally:
        os.umask(before)
    assert {stat.S_IMODE(each.stat().st_mode) for each in tmp_path.glob("new/*")} == {0o664}
    assert stat.S_IMODE((tmp_path / "new").stat().st_mode) == 0o775


@hypothesis.settings(max_examples=25)
@hypothesis.given(
    st.dictionaries(
        st.text("ab./é ", min_size=1, max_size=4),
        arrays.arrays(
            st.sampled_from(["?", "u1", "i2", "i8", "f2", "f4", "f8"]),
            arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
        ).map(np.transpose),
        min_size=1,
    )
)
def test_safetensors_agree_with_the_reference_library(tmp_path, given):
    ours, theirs = tmp_path / "ours.safetensors", tmp_path / "theirs.safetensors"
    safetensors.numpy.save_file({key: array.copy("C") for key, array in given.items()}, theirs)
    checkpoints.write_weights(ours, given, {"format": "pt"})
    with checkpoints.open_weights(theirs) as file:
        for found in (dict(file), safetensors.numpy.load_file(ours)):
            assert {k: (a.dtype, a.shape, a.tobytes()) for k, a in found.items()} == {
                k: (a.dtype, a.shape, a.tobytes()) for k, a in given.items()
            }
    assert safetensors.safe_open(ours, "numpy").metadata() == {"format": "pt"}


def test_write_weights_refuses_what_it_cannot_keep(tmp_path):
    with pytest.raises(ValueError, match="hold metadata"):
        checkpoints.write_weights(tmp_path / "m.npz", {"x": X}, {"format": "pt"})
    with pytest.raises(TypeError, match="strings"):
        checkpoints.write_weights(tmp_path / "m.safetensors", {"x": X}, {"step": 1})
    with pytest.raises(TypeError, match="array of numbers"):
        checkpoints.write_weights(tmp_path / "m", {"x": None})
    with pytest.raises(ValueError, match="no arrays"):
        checkpoints.write_weights(tmp_path / "m", {})


def test_strings_need_a_checkpoint(tmp_path):
    def make(text):
        return connected(snt.Module(lambda x: v1.get_variable("s", initializer=[text, "é"])))

    snt.load_weights(target := make("old"), snt.save_weights(make("new"), f"ram://{tmp_path}/m"))
    assert target(X).numpy().tolist() == [b"new", "é".encode()]
    for name in ("m.npz", "m.safetensors"):
        with pytest.raises(ValueError, match="cannot hold"):
            snt.save_weights(target, tmp_path / name)
    assert os.listdir(tmp_path) == []


def test_shards_are_what_other_programs_expect(tmp_path):
    model = filled(1)  # Its tensors have 16, 48, 8 and 32 bytes.
    path = snt.save_weights(model, tmp_path / "m.safetensors", max_shard_size="0.04 kB")
    index = json.loads(Path(path).read_text())
    assert index["metadata"] == {"total_size": 104}
    assert list(index["weight_map"].values()) == [
        f"m-0000{number}-of-00003.safetensors" for number in (1, 2, 3, 3)
    ]
    for key, name in index["weight_map"].items():
        np.testing.assert_array_equal(
            safetensors.numpy.load_file(tmp_path / name)[key], values(model)[key]
        )
    prefix = snt.save_weights(model, tmp_path / "m", max_shard_size=40)
    assert len(list(tmp_path.glob("m.data-*-of-00003"))) == 3
    assert [key for key, _ in tf.train.list_variables(prefix)] == list(values(model))


@pytest.mark.parametrize("size", [0, -1, 1.5, True, "big", "5", float("inf")])
def test_a_bad_shard_size(tmp_path, size):
    with pytest.raises(ValueError, match="max_shard_size"):
        snt.save_weights(filled(0), tmp_path / "m", max_shard_size=size)


@pytest.fixture
def shards(tmp_path):
    names = {"w": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}
    for key, shape in ("w", [3, 2]), ("b", [2]):
        safetensors.numpy.save_file({key: np.ones(shape, np.float32)}, tmp_path / names[key])
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": names}), "utf-8-sig")
    (tmp_path / "._model.safetensors").write_text("what macOS adds")
    return index


@pytest.mark.parametrize("name", ["", "model.safetensors.index.json", "model.safetensors"])
def test_shards_of_another_program_load(shards, name):
    snt.load_weights(linear := connected(snt.Linear(2)), shards.parent / name)
    assert contents(linear) == {1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"weight_map": {"w": "gone.safetensors"}}', "'gone.safetensors', which is not there"),
        ('{"weight_map": {"w": "../other.safetensors"}}', "outside its folder"),
        ('{"weight_map": {"w": "model-00002-of-00002.safetensors"}}', "which is not so"),
        ('{"weight_map": ["w"]}', "no weight_map"),
        ('{"weight_map": {"w"', "not JSON"),
    ],
)
def test_a_bad_index(shards, text, message):
    shards.write_text(text)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        snt.load_weights(connected(snt.Linear(2)), shards)


@pytest.mark.parametrize(
    "w",
    [
        {**W, "shape": [3, 3]},
        {**W, "shape": [-3, -2]},
        {**W, "data_offsets": [8, 32]},
        {"dtype": "F32"},
        None,
    ],
)
def test_a_bad_header(tmp_path, w):
    with pytest.raises(ValueError, match="damaged"):
        checkpoints.describe(write_raw(tmp_path / "m.safetensors", {"w": w, "b": B}, bytes(32)))


def test_a_type_that_cannot_be_read_matters_only_if_it_is_wanted(tmp_path):
    eighth = {"dtype": "F8_E4M3", "shape": [2], "data_offsets": [32, 34]}
    raw = write_raw(tmp_path / "no_suffix", {"w": W, "b": B, "other": eighth}, bytes(34))
    zeros = {"w": np.zeros((3, 2), ">f4"), "b": np.zeros(2), "other": np.array([{}, None])}
    np.savez_compressed(tmp_path / "m.npz", **zeros)
    assert "other  2      F8_E4M3  2        ?" in checkpoints.describe(raw)
    for source in (raw, tmp_path / "m.npz", zeros):
        snt.load_weights(linear := connected(snt.Linear(2)), source)
        assert contents(linear) == {0}
        with pytest.raises(ValueError, match=r"'other' has the type (F8_E4M3|object)"):
            snt.load_weights(linear, source, {"w": "w", "b": "other"}.get)
        with pytest.raises(ValueError, match="cannot be read"):
            snt.load_weights(linear, source, convert=lambda key, file: file["other"])


@pytest.mark.parametrize("name", ["zipped.pt", "legacy.pt"])
def test_a_pickled_file_is_refused_with_how_to_convert_it(tmp_path, monkeypatch, name):
    monkeypatch.delattr(pickle, "loads")
    (tmp_path / "pytorch_model.bin").write_bytes((PYTORCH / name).read_bytes())
    for path in (PYTORCH / name, tmp_path):
        with pytest.raises(ValueError, match=r"(?s)is pickled.*save_file"):
            snt.load_weights(filled(0), path)


def test_a_pointer_of_git_lfs_is_recognised(tmp_path):
    (tmp_path / "m.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ValueError, match="git lfs pull"):
        snt.load_weights(filled(0), tmp_path)


def test_numpy_reads_our_npz(tmp_path):
    half = connected(snt.Linear(2), tf.cast(X, tf.bfloat16))
    with np.load(snt.save_weights(half, tmp_path / "m.npz")) as file:
        assert list(file) == ["b", "w"]
        np.testing.assert_array_equal(file["w"], tf.cast(half.w, tf.float32))
    with pytest.raises(ValueError, match="no shards"):
        snt.save_weights(half, tmp_path / "m.npz", max_shard_size=8)


@pytest.mark.parametrize("name", ["m", "m.npz", "ram://m"])
def test_damage_in_the_last_tensor_changes_nothing(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    source = filled(1)
    source.layers[-1].w.assign(tf.fill([4, 2], 7.0))
    path = snt.save_weights(source, name)
    data = path if name == "m.npz" else f"{path}.data-00000-of-00001"
    damaged = tf.io.gfile.GFile(data, "rb").read().replace(np.float32(7).tobytes(), bytes(4), 1)
    with tf.io.gfile.GFile(data, "wb") as file:
        file.write(damaged)
    with pytest.raises(ValueError, match="damaged"):
        snt.load_weights(target := filled(0), path)
    assert contents(target) == {0}


@pytest.mark.parametrize("relative", [False, True])
def test_a_state_file_that_points_into_another_folder_is_followed(tmp_path, relative):
    snt.save_weights(filled(1), tmp_path / "model")
    best = snt.save_weights(filled(2), tmp_path / "best" / "model")
    (tmp_path / "checkpoint").write_text(
        f'model_checkpoint_path: "{"best/model" if relative else best}"'
    )
    assert tf.train.latest_checkpoint(str(tmp_path)) == best
    for given in (tmp_path, tmp_path / "checkpoint"):
        snt.load_weights(target := filled(0), given)
        assert contents(target) == {2}


@pytest.mark.parametrize("text", ["", "junk", 'model_checkpoint_path: "nowhere://there/model"'])
def test_a_state_file_that_leads_nowhere(tmp_path, text):
    snt.save_weights(filled(1), tmp_path / "model")
    (tmp_path / "checkpoint").write_text(text)
    assert snt.load_weights(filled(0), tmp_path) == []


@pytest.mark.parametrize("sharded", [False, True])
def test_the_folder_of_a_checkpoint_from_before_tensorflow_1(tmp_path, sharded):
    with tf.Graph().as_default(), v1.Session() as session:
        filled(3)
        session.run(v1.global_variables_initializer())
        v1.train.Saver(write_version=1, sharded=sharded).save(session, f"{tmp_path}/model.ckpt")
    snt.load_weights(target := filled(0), tmp_path)
    assert contents(target) == {3}


@in_modes("graph", "eager")
def test_dicts_of_arrays_lists_tensors_and_dicts(mode):
    mlp = filled(0, [1, 1])
    source = {
        "linear_0": {"w": np.full((3, 1), 1, tf.bfloat16.as_numpy_dtype), "b": [2.0]},
        "linear_1/w": tf.constant([[3.0]]) + 1,
        "linear_1/b": tf.Variable([5.0]),
        "note": "not an array",
    }
    mode.evaluate(mlp.variables)
    assert snt.load_weights(mlp, source) == []
    np.testing.assert_allclose(mode.run(mlp, X), (X.sum(1, keepdims=True) + 2) * 4 + 5)


@in_modes("graph", "eager")
def test_a_dict_of_the_modules_own_variables_can_swap_them(mode, monkeypatch):
    monkeypatch.setattr(assigning, "SPILL_MEMORY", 8)
    mlp = connected(snt.nets.MLP([3, 3], use_bias=False))
    first, second = mode.evaluate(mlp.variables)
    snt.load_weights(mlp, {"linear_0/w": mlp.layers[1].w, "linear_1/w": mlp.layers[0].w})
    np.testing.assert_array_equal(mode.evaluate(mlp.variables), [second, first])


def test_bad_dicts():
    with pytest.raises(TypeError, match="must be strings"):
        snt.load_weights(filled(0), {0: X})
    with pytest.raises(ValueError, match="two values for 'a/w'"):
        snt.load_weights(filled(0), {"a/w": X, "a": {"w": X}})


def test_a_number_that_the_variable_cannot_hold_changes_nothing():
    half = connected(snt.Linear(1), np.float16(X))
    before = values(half)
    with pytest.raises(ValueError, match=r"'w' is float16, which cannot hold 100000"):
        snt.load_weights(half, {"b": [1.0], "w": np.float32([[1], [1e5], [1]])})
    np.testing.assert_equal(values(half), before)
    snt.load_weights(half, {"b": [-np.inf], "w": np.ones((3, 1))})
    assert contents(half) == {1, -np.inf}


@pytest.mark.parametrize("name", ["m", "m.safetensors"])
def test_mirrored_variables(tmp_path, strategy, name):
    with strategy.scope():
        source, target = filled(1), filled(0)
    snt.load_weights(target, snt.save_weights(source, tmp_path / name))
    for variable in target.variables:
        np.testing.assert_array_equal(strategy.experimental_local_results(variable), 1)


@pytest.mark.parametrize(("name", "limit"), [("m", None), ("m", "1MB"), ("m.safetensors", None)])
def test_large_tensors_of_every_type(tmp_path, name, limit):
    types = ["bool", "int8", "uint16", "int64", "float16", "bfloat16", "float64", "complex64"]

    def make():
        def build(x):
            for each in types:
                numbers = np.random.randint(0, 2 if each == "bool" else 99, (512, 513))
                v1.get_variable(each, initializer=tf.cast(numbers, each), trainable=False)

        return connected(snt.Module(build))

    path = snt.save_weights(source := make(), tmp_path / name, max_shard_size=limit)
    snt.load_weights(target := make(), path)
    np.testing.assert_equal(values(target), values(source))
    assert checkpoints.open_weights(path)["float64"].flags.writeable
