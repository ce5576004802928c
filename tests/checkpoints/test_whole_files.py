"""Saves that are cut short or overlap, and what a load or save holds and shows meanwhile."""

import concurrent.futures
import io
import os
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet import checkpoints
from sestet.checkpoints import assigning, files, staging, storage
from sestet.checkpoints.formats import safetensors, tensorflow
from sestet.transforms import heap
from tests import processes
from tests.checkpoints.helpers import connected, contents, filled


def loaded(path):
    with checkpoints.open_weights(path) as file:
        assert len(file) == 4
        return {float(number) for array in file.values() for number in array.flat}


@pytest.mark.parametrize(
    ("name", "old_limit", "new_limit"),
    [
        ("m", None, None),
        ("m", 40, 40),
        ("m", 64, None),
        ("m.npz", None, None),
        ("m.safetensors", None, None),
        ("m.safetensors", 40, 40),
        ("m.safetensors", None, 40),
        ("m.safetensors", 40, None),
    ],
)
def test_every_moment_of_a_save_has_the_old_weights_or_the_new(
    tmp_path, monkeypatch, name, old_limit, new_limit
):
    """A copy of the folder before each change to it is what a kill at that moment would leave."""
    live, moments, new = tmp_path / "live", [], filled(2)
    snt.save_weights(filled(1), live / name, max_shard_size=old_limit)

    def after_a_copy(change):
        def changed(*paths):
            moments.append(shutil.copytree(live, tmp_path / str(len(moments))))
            change(*paths)

        return changed

    with monkeypatch.context() as patch:
        for change in ("move", "remove"):
            patch.setattr(storage, change, after_a_copy(getattr(storage, change)))
        snt.save_weights(new, live / name, max_shard_size=new_limit)
    seen = [loaded(folder / name) for folder in moments]
    assert seen == [{1}] * seen.count({1}) + [{2}] * seen.count({2})
    assert (seen[0], seen[-1]) == ({1}, {2})
    snt.save_weights(new, tmp_path / "clean" / name, max_shard_size=new_limit)
    for folder, expected in zip(moments, seen, strict=True):
        assert loaded(folder) == expected
        if name == "m":  # TensorFlow reads it too.
            assert {*tf.train.load_variable(f"{folder}/m", "linear_1/w").flat} == expected
        snt.save_weights(new, folder / name, max_shard_size=new_limit)
        assert sorted(os.listdir(folder)) == sorted(os.listdir(tmp_path / "clean"))


@pytest.mark.slow
def test_a_process_that_is_killed_between_two_renames(tmp_path):
    path = snt.save_weights(filled(1), tmp_path / "step-1")
    child = f"""import os, sestet as snt, tensorflow as tf
mlp = snt.nets.MLP([4, 2]); mlp(tf.ones([1, 3]))
replace = os.replace
os.replace = lambda *paths: (replace(*paths), os.kill(os.getpid(), 9))
snt.save_weights(mlp, {path!r})"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    assert (
        subprocess.run([sys.executable, "-c", child], env=environment, check=False).returncode == -9
    )
    assert loaded(path) == {1}
    assert list(tmp_path.glob(".saving-*"))
    snt.save_weights(filled(2), tmp_path / "step-2")
    assert not list(tmp_path.glob(".saving-*"))


@pytest.mark.parametrize("links", [True, False])
@pytest.mark.parametrize("failing", range(4))
def test_a_failed_save_leaves_whole_weights(tmp_path, monkeypatch, failing, links):
    path, replace, calls = snt.save_weights(filled(1), tmp_path / "m"), os.replace, iter(range(9))

    def refuse(*_):
        raise OSError("disk full")

    monkeypatch.setattr(
        os, "replace", lambda *a: (refuse if next(calls) == failing else replace)(*a)
    )
    monkeypatch.setattr(os, "link", os.link if links else refuse)
    with pytest.raises(OSError, match="disk full"):
        snt.save_weights(filled(2), path)
    assert loaded(path) == ({1} if failing < 3 else {2})
    assert not list(tmp_path.glob(".saving-*"))


def test_a_save_leaves_a_running_one_alone(tmp_path):
    with staging.scratch_folder(f"{tmp_path}/other") as scratch:
        snt.save_weights(filled(1), tmp_path / "m")
        assert os.path.isdir(scratch)


def test_saves_to_one_path_take_turns(tmp_path):
    models = [filled(value) for value in range(4)]
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda model: snt.save_weights(model, tmp_path / "m"), models * 3))
    assert len(loaded(tmp_path)) == 1
    assert sorted(os.listdir(tmp_path)) == ["m.data-00000-of-00001", "m.index"]


def test_a_save_may_start_just_as_another_ends(tmp_path, monkeypatch):
    (scratch := tmp_path / ".saving-m.tmp").mkdir()
    make_folder = os.mkdir

    def lose_the_other_saves_folder(path, *args):
        try:
            make_folder(path, *args)
        except FileExistsError:
            if path == str(scratch):
                scratch.rmdir()
            raise

    monkeypatch.setattr(os, "mkdir", lose_the_other_saves_folder)
    snt.save_weights(filled(1), tmp_path / "m")
    assert loaded(tmp_path) == {1}


def test_a_dead_link_in_place_of_the_scratch_folder_is_an_error(tmp_path):
    (tmp_path / ".saving-m.tmp").symlink_to(tmp_path / "nowhere")
    with pytest.raises(FileExistsError, match=r"saving-m"):
        snt.save_weights(filled(1), tmp_path / "m")


@pytest.mark.parametrize("name", ["m", "m.safetensors", "m.npz"])
def test_a_load_is_not_disturbed_by_a_save(tmp_path, name):
    path, newer = snt.save_weights(filled(1), tmp_path / name), filled(2)

    def save_meanwhile(key, file):
        snt.save_weights(newer, path)

    snt.load_weights(target := filled(0), path, convert=save_meanwhile)
    assert contents(target) == {1}


@pytest.mark.parametrize(("layers_per_release", "releases"), [(1, 6), (2, 3), (7, 0)])
def test_a_load_releases_memory_as_it_goes(tmp_path, monkeypatch, layers_per_release, releases):
    model = snt.nets.MLP([8] * 6, use_bias=False)
    expected = model(x := tf.ones([1, 8]))
    path, release, calls = snt.save_weights(model, tmp_path / "m"), heap.release, []
    monkeypatch.setattr(assigning, "RELEASE_EVERY", layers_per_release * 8 * 8 * 4)
    monkeypatch.setattr(heap, "release", lambda: calls.append(release()))
    for variable in model.variables:
        variable.assign(tf.zeros_like(variable))
    snt.load_weights(model, path)
    assert len(calls) == releases
    np.testing.assert_array_equal(model(x), expected)


@pytest.mark.parametrize("name", ["m", "m.safetensors", "m.npz"])
def test_few_arrays_are_held_at_a_time(tmp_path, monkeypatch, name):
    """In a session every value passes through NumPy, whose memory Python can count."""
    monkeypatch.setattr(tensorflow, "COPIED_SHARD_SIZE", 1 << 18)
    monkeypatch.setattr(assigning, "SPILL_MEMORY", 1 << 18)
    assign_part = assigning._assign_part

    def assign_unaligned(variable, value, session):
        """An array that happens to be aligned would become the variable's own memory, and count."""
        copy = np.empty(value.size + 1, value.dtype)[1:].reshape(value.shape)
        copy[...] = value
        assign_part(variable, copy, session)

    monkeypatch.setattr(assigning, "_assign_part", assign_unaligned)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        mlp = connected(snt.nets.MLP([256] * 16, use_bias=False), tf.ones([1, 256]))
        session.run(tf.compat.v1.global_variables_initializer())
        path = snt.save_weights(mlp, tmp_path / name)
        tracemalloc.start()
        try:
            snt.save_weights(mlp, path)
            snt.load_weights(mlp, path)
            snt.load_weights(mlp, path, convert=lambda key, file: file[key].T)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < 0.5 * 16 * 256 * 256 * 4


