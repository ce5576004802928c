"""Moving values onto a mesh and off it, with no process holding more than one whole tensor."""

import contextlib
import os
import zlib
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from .hints import TensorLike

dtensor = tf.experimental.dtensor
Mesh: TypeAlias = tf.experimental.dtensor.Mesh
Layout: TypeAlias = tf.experimental.dtensor.Layout


def keep_program_order() -> None:
    """Stops DTensor from combining all-reduces, in all functions that it compiles from now on.

    That optimization moves an assignment behind a later read of its variable. Adam then divides by
    a second moment that is still zero. The first setting only counts before DTensor's first use.
    """
    os.environ["DTENSOR_ENABLE_COMBINE_ALL_REDUCES_OPTIMIZATION"] = "0"
    os.environ["DTENSOR_ALLREDUCE_COMBINE_OPTIMIZATION_GROUP_SIZE"] = "1"


@contextlib.contextmanager
def on(mesh: Mesh) -> Iterator[None]:
    """`dtensor.default_mesh`, which would itself stay in force after an exception."""
    block = dtensor.default_mesh(mesh)
    block.__enter__()
    try:
        yield
    finally:
        block.__exit__(None, None, None)


def off_mesh() -> contextlib.AbstractContextManager[object]:
    """A block whose eager ops run on one device, unless they are given a DTensor."""
    return tf.device(None)


def is_dtensor(value: object) -> bool:
    """Whether a tensor or variable lies on a mesh. It is False for a symbolic tensor."""
    if isinstance(value, tf.Variable):
        return "CUSTOM" in (value.device or "")
    return isinstance(value, tf.__internal__.EagerTensor) and "CUSTOM" in value.device


def mesh_of(value: object) -> Mesh | None:
    """The mesh that an eager tensor or a variable lies on, if any."""
    if not is_dtensor(value):
        return None
    return (getattr(value, "layout", None) or dtensor.fetch_layout(value)).mesh


def has_other_processes(mesh: Mesh) -> bool:
    """Whether some of the mesh's devices belong to other processes."""
    return bool(mesh.size > mesh.num_local_devices())


def local_slices(layout: Layout, shape: tuple[int, ...]) -> list[tuple[slice, ...]]:
    """For each device of this process, the part of a tensor that it holds."""
    sizes = layout.local_shape_from_global_shape(list(shape))
    return [
        tuple(
            slice(location.get(dimension, 0) * size, (location.get(dimension, 0) + 1) * size)
            for dimension, size in zip(layout.sharding_specs, sizes, strict=True)
        )
        for location in layout.mesh.local_device_locations()
    ]


def put(value: TensorLike, layout: Layout) -> tf.Tensor:
    """A value that all processes have, in `layout`. Each copies out only its own parts."""
    if not tf.executing_eagerly() or is_dtensor(value):
        return dtensor.relayout(value, layout)
    with off_mesh():
        tensor = tf.convert_to_tensor(value)
        if layout.is_fully_replicated():
            parts = [tensor] * layout.mesh.num_local_devices()
        else:  # A slice of the tensor itself might keep the whole of it alive.
            array = np.asarray(tensor)
            parts = [tf.constant(array[part]) for part in local_slices(layout, array.shape)]
    return dtensor.pack(parts, layout)


def whole(value: TensorLike) -> TensorLike:
    """A DTensor as an ordinary tensor; any other value as it is. All processes must ask at once."""
    if not (tf.executing_eagerly() and is_dtensor(value)):
        return value
    tensor = tf.convert_to_tensor(value)
    layout = dtensor.fetch_layout(tensor)
    if not layout.is_fully_replicated():
        tensor = dtensor.relayout(tensor, Layout.replicated(layout.mesh, layout.rank))
    return dtensor.unpack(tensor)[0]


def from_each_device(number: int, mesh: Mesh) -> list[int]:
    """For each device of the mesh, the `number` that its process has given."""
    with off_mesh():
        own = tf.constant(number, tf.int64, [1] * len(mesh.dim_names))
        numbers = dtensor.pack([own] * mesh.num_local_devices(), Layout(mesh.dim_names, mesh))
        return whole(numbers).numpy().ravel().tolist()


def agreed(value: tf.Tensor, mesh: Mesh) -> tf.Tensor:
    """The first process's `value`, which is only sent if another process has a different one."""
    if not has_other_processes(mesh):
        return value
    with off_mesh():
        checksum = zlib.crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        if len(set(from_each_device(checksum, mesh))) == 1:
            return value
        if value.dtype == tf.bool:
            return tf.cast(agreed(tf.cast(value, tf.int8), mesh), tf.bool)
        ones = [1] * len(mesh.dim_names)
        # The first device gives the value and all others zeros, so that the sum is the value.
        own = tf.reshape(value, [*ones, -1])
        parts = [tf.zeros_like(own) if number else own for number in mesh.local_device_ids()]
        terms = dtensor.pack(parts, Layout([*mesh.dim_names, dtensor.UNSHARDED], mesh))
        return tf.reshape(whole(tf.reduce_sum(terms, list(range(len(ones))))), value.shape)


def laid_out(value: tf.Tensor, layout: Layout, of_gradient: Layout | None = None) -> tf.Tensor:
    """`dtensor.relayout`, whose own gradient often fails to compile in a function."""
    if tf.executing_eagerly() or not value.dtype.is_floating:
        return dtensor.relayout(value, layout)

    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        upstream = tf.convert_to_tensor(upstream)
        return upstream if of_gradient is None else laid_out(upstream, of_gradient, of_gradient)

    return tf.custom_gradient(lambda x: (dtensor.relayout(x, layout), gradient))(value)


def laid_out_like(value: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """The same for the layout of another tensor, which a trace does not know yet."""
    if tf.executing_eagerly():
        return dtensor.relayout(value, dtensor.fetch_layout(like))
    # Another op may have the last axis of `like` split, by a size that does not divide this one's.
    # Without `stop_gradient`, each custom gradient would search the whole graph for variables.
    column = tf.stop_gradient(like[..., :1])
    return tf.grad_pass_through(lambda x: dtensor.relayout_like(x, column))(value)
