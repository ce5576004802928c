"""Loads a file without a learned initial memory into a `RelationalMemory` that has one."""

import functools

import numpy as np

from ..base import AbstractModule
from ..rnn.relational_memory import initial_memories
from . import layouts
from .assigning import Assignment
from .planning import Plan


def fill_in(plan: Plan, module: AbstractModule) -> None:
    """Gives each memory that the file lacks the identity matrix, with which its model started."""
    if not (plan.missing and plan.assignments) or (plan.record and plan.record.is_partial):
        return
    taken = {each.key for each in plan.assignments.values()}
    spare_shapes = {shape for key, shape in plan.file.shapes.items() if key not in taken}
    memories = initial_memories(module)
    for variable in [each for each in plan.missing if each.stored in memories]:
        shape, dtype = variable.shape, variable.dtype
        if shape not in spare_shapes:  # Otherwise the file may have it under another key.
            identity = np.eye(*shape[-2:], dtype=dtype.as_numpy_dtype)
            read = functools.partial(np.tile, identity, (*shape[:-2], 1, 1))
            plan.assignments[variable] = Assignment(variable, read, dtype, layouts.unturned(shape))
            del plan.missing[variable]