def test_inspect_reads_only_headers(tmp_path, monkeypatch):
    for kind in (safetensors.SafetensorsFile, tensorflow.Checkpoint, files.npz.NpzFile):
        monkeypatch.delattr(kind, "read")
    for name in ("m", "m.safetensors", "m.npz"):
        text = checkpoints.describe(snt.save_weights(filled(1), tmp_path / name))
        assert text.endswith("4 tensors, 26 scalars, 104 B")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_on_a_terminal_and_is_erased(tmp_path, monkeypatch, is_terminal):
    screen, model = io.StringIO(), filled(1)
    screen.isatty = lambda: is_terminal

    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(files, "PROGRESS_DELAY", 0)
    counts, close = {}, files.ProgressBar.close

    def noting_the_count(bar):
        if not bar.disable:
            counts[bar.desc] = bar.n, bar.total
        close(bar)

    monkeypatch.setattr(files.ProgressBar, "close", noting_the_count)
    snt.load_weights(model, snt.save_weights(model, tmp_path / "m.npz"))
    lines = screen.getvalue().split("\r")
    if is_terminal:
        assert counts == dict.fromkeys(["Saving", "Checking", "Loading"], (104, 104))
        assert {line.partition(":")[0] for line in lines if line.strip()} == set(counts)
        assert lines[-2:] == [" " * len(lines[-3]), ""]
    else:
        assert lines == [""]


@pytest.mark.slow
def test_a_progress_bar_leaves_no_thread_and_no_start_method():
    program = (
        "import multiprocessing, threading, sestet.checkpoints.files as files\n"
        "threads = threading.enumerate()\n"
        "files.ProgressBar('Loading', 1).close()\n"
        "assert threading.enumerate() == threads\n"
        "multiprocessing.set_start_method('spawn')"
    )
    subprocess.run([sys.executable, "-c", program], env=processes.environment(), check=True)


def test_an_embedding_that_was_looked_up_is_saved_without_a_copy(tmp_path, monkeypatch):
    embed = connected(snt.Embed(50, 4), np.int32([1]))
    addresses = []
    monkeypatch.setattr(storage, "write_array", lambda _, a: addresses.append((a.ctypes.data, a)))
    for _ in range(2):
        snt.save_weights(embed, tmp_path / "m.safetensors")
    assert addresses[0][0] == addresses[1][0]


@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16])
@pytest.mark.parametrize("block_size", [8, 48])
@pytest.mark.parametrize("given_as", [np.asarray, tf.constant])
def test_a_large_value_is_assigned_in_blocks(monkeypatch, dtype, block_size, given_as):
    monkeypatch.setattr(assigning, "BLOCK_SIZE", block_size)
    linear = connected(snt.Linear(5, use_bias=False), tf.ones([1, 7], dtype))
    (w,) = linear.variables
    earlier_read, earlier_value = w.read_value(), w.numpy().copy()
    new = np.arange(35, dtype=np.float32).reshape(5, 7)
    snt.load_weights(linear, {"weight": given_as(new)}, layout="torch")
    np.testing.assert_array_equal(w.numpy().astype(np.float32), new.T)
    np.testing.assert_array_equal(earlier_read, earlier_value)
    first, second = np.asarray(w.read_value()), np.asarray(w.read_value())
    assert np.shares_memory(first, second), "Each read copies the variable."
