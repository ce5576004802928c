import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet import checkpoints
from tests.support import in_modes

v1 = tf.compat.v1
RANDOM = np.random.default_rng(0)
X, W, B = (RANDOM.normal(size=shape).astype(np.float32) for shape in [(2, 3), (3, 2), (2,)])
HALVES = {"w": v1.fixed_size_partitioner(2)}


def write(path, arrays, partitioned=()):
    """Writes a checkpoint as an old program does."""
    with tf.Graph().as_default(), v1.Session() as session:
        for name, value in arrays.items():
            halves = HALVES["w"] if name in partitioned else None
            v1.get_variable(name, initializer=tf.constant(value), partitioner=halves)
        session.run(v1.global_variables_initializer())
        return v1.train.Saver().save(session, str(path), write_meta_graph=False)


@pytest.fixture
def linear():
    module = snt.Linear(2)
    module(X)
    return module


def assert_loaded(module):
    np.testing.assert_allclose(module(X), X @ W + B, rtol=1e-5)


@in_modes("graph", "eager")
@pytest.mark.parametrize("name", ["model", "model.safetensors"])
def test_round_trip_between_partitionings(mode, tmp_path, name):
    source, target = snt.nets.MLP([4, 2], partitioners=HALVES), snt.nets.MLP([4, 2], name="other")
    third = snt.nets.MLP([4, 2], partitioners={"w": v1.fixed_size_partitioner(3)})
    run = mode.compile(lambda x: [module(x) for module in (source, target, third)])
    expected = run(X)[0]
    if mode.session:
        mode.session.graph.finalize()
    path = snt.save_weights(source, tmp_path / "new" / name)
    assert snt.load_weights(target, path) == snt.load_weights(third, path) == []
    np.testing.assert_allclose(run(X), [expected] * 3, rtol=1e-5, atol=1e-6)
    assert list(checkpoints.files.open_weights(path).shapes.keys() & {"linear_0/w"})


@pytest.mark.parametrize("name", ["model", "model.safetensors"])
def test_every_type_and_scalars_survive(tmp_path, name):
    def make(start):
        class Typed(snt.AbstractModule):
            def _build(self):
                v1.get_local_variable("local", [])
                dtypes = tf.float16, tf.bfloat16, tf.float64, tf.int64
                return [self.add_variable(t.name, [], t, False, start) for t in dtypes]

        module = Typed()
        return module, module()

    path = snt.save_weights(make(3)[0], tmp_path / name)
    target, variables = make(0)
    snt.load_weights(target, path)
    assert [float(v.numpy()) for v in variables] == [3] * 4
    assert "local" not in checkpoints.describe(path)


def test_a_published_checkpoint_with_a_prefix_parts_slots_and_other_floats(linear, tmp_path):
    arrays = {"RGB/net/w": W.astype(np.float64), "RGB/net/b": B, "RGB/net/w/Adam": 0 * W}
    arrays.update({"global_step": np.int64(7), "RGB/head/w": W.T, "RGB/head/b": B})
    snt.load_weights(linear, write(tmp_path / "m", arrays, partitioned=["RGB/net/w"]))
    assert_loaded(linear)


@pytest.mark.parametrize(
    "given", ["m.ckpt-5", "m.ckpt-5.index", "m.ckpt-5.data-00000-of-00001", "", "stateless"]
)
def test_ways_to_name_a_checkpoint(linear, tmp_path, given):
    (tmp_path / "there").mkdir()
    write(tmp_path / "there/m.ckpt-5", {"w": W, "b": B})
    folder = (tmp_path / "there").rename(tmp_path / "here")  # The state file's path is now stale.
    if given == "stateless":
        (folder / "checkpoint").unlink()
    snt.load_weights(linear, folder if given == "stateless" else folder / given)
    assert_loaded(linear)


