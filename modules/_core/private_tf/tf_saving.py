"""Taking over the writing of a `tf.train.Checkpoint` that has variables on a mesh.

For such a checkpoint, each eager save traces a function and calls it once. Only that trace shows
the path and the other values to a variable. So the files are written when the trace ends. The
function still runs, but without the mesh's variables, and into a file in memory that nothing reads.
"""

import collections
import functools
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.eager import wrap_function
from tensorflow.python.framework import ops

from ... import errors
from . import tf_graphs


class Entry(NamedTuple):
    """A tensor in a checkpoint. `extent` is TensorFlow's text for a slice, or empty for all."""

    key: str | bytes
    extent: str | bytes
    value: tf.Tensor


def extent(shape: tuple[int, ...], where: tuple[slice, ...]) -> str:
    """TensorFlow's text for a slice of a tensor. `()` stands for the whole."""
    extents = ":".join(f"{each.start},{each.stop - each.start}" for each in where)
    return " ".join([*map(str, shape), extents]) if where else ""


# Gets a checkpoint's prefix, the values that were taken over by their keys, and all other entries.
Write = Callable[[str, dict[str, tf.Tensor], list[Entry]], None]


def written_by(write: Write, factories: dict[str, Any]) -> dict[str, Any]:
    """A `DVariable`'s saveables, changed so that `write` writes any save that has them."""

    def make(factory: Callable[..., Any], name: str) -> Any:
        saveable = factory(name=name)
        (spec,) = saveable.specs
        read = spec._tensor

        def read_for_save() -> tf.Tensor | None:
            if tf.executing_eagerly():
                raise errors.NotSupportedError(
                    "A checkpoint with variables on a mesh cannot be saved while functions run "
                    "eagerly. Call tf.config.run_functions_eagerly(False) before the save."
                )
            spec.name = name  # It was a DTensor.
            return _take_over(write, name, read)

        def restore(tensors: list[tf.Tensor], restored_shapes: object) -> Any:
            _check_fits(tensors[0], name, spec.global_shape.as_list())
            return type(saveable).restore(saveable, tensors, restored_shapes)

        spec._tensor, saveable.restore = read_for_save, restore
        return saveable

    if not tf.executing_eagerly():
        raise errors.NotSupportedError(
            "A checkpoint with variables on a mesh cannot be written inside a tf.function. Save "
            "it between the calls of the function."
        )
    return {key: functools.partial(make, factory) for key, factory in factories.items()}


def _check_fits(restored: tf.Tensor, key: str, shape: list[int]) -> None:
    """Raises while a restore is traced. After an error in a function, DTensor runs nothing more."""
    if not tf.is_symbolic_tensor(restored):
        return
    graph, notes = restored.graph, tf_graphs.notes(restored.graph)
    if _check_fits not in notes:
        (prefix,) = (x for x, inner in graph.captures if inner is restored.op.inputs[0])
        reader = tf.train.load_checkpoint(os.fsdecode(prefix.numpy()))
        notes[_check_fits] = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
    stored_shape, stored_type = (each[key] for each in notes[_check_fits])
    if stored_shape != shape or stored_type != restored.dtype:
        raise ValueError(
            f"The checkpoint has {key!r} as {stored_type.name} of shape {stored_shape}, but the "
            f"variable is {restored.dtype.name} of shape {shape}. Construct the model as it was."
        )


def _take_over(write: Write, key: str, read: Callable[[], tf.Tensor]) -> tf.Tensor | None:
    """Notes a value. TensorFlow leaves out one that is None, but needs one for each device."""
    graph = tf_graphs.default_graph()
    taken = tf_graphs.notes(graph).setdefault(__name__, {})
    with tf.init_scope():
        taken[key] = read()
    if len(taken) > 1:
        return None
    ops.add_exit_callback_to_default_func_graph(functools.partial(_finish, write, graph))
    return tf.constant(0)


def _finish(write: Write, graph: Any) -> None:
    taken = tf_graphs.notes(graph).pop(__name__)
    by_type = collections.defaultdict(list)
    for op in graph.get_operations():
        by_type[op.type].append(op)
        op._set_device("" if "CUSTOM" in op.device else op.device)
    for merge in by_type["MergeV2Checkpoints"]:  # There is none if the trace has failed.
        fetches = merge.inputs[1], [list(op.inputs[1:]) for op in by_type["SaveV2"]]
        with tf.init_scope(), tf.device(None):
            prefix, arguments = wrap_function.WrappedFunction(graph, None).prune([], fetches)()
            others = [
                Entry(key, where, value)
                for keys, extents, *values in arguments
                for key, where, value in zip(keys.numpy(), extents.numpy(), values, strict=True)
                if key.decode() not in taken
            ]
            write(os.fsdecode(prefix.numpy()), taken, others)
        discarded = f"ram://sestet-discarded-{threading.get_ident()}"
        merge._update_input(1, tf.constant(f"{discarded}/merged"))
        for op in by_type["ShardedFilename"]:
            op._update_input(0, tf.constant(f"{discarded}/temp/part"))
