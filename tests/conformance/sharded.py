"""An entry on a 2x2 mesh, with its weights split, against its eager run on one device."""

import functools
from unittest import mock

import tensorflow as tf

import sestet as snt
from sestet._core import dtensors, placement
from tests.conformance import results
from tests.conformance.entry import BATCH
from tests.meshes import gathered, make_mesh, on_mesh, spec_of

v1 = tf.compat.v1
_mesh = functools.cache(functools.partial(make_mesh, batch=2, model=2))


def _along(axis):
    """A getter that splits this axis of each weight, if its size is even, by an explicit spec."""

    def getter(get, name, shape=None, **options):
        sizes = tf.TensorShape([] if shape is None else shape).as_list()
        spec = [None] * len(sizes)
        if sizes and sizes[axis] % 2 == 0:
            spec[axis] = "model"
        shard = snt.custom_getters.shard(_mesh(), None if shape is None else spec)
        return shard(get, name, shape=shape, **options)

    return getter


def _inputs(entry, splits_batch):
    def place(each, array):
        spec = ["batch" if splits_batch and size is BATCH else None for size in each.shape]
        return on_mesh(array, _mesh(), *spec)

    return tf.nest.map_structure(place, entry.inputs, entry.example())


@mock.patch.object(placement, "SMALLEST_SPLIT", 2)  # The entries' weights are tiny.
def check(entry, axis=None, splits_batch=True, is_eager=False):
    """Runs a training step, with the default spec unless `axis` says which one to split."""
    expected, inputs = results.reference(entry), _inputs(entry, splits_batch)
    getter = snt.custom_getters.shard(_mesh()) if axis is None else _along(axis)
    v1.reset_default_graph()
    with dtensors.on(_mesh()):
        with v1.variable_scope(v1.get_variable_scope(), custom_getter=getter):
            module = entry.make()

        def step(inputs):
            return results.step(entry, module, inputs)

        if is_eager:
            entry.outputs(module, inputs)
        else:
            step = tf.function(step)
            step.get_concrete_function(inputs)
        results.set_weights(entry, module)
        actual = results.Result(*step(inputs), entry.by_name(module.variables))
        results.assert_same(entry, tf.nest.map_structure(gathered, actual), expected)
    if axis is None and not entry.foreign and any(map(_can_be_split, module.trainable_variables)):
        assert any(any(spec_of(variable)) for variable in module.variables), "Nothing is split."
    return module


def _can_be_split(variable):
    return any(size % 2 == 0 for size in variable.shape)


VARIANTS = {
    "mesh": {},
    "mesh_whole_batch": {"splits_batch": False},
    "mesh_columns": {"axis": -1},
    "mesh_rows": {"axis": 0},
    "mesh_eager": {"is_eager": True},
}
