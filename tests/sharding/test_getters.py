"""The other getters together with `shard`, against the same model on one device."""

import copy

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.mesh_twins import (
    INPUTS,
    WIDTH,
    Gated,
    assert_close,
    assert_train_alike,
    called,
    running_on,
    seeded_call,
)
from tests.meshes import spec_of
from tests.sharding import models

getters = snt.custom_getters
bayes, chain, shard = getters.bayes_by_backprop, getters.chain, getters.shard


class Gain(getters.WeightGetter):
    def transform(self, weight, request):
        return weight * request.add_variable("gain", weight.shape, initializer=1.5)


def in_halves(getter, *args, **kwargs):
    """It needs an op that cannot run on a split axis."""
    return tf.concat(tf.split(getter(*args, **kwargs), 2, axis=-1)[::-1], -1)


GETTERS = {
    "lora": getters.lora(32),  # Its second factor is large enough to be split.
    "dora": getters.lora(4, dora=True, dropout=0.3),
    "8 bits": chain(getters.quantize(8), getters.lora(2)),
    "4 bits": getters.quantize(4),
    "spectral_norm": getters.spectral_norm(),
    "weight_norm": getters.weight_norm(),
    "prune": getters.prune(0.5),
    "running_average": getters.running_average(0.5),
    "WeightGetter": Gain(),
    "function": in_halves,
}
AFTER_A_STEP = {
    "prune": lambda model: snt.renew_masks(model, 0.7),
    "running_average": snt.update_averages,
}
# Each makes a model from a class, a getter that shards or does nothing, and another getter.
ORDERS = {
    "shard first": lambda cls, on, other: called(lambda: cls(chain(on, other))),
    "shard last": lambda cls, on, other: called(lambda: cls(chain(other, on))),
    "adapted": lambda cls, on, other: snt.adapt(called(lambda: cls(on)), other),
    "moved": lambda cls, on, other: snt.adapt(called(lambda: cls(other)), on),
}


@pytest.mark.parametrize(
    ("name", "order", "traced"),
    [
        ("lora", "shard first", False),
        ("lora", "moved", True),
        ("dora", "shard last", True),
        ("8 bits", "adapted", True),
        ("4 bits", "shard first", False),
        ("spectral_norm", "shard last", True),
        ("weight_norm", "adapted", False),
        ("prune", "shard first", True),
        ("running_average", "moved", True),
        ("WeightGetter", "adapted", False),
        ("function", "shard last", False),
    ],
)
def test_a_getter_trains_and_merges_as_on_one_device(mesh, name, order, traced):
    sharded, plain = (ORDERS[order](Gated, on, GETTERS[name]) for on in (shard(mesh), chain()))
    assert_train_alike(sharded, plain, mesh, traced, split=traced, after=AFTER_A_STEP.get(name))

    merged = snt.merged(sharded)
    assert spec_of(snt.variables_by_path(merged)["linear/w"]) == ["model", "batch"]
    assert_close(merged(INPUTS), snt.merged(plain)(INPUTS))


@pytest.mark.parametrize("order", ORDERS)
def test_a_variable_of_the_weights_shape_is_split_like_it(mesh, order):
    by_row = chain(shard(mesh, ["batch", None]))
    others = chain(getters.prune(0.5), getters.running_average(), Gain())
    model = ORDERS[order](lambda g: snt.Linear(4, use_bias=False, custom_getter=g), by_row, others)
    layouts = {path: spec_of(v) for path, v in snt.variables_by_path(model).items()}
    assert {"w", "w_mask", "w_average", "w_gain"} <= layouts.keys()
    assert all(layout == ["batch", None] for layout in layouts.values()), layouts


def test_an_adapter_shares_the_variables_of_its_sharded_base(mesh):
    base = called(lambda: Gated(shard(mesh)))
    adapted = snt.adapt(base, getters.lora(2))
    assert set(map(id, base.variables)) < set(map(id, adapted.variables))


def test_effective_weights_are_split_like_their_variables(mesh):
    model = called(lambda: Gated(chain(shard(mesh), getters.weight_norm())))
    assert spec_of(snt.effective_weights(model)["linear/w"]) == ["model", "batch"]