def test_paths_that_name_no_one_checkpoint(linear, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no \.index"):
        snt.load_weights(linear, tmp_path)
    for name in ("a", "b", "c[1]"):
        snt.save_weights(linear, tmp_path / name)
    with pytest.raises(FileNotFoundError, match=r"has \['a', 'b'"):
        snt.load_weights(linear, tmp_path / "z")
    with pytest.raises(ValueError, match="several"):
        snt.load_weights(linear, tmp_path)
    with pytest.raises(IsADirectoryError):
        snt.save_weights(linear, tmp_path)


@pytest.mark.parametrize("stored", [(3,), (1, 1, 1, 1, 3)])
@pytest.mark.parametrize("kind", [snt.BatchNorm, snt.BatchNormV2])
def test_batch_norm_statistics_in_either_shape(tmp_path, kind, stored):
    mean, variance, beta = np.float32([[1, 2, 3], [4, 5, 6], [7, 8, 9]])
    arrays = {"bn/moving_mean": mean, "bn/moving_variance": variance, "bn/beta": beta}
    module, x = kind(fused=False), np.ones((1, 1, 1, 1, 3), np.float32)
    module(x, is_training=False)
    snt.load_weights(
        module, write(tmp_path / "m", {k: a.reshape(stored) for k, a in arrays.items()})
    )
    expected = (x - mean) / np.sqrt(variance + 1e-3) + beta
    np.testing.assert_allclose(module(x, False, test_local_stats=False), expected, rtol=1e-5)


def test_children_from_elsewhere_keep_their_full_names(linear, tmp_path):
    parent = snt.Module(lambda x: linear(x) * v1.get_variable("gain", []))
    parent(X)
    arrays = {"old/gain": np.float32(1), "linear/w": W, "linear/b": B}
    snt.load_weights(parent, write(tmp_path / "m", arrays))
    assert_loaded(parent)


def test_a_quantizer_whose_variable_names_repeat_its_own(tmp_path):
    def make():
        module = snt.Module(lambda x: snt.nets.VectorQuantizerEMA(3, 2, 0.25, 0.9)(x, True))
        module(X)
        return module

    source, target = make(), make()
    source(2 * X)
    snt.load_weights(target, snt.save_weights(source, tmp_path / "m"))
    np.testing.assert_array_equal(*(m(-X)["quantize"] for m in (source, target)))
    for ours, theirs in zip(source.variables, target.variables, strict=True):
        np.testing.assert_array_equal(ours, theirs)


TWO = {"linear/w": W, "linear/b": B, "target/w": 0 * W, "target/b": B}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"n/w": W, "n/bias": B}, r"'b' is missing: there is no 'n/b'; the nearest .*'n/bias'"),
        ({"w": W.T}, r"(?s)'w' has shape \(3, 2\), but 'w' .* \(2, 3\).*'b' is missing"),
        ({"w": W, "b": B[None]}, r"'b' has shape \(2,\)"),
        ({"w": W, "b": np.int32([1, 2])}, "is float32, but 'b' in the file is int32"),
        (TWO, r"\['linear/', 'target/'\] fit equally"),
    ],
)
def test_a_misfit_gives_one_error_and_changes_nothing(linear, tmp_path, arrays, message):
    before = linear(X)
    with pytest.raises(ValueError, match=message):
        snt.load_weights(linear, write(tmp_path / "m", arrays))
    np.testing.assert_array_equal(linear(X), before)


def test_name_fn_chooses_renames_and_skips(linear, tmp_path):
    path = write(tmp_path / "m", TWO)
    assert snt.load_weights(linear, path, {"b": "target/b"}.get) == ["w"]
    snt.load_weights(linear, path, lambda key: "linear/" + key)
    assert_loaded(linear)
    with pytest.raises(TypeError, match="name_fn"):
        snt.load_weights(linear, path, len)


def test_not_strict_skips_what_is_missing_but_not_everything(linear, tmp_path):
    assert snt.load_weights(linear, write(tmp_path / "m", {"n/w": W}), strict=False) == ["b"]
    np.testing.assert_array_equal(linear.w, W)
    with pytest.raises(ValueError, match="'w' is missing"):
        snt.load_weights(linear, write(tmp_path / "m", {"kernel": W}), strict=False)


def test_a_long_list_is_cut_and_an_object_checkpoint_is_recognised(tmp_path):
    mlp = snt.nets.MLP([1] * 12)
    mlp(X)
    with pytest.raises(ValueError, match=r"and 4 more\n.*tf\.train\.Checkpoint"):
        snt.load_weights(mlp, tf.train.Checkpoint(model=mlp).write(str(tmp_path / "m")))


