"""Making a file's weights the initial values of a graph's variables."""

import contextlib

import tensorflow as tf

from .. import errors
from .._core.private_tf import tf_graphs, tf_variables
from ..base import AbstractModule
from .assigning import SpillFile, Transfer
from .formats import safetensors
from .keys import whole_variables
from .loading import Layout, checked_plan
from .matching import NameFn
from .sources import WeightFile


def start_from(module: AbstractModule, file: WeightFile, name_fn: NameFn, layout: Layout) -> None:
    """`load_weights` for a new module in a graph, which needs no session.

    The file is checked now. The variables' initializers read it, each time that they run, so the
    graph holds none of its numbers.
    """
    with contextlib.closing(SpillFile()) as spill, tf_graphs.init_scope(), tf.name_scope("weights"):
        plan = checked_plan(module, whole_variables(module), file, spill, name_fn, layout=layout)
        assignments = list(plan.assignments.values())
        plan.faults = Transfer(file, assignments, None).check(spill)
        if plan.faults:
            raise plan.error(module.scope_name, {})
        for each in assignments:
            if each.key is None or not each.variable.dtype.is_floating:
                raise errors.NotSupportedError(
                    f"In a graph, {each.variable.full_name!r} cannot start from {file.path}, "
                    "since a getter stores it in another form. Load the model outside the variable "
                    "scope that has the getter, and then apply that with snt.adapt."
                )
            value = tf.cast(each.turn(safetensors.as_tensor(file, each.key)), each.variable.dtype)
            for part in each.variable.parts:
                _, where = tf_variables.slice_of(part)
                tf_variables.set_initial_value(part, value[where] if where else value)
