"""Weight files go to and from any mesh, and are those of one device."""

import contextlib
import functools
import itertools

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet._core import dtensors
from tests.meshes import dtensor, make_mesh, spec_of
from tests.sharding import models
from tests.sharding.stored import assert_same, contents

getters = snt.custom_getters
INPUTS = np.linspace(-1, 1, 256, dtype=np.float32).reshape(2, 128)


@pytest.fixture(params=["outside", "inside"])
def around(request, mesh):
    """A block that is on the default mesh, or is not."""
    is_inside = request.param == "inside"
    return functools.partial(dtensors.on, mesh) if is_inside else contextlib.nullcontext


def mlp(getter=None):
    model = snt.nets.MLP([128, 4], custom_getter=getter)
    model(INPUTS)
    return model


def by_row():
    return {"linear_0/w": getters.shard(make_mesh(rows=4), ["rows", None])}


@pytest.mark.parametrize(
    ("name", "limit"),
    [("w.safetensors", None), ("w.safetensors", 1000), ("w.npz", None), ("w", None)],
)
def test_weights_go_from_one_device_to_a_mesh_to_another_and_back(
    mesh, around, tmp_path, name, limit
):
    chain = [mlp(), mlp(getters.shard(mesh)), mlp(by_row()), mlp()]
    with around():
        for number, model in enumerate(chain):
            if number:
                assert snt.load_weights(model, tmp_path / str(number - 1) / name) == []
            snt.save_weights(model, tmp_path / str(number) / name, max_shard_size=limit)
    for number, model in enumerate(chain[1:], 1):
        assert_same(model, chain[0])
        if not name.endswith(".npz"):  # An archive has the time at which it was written.
            assert contents(tmp_path / str(number)) == contents(tmp_path / "0")
    assert spec_of(snt.variables_by_path(chain[2])["linear_0/w"]) == ["rows", None]


def test_a_dict_may_hold_variables_on_a_mesh(mesh, around, tmp_path):
    source, targets = mlp(getters.shard(mesh)), [mlp(), mlp(by_row()), mlp()]
    weights = snt.variables_by_path(source)
    with around():
        snt.load_weights(targets[0], weights)
        snt.load_weights(targets[1], weights)
        snt.load_weights(targets[2], snt.checkpoints.write_weights(tmp_path / "w.npz", weights))
    for target in targets:
        assert_same(target, source)


@pytest.mark.parametrize(
    "make", [lambda: getters.quantize(8), lambda: getters.prune(0.5)], ids=["quantize", "prune"]
)
def test_floats_load_into_a_getter_on_a_mesh(mesh, around, tmp_path, make):
    path = snt.save_weights(mlp(), tmp_path / "w.safetensors")
    plain, sharded = mlp(make()), mlp(getters.chain(make(), getters.shard(mesh)))
    snt.load_weights(plain, path)
    with around():
        snt.load_weights(sharded, path)
    assert_same(sharded, plain)


@pytest.mark.parametrize("rate", [1.0, 0.25])
def test_copy_variables_moves_between_meshes_and_devices(mesh, around, rate):
    by_column = {"linear_0/w": getters.shard(mesh, [None, "batch"])}
    chain = [mlp(), mlp(getters.shard(mesh)), mlp(by_column), mlp(by_row()), mlp(), mlp()]
    for source, target in itertools.pairwise(chain):
        pairs = zip(source.variables, target.variables, strict=True)
        expected = [rate * new.numpy() + (1 - rate) * old.numpy() for new, old in pairs]
        with around():
            snt.copy_variables(source, target, rate)
        for variable, value in zip(target.variables, expected, strict=True):
            np.testing.assert_allclose(variable.numpy(), value, rtol=0, atol=1e-7)
    assert spec_of(snt.variables_by_path(chain[2])["linear_0/w"]) == [None, "batch"]


def test_in_a_function_copy_variables_stays_on_one_mesh(mesh):
    source = mlp(getters.shard(mesh))
    target = mlp({"linear_0/w": getters.shard(mesh, [None, "batch"])})
    tf.function(lambda: snt.copy_variables(source, target))()
    assert_same(target, source)
    plain = mlp()
    with pytest.raises(snt.NotSupportedError, match=r"not on the same mesh.*outside the function"):
        tf.function(lambda: snt.copy_variables(source, plain))()


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    snt.nets.save_pretrained(models.built("Llama"), folder)
    return folder


# For each case: the getters of one device, and the other arguments of `from_pretrained`.
LOADS = {
    "plain": (list, {}),
    "quantize": (lambda: [getters.quantize(8)], {}),
    "mixed_precision": (lambda: [getters.mixed_precision()], {"dtype": tf.bfloat16}),
    "new_head": (list, {"task": "classification", "num_labels": 3}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", LOADS)
def test_a_published_model_loads_and_saves_as_on_one_device(mesh, around, llama, tmp_path, case):
    make, options = LOADS[case]

    def load(*more):
        tf.random.set_seed(1)
        getter = getters.chain(*make(), *more) if make() or more else None
        return snt.nets.from_pretrained(llama, custom_getter=getter, **options)

    with around():
        plain, sharded = load(), load(getters.shard(mesh))
        snt.nets.save_pretrained(plain, tmp_path / "plain")
        snt.nets.save_pretrained(sharded, tmp_path / "sharded")
    assert not any(map(dtensor.is_dtensor, plain.variables))
    assert any(any(spec_of(each)) for each in sharded.variables)
    assert_same(sharded, plain)
    assert contents(tmp_path / "sharded") == contents(tmp_path / "plain")


@pytest.mark.slow
def test_a_published_model_loads_with_tensor_parallelism(mesh, around, llama, tmp_path):
    with around():
        model = snt.nets.from_pretrained(llama, custom_getter=models.tensor_parallel("Llama", mesh))
        snt.nets.save_pretrained(model, tmp_path)
    assert spec_of(snt.variables_by_path(model)["tokens/embeddings"]) == ["model", None]
    assert contents(tmp_path)["model.safetensors"] == contents(llama)["model.safetensors"]


@pytest.mark.slow
@pytest.mark.parametrize("dora", [False, True], ids=["lora", "dora"])
def test_an_adapter_goes_to_a_mesh_and_back(mesh, llama, tmp_path, dora):
    def load(getter=None):
        return snt.nets.from_pretrained(llama, custom_getter=getter)

    adapter = getters.lora(64, dora=dora)  # One factor is large enough to be split.
    plain = load({".*mlp_up/w": adapter})  # All other weights stay trainable, and are saved too.
    for number, variable in enumerate(plain.trainable_variables):
        variable.assign_add(np.random.default_rng(number).normal(0, 0.01, variable.shape))
    snt.nets.save_peft(plain, tmp_path / "adapter")
    snt.nets.save_pretrained(plain, tmp_path / "merged")

    shard = getters.shard(mesh)
    direct = load({".*mlp_up/w": getters.chain(shard, adapter), ...: shard})
    snt.copy_variables(plain, direct)
    with dtensors.on(mesh):
        loaded = snt.nets.from_peft(load(shard), tmp_path / "adapter")
        snt.nets.save_peft(direct, tmp_path / "adapter again")
        snt.nets.save_pretrained(loaded, tmp_path / "merged again")
    assert contents(tmp_path / "adapter again") == contents(tmp_path / "adapter")
    merged = (snt.nets.from_pretrained(tmp_path / x) for x in ("merged again", "merged"))
    assert_same(*merged, tolerance=1e-6)