@pytest.mark.parametrize("file", ["m.index", "m.data-00000-of-00001", "m.safetensors"])
@pytest.mark.parametrize(
    "damage", [lambda data: data[:-5], lambda data: b"", lambda data: data[::-1]]
)
def test_a_damaged_file_changes_nothing(linear, tmp_path, file, damage):
    other = snt.Linear(2, initializers={"b": tf.ones_initializer()})
    other(X)
    path, before = snt.save_weights(other, tmp_path / file), linear(X)
    (tmp_path / file).write_bytes(damage((tmp_path / file).read_bytes()))
    with pytest.raises(ValueError, match="damaged"):
        snt.load_weights(linear, path)
    np.testing.assert_array_equal(linear(X), before)


def test_an_initializer_that_cannot_be_fed(tmp_path):
    path = write(tmp_path / "m", {"w": W, "b": B})
    with tf.Graph().as_default() as graph, v1.Session() as session:
        linear = snt.Linear(2)
        outputs = linear(X)
        graph.prevent_feeding(linear.w.initializer.inputs[1])
        snt.load_weights(linear, path)
        np.testing.assert_allclose(session.run(outputs), X @ W + B, rtol=1e-5)


def test_misuse(linear, tmp_path):
    path = snt.save_weights(linear, tmp_path / "m")
    with pytest.raises(snt.NotConnectedError):
        snt.load_weights(snt.Linear(2), path)
    with pytest.raises(TypeError, match="module"):
        snt.load_weights(path, linear)
    with pytest.raises(snt.NotSupportedError, match="eagerly"):
        tf.function(lambda: snt.load_weights(linear, path), autograph=False)()
    with tf.Graph().as_default():
        in_graph = snt.Linear(2)
        in_graph(X)
        with pytest.raises(snt.NotSupportedError, match="as_default"):
            snt.load_weights(in_graph, path)
    v1.reset_default_graph()
    twins, empty = snt.Sequential([linear, snt.Linear(2)]), snt.BatchFlatten()
    twins(empty(X))
    assert snt.load_weights(twins, snt.save_weights(twins, path)) == []  # Both are `linear`.
    with pytest.raises(ValueError, match="no variables"):
        snt.save_weights(empty, path)


def test_describe(tmp_path):
    path = checkpoints.files.write_weights(tmp_path / "m", {"w": W, "a\x1b[2J": np.array(7)})
    assert checkpoints.describe(path).splitlines() == [
        "Name      Shape   Type     Scalars  Size",
        "a\\x1b[2J  scalar  int64    1        8 B",
        "w         3x2     float32  6        24 B",
        "2 tensors, 7 scalars, 32 B",
    ]


@pytest.mark.parametrize("scope", ["", "net/"], ids=["save_weights", "Saver"])
def test_bayesian_weights_stored_under_the_name_of_a_loop(tmp_path, scope):
    def build(x):
        getter = snt.custom_getters.bayes_by_backprop.bayes_by_backprop_getter()
        inner = snt.Linear(2, use_bias=False, custom_getter=getter)
        return tf.map_fn(inner, snt.AddBias()(x)[None])

    net = snt.Module(build, name="net")
    net(X)
    stored = {
        "add/b": X[0],
        "map/while/net/linear/w/posterior_loc": W,
        "map/while/net/linear/w/posterior_scale": 2 * W,
    }
    path = write(tmp_path / "model", {scope + key: value for key, value in stored.items()})
    assert snt.load_weights(net, path) == []
    for variable, value in zip(net.variables, stored.values(), strict=True):
        np.testing.assert_array_equal(variable, value)


def test_a_scope_that_is_only_called_cond_stands_in_for_nothing(tmp_path):
    net = snt.Sequential([snt.AddBias(), snt.Linear(2, use_bias=False)])
    net(X)
    path = write(tmp_path / "model", {"add/b": X[0], "cond/linear/w": W})
    with pytest.raises(ValueError, match="is missing: there is no 'linear/w'"):
        snt.load_weights(net, path)