@pytest.mark.slow
def test_lora_on_a_tensor_parallel_llama(mesh):
    bases = (models.built("Llama", on) for on in (models.tensor_parallel("Llama", mesh), None))
    adapter = {".*(query|mlp_down)/w": getters.lora(4, dropout=0.2), ...: getters.non_trainable}
    sharded, plain = (snt.adapt(base, adapter) for base in bases)
    ids = models.batch("Llama", 0)[0]
    call = lambda model, x: seeded_call(lambda x: model(x, is_training=True), x)  # noqa: E731
    assert_train_alike(sharded, plain, mesh, call=call, inputs=ids, tolerance=1e-4)

    merged, before = snt.merged(sharded), snt.variables_by_path(sharded)
    for path, variable in snt.variables_by_path(merged).items():
        assert spec_of(variable) == spec_of(before[path])
        assert_close(variable, snt.effective_weights(plain)[path])


def test_mixed_precision(mesh):
    call = lambda model, x: model(tf.cast(x, tf.bfloat16))  # noqa: E731
    sharded, plain = (
        called(lambda on=on: Gated(chain(on, getters.mixed_precision())), call)
        for on in (shard(mesh), chain())
    )
    assert_train_alike(sharded, plain, mesh, call=call, tolerance=2e-2)


def test_bayes_by_backprop_with_its_cost(mesh):
    def call(model, inputs):
        outputs = seeded_call(model, inputs)
        cost = bayes.get_total_kl_cost(filter_by_name_substring=f"{model.scope_name}/")
        return outputs / 50 + 1e-8 * cost

    sharded, plain = (
        called(lambda on=on: Gated(chain(bayes.bayes_by_backprop_getter(), on)))
        for on in (shard(mesh), chain())
    )
    assert_train_alike(sharded, plain, mesh, call=call)
    for model in sharded, snt.adapt(plain, shard(mesh)):
        assert spec_of(snt.variables_by_path(model)["linear/w/posterior_loc"]) == ["model", "batch"]
        assert np.isfinite(bayes.get_total_kl_cost(filter_by_name_substring=f"{model.scope_name}/"))


def test_one_row_times_a_large_quantised_matrix(mesh):
    sharded, plain = (
        called(lambda on=on: snt.Linear(2048, custom_getter=chain(on, getters.quantize())))
        for on in (shard(mesh), chain())
    )
    assert_close(sharded(INPUTS[:1]), plain(INPUTS[:1]))


def test_a_module_can_assign_to_a_weight_that_is_split_by_default(mesh):
    def build(inputs):
        weight = tf.compat.v1.get_variable("w", [WIDTH, WIDTH], initializer=tf.ones_initializer())
        weight.assign_add(weight)
        return inputs

    module = called(lambda: snt.Module(build, custom_getter=shard(mesh)))
    np.testing.assert_array_equal(module.variables[0].numpy(), 2)


class KeepsItsWeight(snt.AbstractModule):
    def __init__(self, custom_getter):
        super().__init__(custom_getter=custom_getter)
        self.w = self.add_variable("w", [WIDTH, WIDTH])

    def _build(self, inputs):
        return tf.split(inputs @ self.w + tf.gather(self.w, [0, 1, 2, 3]), 2, axis=1)[0]


@pytest.mark.parametrize("traced", [False, True])
def test_a_weight_from_the_constructor_leaves_no_split_in_activations(mesh, traced):
    sharded, plain = (called(lambda on=on: KeepsItsWeight(on)) for on in (shard(mesh), None))
    assert spec_of(sharded.w) == ["model", "batch"]
    assert_train_alike(copy.deepcopy(sharded), plain, mesh, traced)


def test_masks_are_renewed_in_a_function_with_an_explicit_spec(mesh):
    make = lambda getter: snt.Linear(4, use_bias=False, custom_getter=getter)  # noqa: E731
    sharded, plain = (
        ORDERS["adapted"](make, on, GETTERS["prune"])
        for on in (shard(mesh, ["model", "batch"]), chain())
    )
    assert_train_alike(sharded, plain, mesh, after=AFTER_A_STEP["prune"])


def test_a_layers_property_is_the_variable(mesh):
    linear = called(lambda: snt.Linear(WIDTH, use_bias=False, custom_getter=shard(mesh)))
    assert linear.w is linear.variables[0]


def test_shard_inside_a_function_needs_a_first_call_on_the_mesh(mesh):
    tf.keras.utils.set_random_seed(0)
    model = Gated(lambda getter, *args, **kwargs: shard(mesh)(getter, *args, **kwargs))
    with pytest.raises(snt.NotSupportedError, match="make the first call under"):
        model(INPUTS)
    with running_on(mesh):
        outputs = model(INPUTS)
    assert spec_of(snt.variables_by_path(model)["linear/w"]) == ["model", "batch"]
    assert_close(outputs, called(Gated)(INPUTS))
