"""Tables and drawings of a model on a mesh."""

import re

import tensorflow as tf

import sestet as snt
from tests.mesh_twins import INPUTS, Gated, called

shard = snt.custom_getters.shard


def cells(table, start):
    (line,) = (line for line in str(table).splitlines() if start in line)
    return re.split(r"\s{2,}", line[line.index(start) :])


def test_summary_shows_layouts_and_what_each_device_holds(mesh):
    model = Gated({"linear/w": shard(mesh, [None, "model"])})
    summary = snt.summary(model, INPUTS)
    assert cells(summary, "Bytes") == ["Bytes", "Per device", "Layout", "Notes"]
    assert cells(summary, "w [") == ["w [128, 256]", "32,768", "128 KiB", "64 KiB", "[None, model]"]
    assert cells(summary, "b [") == ["b [256]", "256", "1 KiB", "1 KiB", "replicated"]
    assert cells(summary, "Total") == ["Total", "33,024", "129 KiB", "65 KiB"]
    assert ">[None, model]<" in summary._repr_html_()

    parts = [tf.experimental.dtensor.unpack(v.read_value())[0] for v in model.variables]
    assert summary.num_bytes_per_device == sum(part.numpy().nbytes for part in parts)


def test_summary_has_no_such_columns_off_a_mesh():
    summary = snt.summary(Gated(), INPUTS)
    assert cells(summary, "Bytes") == ["Bytes", "Notes"]
    assert "Layout" not in summary._repr_html_()
    assert summary.num_bytes_per_device == summary.num_bytes


def test_tables_of_variables_have_whole_shapes_and_layouts(mesh):
    variables = called(lambda: Gated(shard(mesh))).variables
    row = cells(snt.format_variables(variables), "linear/w")
    assert (row[1], row[-1]) == ("128x256", "[model, batch] (resource)")
    assert snt.count_variables_by_type(variables)[tf.float32]["num_scalars"] == 129 * 256


def test_specs_and_drawings_are_those_of_one_device(mesh):
    sharded, plain = Gated(shard(mesh), name="aaa"), Gated(name="bbb")
    assert snt.variable_specs(sharded, INPUTS) == snt.variable_specs(plain, INPUTS)
    assert str(snt.to_dot(sharded, INPUTS)).replace("aaa", "bbb") == str(snt.to_dot(plain, INPUTS))
