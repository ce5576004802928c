"""What lies at the edge of each format: unusual types and keys, and very many shards."""

import contextlib
import os
import resource

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file

import sestet as snt
from sestet.checkpoints import open_weights, storage, write_weights
from tests.checkpoints.helpers import X, contents, filled, randomised, values

SQUARE = np.float32([[1, 2], [3, 4]])
DEEP = [1] * 40  # With a shard for each tensor, this makes 80 files.
each_sharded_format = pytest.mark.parametrize("name", ["m", "m.safetensors"])


@pytest.mark.parametrize("file", ["m", "m.npz", "m.safetensors"])
def test_big_endian_arrays_keep_their_values(file, tmp_path):
    with open_weights(write_weights(tmp_path / file, {"w": SQUARE.astype(">f4")})) as weights:
        assert_array_equal(weights["w"], SQUARE)
    if file.endswith(".safetensors"):
        assert_array_equal(load_file(tmp_path / file)["w"], SQUARE)


def test_an_archive_keeps_the_values_of_float8(tmp_path):
    narrow = np.array([1, -2.5], tf.dtypes.experimental.float8_e4m3fn.as_numpy_dtype)
    with np.load(write_weights(tmp_path / "m.npz", {"w": narrow})) as archive:
        assert archive["w"].tolist() == [1, -2.5]


@pytest.mark.parametrize(("file", "key"), [("m.safetensors", "__metadata__"), ("m", "")])
def test_a_key_that_a_format_cannot_hold_spoils_no_file(file, key, tmp_path):
    path = write_weights(tmp_path / file, {"w": SQUARE})
    with pytest.raises(ValueError, match="key"):
        write_weights(path, {key: X, "w": X})
    with open_weights(path) as weights:
        assert_array_equal(weights["w"], SQUARE)


@contextlib.contextmanager
def room_for_files(count):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@each_sharded_format
def test_more_shards_than_may_be_open_are_saved_and_loaded(tmp_path, name):
    source, target = randomised(filled(1, DEEP)), filled(0, DEEP)
    with room_for_files(30):
        path = snt.save_weights(source, tmp_path / name, max_shard_size=1)
        snt.load_weights(target, path)
        with tf.Graph().as_default(), open_weights(path) as file:  # This takes another reader.
            in_graph = dict(file)
    assert len(os.listdir(tmp_path)) > 80
    np.testing.assert_equal(values(target), values(source))
    np.testing.assert_equal(in_graph, values(source))


@each_sharded_format
@pytest.mark.parametrize("new_limit", [1, None])
@pytest.mark.parametrize("has_room", [True, False])
def test_a_save_during_a_load_of_many_shards_mixes_nothing(tmp_path, name, new_limit, has_room):
    path = snt.save_weights(filled(1, DEEP), tmp_path / name, max_shard_size=1)
    newer, target = [filled(2, DEEP)], filled(0, DEEP)

    def save_once(key, file):
        if newer:
            snt.save_weights(newer.pop(), tmp_path / name, max_shard_size=new_limit)

    refusal = pytest.raises(OSError, match="changed while it was read")
    with room_for_files(400 if has_room else 30), contextlib.nullcontext() if has_room else refusal:
        snt.load_weights(target, path, convert=save_once)
    assert contents(target) == ({1} if has_room else {0})


def test_a_save_between_the_opening_of_two_shards_is_noticed(tmp_path, monkeypatch):
    path = snt.save_weights(filled(1), tmp_path / "m.safetensors", max_shard_size=1)
    open_file = storage.open_file

    def save_before_the_second_shard(file, mode):
        if "-00002-" in file:
            monkeypatch.undo()
            snt.save_weights(filled(2), tmp_path / "m.safetensors", max_shard_size=1)
        return open_file(file, mode)

    monkeypatch.setattr(storage, "open_file", save_before_the_second_shard)
    with pytest.raises(OSError, match="changed while it was read"):
        open_weights(path)
