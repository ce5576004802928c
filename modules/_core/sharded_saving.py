"""Writing a `tf.train.Checkpoint` from a mesh: each process its parts, and the first the index.

DTensor's own save returns before its files are whole. A `CheckpointManager` then names the
unfinished checkpoint as the latest, and deletes the last whole one. And an error in one process
leaves the others waiting.
"""

import contextlib
import zlib
from collections.abc import Iterator

import tensorflow as tf

from . import dtensors, processes
from .dtensors import Mesh, dtensor
from .private_tf import tf_saving
from .private_tf.tf_saving import Entry


def write(prefix: str, sharded: dict[str, tf.Tensor], others: list[Entry]) -> None:
    """Returns in each process once the checkpoint is whole, or else raises in each."""
    meshes = [dtensor.fetch_layout(value).mesh for value in sharded.values()]
    mesh = max(meshes, key=dtensors.has_other_processes)
    _check_same_path(prefix, mesh)
    is_first = processes.is_first(mesh)
    others = [each._replace(value=dtensors.whole(each.value)) for each in others]
    entries = others if is_first else []
    for (key, value), own in zip(sharded.items(), meshes, strict=True):
        if is_first or dtensors.has_other_processes(own):
            entries += _own_parts(key, value)

    number = min(mesh.local_device_ids()) if entries else 0
    with _in_all_or_none(prefix, mesh), tf.device("CPU:0"):
        if entries:
            keys, extents, values = map(list, zip(*entries, strict=True))
            tf.raw_ops.SaveV2(
                prefix=f"{prefix}_temp/part-{number}",
                tensor_names=keys,
                shape_and_slices=extents,
                tensors=values,
            )
    parts = [f"{prefix}_temp/part-{each}" for each in sorted(_of_all(number, mesh))]
    with _in_all_or_none(prefix, mesh), tf.device("CPU:0"):
        if is_first:
            tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=prefix)


def _own_parts(key: str, value: tf.Tensor) -> Iterator[Entry]:
    """The parts on this process's devices. Of several copies, the first device's counts."""
    layout, shape = dtensor.fetch_layout(value), tuple(value.shape.as_list())
    locations, slices = layout.mesh.local_device_locations(), dtensors.local_slices(layout, shape)
    for location, where, part in zip(locations, slices, dtensor.unpack(value), strict=True):
        if not any(index for name, index in location.items() if name not in layout.sharding_specs):
            yield Entry(key, "" if part.shape == shape else tf_saving.extent(shape, where), part)


def _of_all(number: int, mesh: Mesh) -> set[int]:
    is_shared = dtensors.has_other_processes(mesh)
    return set(dtensors.from_each_device(number, mesh)) if is_shared else {number}


def _check_same_path(prefix: str, mesh: Mesh) -> None:
    if len(_of_all(zlib.crc32(prefix.encode()), mesh)) > 1:
        raise ValueError(
            f"The processes of a mesh write one checkpoint together, but this one saves to "
            f"{prefix} and another elsewhere. Give all the same path. Under dtensor.default_mesh a "
            "CheckpointManager miscounts its saves, so give it the number: manager.save(step)."
        )


@contextlib.contextmanager
def _in_all_or_none(prefix: str, mesh: Mesh) -> Iterator[None]:
    """A block that ends when all processes have run it, with an error if any has had one."""
    try:
        yield
    except Exception:
        _of_all(1, mesh)
        raise
    if 1 in _of_all(0, mesh):
        raise OSError(
            f"Another process could not write the checkpoint {prefix}, and its error says why. "
            "All processes must be able to write to one shared folder."
        )
