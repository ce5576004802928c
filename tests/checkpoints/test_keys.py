"""Keys are paths. Files and functions that go by the variables' names still work."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet import checkpoints
from tests.checkpoints.helpers import X, connected, contents, filled, randomised, values


class Net(snt.AbstractModule):
    def __init__(self, first="fc", second="out"):
        super().__init__()
        self.body, self.head = snt.Linear(3, name=first), snt.Linear(3, name=second)

    def _build(self, x):
        return snt.AddBias()(self.head(self.body(x)))


def net(*names):
    tf.compat.v1.reset_default_graph()
    return randomised(connected(Net(*names)))


def by_name(module):
    """The keys of Sonnet 1 and of the first release."""
    return {v.name[:-2].removeprefix("net/"): v.numpy() for v in module.variables}


@pytest.mark.parametrize("name", ["m", "m.safetensors", "m.npz"])
def test_weights_of_one_instance_load_into_the_next(tmp_path, name):
    first, second = randomised(connected(Net())), connected(Net())
    path = snt.save_weights(first, tmp_path / name)
    assert snt.load_weights(second, path) == []
    np.testing.assert_array_equal(second(X), first(X))
    assert sorted(checkpoints.open_weights(path)) == list(snt.variables_by_path(first))


@pytest.mark.parametrize("names", [("fc", "out"), ("head", "body"), ("head", "out")])
def test_names_and_paths_are_not_mixed_up(tmp_path, names):
    source = net(*names)
    old = checkpoints.write_weights(tmp_path / "old", by_name(source))
    for given in (old, snt.save_weights(source, tmp_path / "new"), values(source)):
        snt.load_weights(target := net(*names), given)
        np.testing.assert_array_equal(target(X), source(X))


@pytest.mark.parametrize(
    "name_fn",
    [
        lambda key: None if key.startswith("out/") else key,
        {key: key for key in ("add/b", "fc/w", "fc/b")}.get,
        {
            "add/b": "add/b",
            "fc/w": "fc/w",
            "fc/b": "fc/b",
            "out/w": None,
            "out/b": None,
        }.__getitem__,
    ],
)
def test_a_name_fn_that_knows_only_names(tmp_path, name_fn):
    source = net()
    old = checkpoints.write_weights(tmp_path / "old", by_name(source))
    for path in (old, snt.save_weights(source, tmp_path / "new")):
        target = net()
        assert snt.load_weights(target, path, name_fn) == ["head/b", "head/w"]
        np.testing.assert_array_equal(target.body(X), source.body(X))


def test_a_name_fn_that_knows_only_paths(tmp_path):
    path = snt.save_weights(net(), tmp_path / "m")
    left = snt.load_weights(net(), path, lambda key: None if key.startswith("head/") else key)
    assert left == ["head/b", "head/w"]
    with pytest.raises(KeyError, match="body/b"):
        snt.load_weights(net(), path, {"add/b": "add/b"}.__getitem__)


def test_the_parameters_of_a_transform_load_into_a_module():
    halves = {"w": tf.compat.v1.fixed_size_partitioner(2)}

    def function(x):
        return snt.Linear(2)(snt.Linear(4, partitioners=halves)(x))

    pure = snt.transform(function)
    params, state = pure.init(0, X)
    module = connected(snt.Module(function))
    assert snt.load_weights(module, params) == []
    np.testing.assert_allclose(module(X), pure.apply(params, state, None, X)[0], rtol=1e-6)


def test_variables_by_path_load_though_they_list_parts():
    halves = {"w": tf.compat.v1.fixed_size_partitioner(2, axis=1)}
    source, target = (connected(snt.Linear(3, partitioners=halves)) for _ in range(2))
    assert snt.load_weights(target, values(source)) == []
    np.testing.assert_array_equal(target(X), source(X))


@pytest.mark.parametrize("name", ["m", "m.safetensors", "m.npz"])
def test_part_of_a_model_loads_and_leaves_the_rest(tmp_path, name):
    path = snt.save_weights(filled(1), tmp_path / name, select=r"_1/")
    assert checkpoints.describe(path).endswith("2 tensors, 10 scalars, 40 B\nPart of a model")
    target = filled(0)
    assert snt.load_weights(target, path) == ["linear_0/b", "linear_0/w"]
    assert [contents(layer) for layer in target.layers] == [{0}, {1}]


def test_all_of_a_part_must_find_its_place(tmp_path):
    path = snt.save_weights(filled(1), tmp_path / "m", select="/b")
    with pytest.raises(ValueError, match=r"'linear_1/b' \(2,\) in the file has no variable"):
        snt.load_weights(shorter := filled(0, [4]), path)
    assert snt.load_weights(shorter, path, strict=False) == ["linear_0/w"]
    with pytest.raises(ValueError, match="is missing"):
        snt.load_weights(connected(snt.LayerNorm()), path)


def test_a_bad_selection(tmp_path):
    with pytest.raises(ValueError, match="linear_0/w"):
        snt.save_weights(filled(0), tmp_path / "m", select="liner_0/w")
    with pytest.raises(ValueError, match="regular expression"):
        snt.save_weights(filled(0), tmp_path / "m", select="(")
    with pytest.raises(TypeError):
        snt.save_weights(filled(0), tmp_path / "m", select=3)
    assert not list(tmp_path.iterdir())


def test_a_quantizer_from_elsewhere_whose_variables_repeat_its_name(tmp_path):
    def make():
        quantizer = snt.nets.VectorQuantizerEMA(3, 2, 0.25, 0.9)
        return randomised(connected(snt.Module(lambda x: quantizer(x, True))))

    source, target = make(), make()
    assert snt.load_weights(target, snt.save_weights(source, tmp_path / "m")) == []
    np.testing.assert_equal(list(values(target).values()), list(values(source).values()))
