"""Files from PyTorch, and `convert`."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet import checkpoints
from tests.checkpoints.helpers import X, connected, contents, filled, values
from tests.support import in_modes

PYTORCH = Path(__file__).parent / "pytorch"
ANSWERS = dict(np.load(PYTORCH / "answers.npz"))
VALID = {"padding": snt.VALID}
LAYERS = {
    "linear": lambda: snt.Linear(3),
    "conv1d": lambda: snt.Conv1D(3, 3, **VALID),
    "conv2d": lambda: snt.Conv2D(3, 3, **VALID),
    "conv2d_uneven": lambda: snt.Conv2D(4, (2, 5), **VALID),
    "conv2d_groups": lambda: snt.Conv2D(4, 2, groups=2, **VALID),
    "conv3d": lambda: snt.Conv3D(2, 2, **VALID),
    "depthwise": lambda: snt.DepthwiseConv2D(2, 3, **VALID),
    "conv_transpose1d": lambda: snt.Conv1DTranspose(2, 9, 3, **VALID),
    "conv_transpose2d": lambda: snt.Conv2DTranspose(3, (7, 8), 3, **VALID),
    "conv_transpose2d_uneven": lambda: snt.Conv2DTranspose(2, (11, 14), (3, 4), 2, **VALID),
    "embedding": lambda: snt.Embed(3, 3),
    "layer_norm": lambda: snt.LayerNorm(eps=1e-5),
    "batch_norm2d": lambda: snt.BatchNormV2(scale=True, eps=1e-5),
    "sequential": lambda: snt.Sequential([snt.Linear(3), tf.tanh, snt.Linear(3)]),
}
SQUARE = np.arange(9, dtype=np.float32).reshape(3, 3)


def with_variable(name, shape, **options):
    class Holder(snt.AbstractModule):
        def _build(self, x):
            return self.add_variable(name, shape, **options)

    return connected(Holder())


@in_modes("graph", "eager")
@pytest.mark.parametrize("name", LAYERS)
def test_pytorchs_files_give_pytorchs_outputs(mode, name):
    layer, flags = LAYERS[name](), {"is_training": False} if name == "batch_norm2d" else {}
    run = mode.compile(lambda x: layer(x, **flags))
    run(ANSWERS[f"{name}/input"])
    assert snt.load_weights(layer, PYTORCH / f"{name}.safetensors", layout="torch") == []
    np.testing.assert_allclose(run(ANSWERS[f"{name}/input"]), ANSWERS[f"{name}/output"], atol=1e-5)


def test_a_file_that_looks_like_pytorchs_is_not_loaded_in_silence(tmp_path):
    linear, rename = connected(snt.Linear(3)), {"w": "weight", "b": "bias"}.get
    with pytest.raises(ValueError, match=r"looks like PyTorch's \(its format is 'pt'\)"):
        snt.load_weights(linear, PYTORCH / "linear.safetensors")
    state = {"weight": SQUARE, "bias": SQUARE[0]}
    with pytest.raises(ValueError, match=r"the key 'weight'.*layout=\"torch\""):
        snt.load_weights(linear, state, rename)
    snt.load_weights(linear, {**state, "weight": -SQUARE}, layout="tensorflow")
    np.testing.assert_array_equal(linear.w, -SQUARE)
    snt.load_weights(with_variable("weight", [3, 3]), {"weight": SQUARE})
    with pytest.raises(ValueError, match="written by save_weights"):
        snt.load_weights(
            linear, snt.save_weights(linear, tmp_path / "m.safetensors"), layout="torch"
        )
    with pytest.raises(ValueError, match="layout must be"):
        snt.load_weights(linear, state, layout="pytorch")


def test_prefixes_old_names_and_heads():
    def build(x):
        x = snt.LayerNorm(name="norm")(snt.Linear(3, name="fc")(x))
        return snt.Linear(1, use_bias=False, name="head")(x)

    body = {"dense.weight": SQUARE, "dense.bias": X[0], "norm.gamma": X[1], "norm.beta": -X[0]}
    state = {f"bert.{key}": np.float16(value) for key, value in body.items()}
    state.update({"head.weight": X[:1], "cls.weight": SQUARE})
    net = connected(snt.Module(build))
    assert (
        snt.load_weights(net, state, lambda key: key.replace("fc", "dense"), layout="torch") == []
    )
    expected = {"fc/w": SQUARE.T, "fc/b": X[0], "norm/gamma": X[1], "norm/beta": -X[0]}
    np.testing.assert_equal(values(net), {**expected, "head/w": X[:1].T})


def test_a_bias_that_the_layer_lacks_is_not_dropped():
    linear, path = connected(snt.Linear(3, use_bias=False)), PYTORCH / "linear.safetensors"
    with pytest.raises(
        ValueError, match=r"(?s)'bias' \(3,\) in the file has no variable.*use_bias"
    ):
        snt.load_weights(linear, path, layout="torch")
    assert snt.load_weights(linear, path, strict=False, layout="torch") == []
    skip_bias = {"w": "weight"}.get
    assert snt.load_weights(connected(snt.Linear(3)), path, skip_bias, layout="torch") == ["b"]


def test_a_layer_stack_keeps_its_first_axis():
    stack = connected(snt.LayerStack(lambda: snt.Linear(3), 3))
    w, b = np.random.normal(size=(3, 3, 3)), np.random.normal(size=(3, 3))
    snt.load_weights(stack, {"linear.weight": w, "linear.bias": b}, layout="torch")
    expected = X
    for layer in range(3):
        expected = expected @ w[layer].T + b[layer]
    np.testing.assert_allclose(stack(X), expected, atol=1e-4)


def test_a_partitioned_kernel_is_turned_whole():
    halves = {"w": tf.compat.v1.fixed_size_partitioner(2)}
    linear = connected(snt.Linear(3, use_bias=False, partitioners=halves))
    snt.load_weights(linear, {"weight": SQUARE}, layout="torch")
    np.testing.assert_allclose(linear(X), X @ SQUARE.T)


@pytest.mark.parametrize(
    ("name", "options", "given", "expected"),
    [
        ("w", {}, SQUARE, SQUARE.T),
        ("table", {"role": "embedding"}, SQUARE, SQUARE),
        ("table", {"output_axes": 0}, SQUARE, SQUARE),
        ("heads", {"output_axes": (1, 2)}, SQUARE, SQUARE.T.reshape(3, 1, 3)),
        ("positions", {}, X[None], X[None]),
        ("projection", {}, X, X.T),
    ],
)
def test_a_users_variable_goes_by_its_role(name, options, given, expected):
    module = with_variable(name, expected.shape, **options)
    snt.load_weights(module, {name: given}, layout="torch")
    np.testing.assert_array_equal(module(X), expected)


def test_what_cannot_be_told_is_refused():
    with pytest.raises(ValueError, match="both turned and as it is"):
        snt.load_weights(with_variable("table", [3, 3]), {"table": SQUARE}, layout="torch")
    odd = with_variable("w", [1, 1, 1, 1], output_axes=1)
    with pytest.raises(ValueError, match="PyTorch has no kernel"):
        snt.load_weights(odd, {"w": np.ones([1, 1, 1, 1])}, layout="torch")
    with pytest.raises(
        ValueError, match=r"\(3, 2\), which is \(2, 3\) in PyTorch, but .* \(3, 3\)"
    ):
        snt.load_weights(connected(snt.Linear(2)), PYTORCH / "linear.safetensors", layout="torch")


def test_convert_splits_and_leaves_the_rest(tmp_path):
    names, calls = ["query", "key", "out"], []
    net = connected(snt.Module(lambda x: [snt.Linear(3, False, name=n)(x) for n in names]))
    fused = {"qk.weight": np.concatenate([SQUARE, 2 * SQUARE]), "out.weight": 3 * SQUARE}

    def convert(key, file):
        calls.append(key)
        layer = names.index(key.split("/")[0])
        return np.split(file["qk.weight"], 2)[layer].T if layer < 2 else None

    path = checkpoints.write_weights(tmp_path / "m.safetensors", fused)
    assert snt.load_weights(net, path, layout="torch", convert=convert) == []
    np.testing.assert_allclose(net(X), [factor * X @ SQUARE.T for factor in (1, 2, 3)])
    assert calls == ["key/w", "out/w", "query/w"]


@pytest.mark.parametrize(
    ("last", "error", "message"),
    [
        (
            lambda file: file["linear_1/weights"],
            KeyError,
            r"nearest keys are 'linear_1/w' \(4, 2\)",
        ),
        (lambda file: X, ValueError, r"the result of convert has \(2, 3\)"),
        (lambda file: "linear_1/w", TypeError, "use name_fn"),
    ],
)
def test_a_conversion_that_fails_last_changes_nothing(last, error, message):
    def convert(key, file):
        return last(file) if key == "linear_1/w" else tf.constant(file[key])

    with pytest.raises(error, match=message):
        snt.load_weights(target := filled(0), values(filled(1)), convert=convert)
    assert contents(target) == {0}
    with pytest.raises(TypeError, match="convert must be a function"):
        snt.load_weights(target, {}, convert={})


def test_a_failed_match_shows_both_sides():
    with pytest.raises(ValueError) as caught:
        snt.load_weights(connected(snt.Linear(2)), {"w": X.T, "offsets": X[0]})
    assert str(caught.value).splitlines()[1:3] == [
        (
            "  'b' is missing: there is no 'b'; the nearest keys are 'w' (3, 2), 'offsets' (3,), "
            "and the variable has shape (2,)"
        ),
        "No variable took 'offsets' (3,).",
    ]


class Bfloat16Tensor:
    """What is used of a `torch.Tensor`. NumPy takes none that has gradients or this type."""

    __module__ = "torch"
    dtype = "torch.bfloat16"

    def detach(self):
        return self

    cpu = detach

    def float(self):
        return SQUARE


def test_a_state_dict_of_pytorchs_tensors():
    linear = connected(snt.Linear(3, use_bias=False))
    with pytest.raises(ValueError, match="looks like PyTorch's"):
        snt.load_weights(linear, {"w": Bfloat16Tensor()})
    snt.load_weights(linear, {"weight": Bfloat16Tensor()}, layout="torch")
    np.testing.assert_array_equal(linear.w, SQUARE.T)
