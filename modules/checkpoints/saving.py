"""Saving a module's weights by name."""

from collections.abc import Iterator

import tensorflow as tf

from .._core import dtensors, meshes
from .._core.private_tf import tf_variables
from .._getters import selection
from ..base import AbstractModule
from . import files, finding, storage
from .formats import safetensors
from .keys import Getter, WholeVariable, session_for, whole_variables
from .outgoing import Outgoing, Piece
from .record import Record, SavedGetter


def save_weights(
    module: AbstractModule,
    path: storage.PathLike,
    *,
    select: selection.Selection | None = None,
    max_shard_size: int | str | None = None,
) -> str:
    """Writes the weights of a connected module for `load_weights`, and returns the path.

    It works eagerly or in the default session. The keys are those of `variables_by_path`, so they
    are the same for every instance. A partitioned variable is stored whole. The file also records
    the getters that its numbers depend on, with their settings and order. A getter that is a plain
    function is not recorded.

    **Memory.** Tensors are written one at a time, so the extra memory is that of one or two of the
    largest. A checkpoint is the exception, because TensorFlow writes each data file from all of its
    tensors at once. That needs no copies for eager variables on the CPU. From a session or a GPU it
    does, so there each data file is limited to 64 MiB.

    **Progress.** A save that takes over a second shows a progress bar if standard error is a
    terminal. The bar counts tensors as they are fetched, so it stands still while TensorFlow writes
    a checkpoint's data file.

    **Interrupted saves.** A save that fails or is killed leaves either the old weights or the new,
    and TensorFlow's own reader can still open a checkpoint. The files are written in a folder
    `.saving-*` beside the target, with permissions from the umask, and replace the old ones when
    they are complete. If the weights have several files, the new data briefly has a second name: a
    hard link, or a copy if the file system has no hard links. As with `tf.train.Checkpoint`, the
    files are not synced to disk, so a loss of power can still damage them.

    **Overlapping saves.** On a local disk under Linux or macOS, two saves to one path take turns,
    and a load that overlaps a save reads the weights that it opened. The next save into the folder
    clears what a killed save has left. Elsewhere, a save must not overlap another save or a load of
    the same path, and only the next save to that path clears the leftovers.

    **On a mesh** each tensor is gathered when its turn comes, and the file is that of one device,
    except that a checkpoint's data files are limited to 64 MiB. If the mesh has several processes,
    all must call this function. The first one writes. The others return when it has finished, or
    raise its error.

    Args:
        module: The module.
        path: A local path, or a string with any address of `tf.io.gfile`, such as `gs://...`. One
            that ends in `.safetensors` or `.safetensors.index.json` gets that format. One that ends
            in `.npz` gets NumPy's, which stores bfloat16 and float8 as float32. Any other is the
            prefix of a checkpoint, which TensorFlow 1.15 reads too. The `checkpoint` state file of
            the folder is never changed.
        select: A regular expression to search for in the keys, a module class or `snt.select(...)`.
            Only those variables are written, and loading the file leaves the others alone.
        max_shard_size: The most bytes of tensors in one file, as a number or as in `"2GB"`. A
            larger tensor gets a file to itself. For safetensors in shards, the index is returned.

    >>> import tempfile
    >>> mlp = snt.nets.MLP([4, 2])
    >>> _ = mlp(tf.ones([1, 3]))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = snt.save_weights(mlp, f"{folder}/head.safetensors", select="linear_1/")
    ...     snt.load_weights(mlp, path)  # It returns what it left as it was.
    ['linear_0/b', 'linear_0/w']
    """
    everything = whole_variables(module)
    if not everything:
        raise ValueError(f"{module.scope_name} has no variables to save.")
    session = session_for(module)
    chosen = everything if select is None else _selected(everything, select, module)
    written = set(chosen)
    getters = {
        weight.path: [*map(_saved, weight.getters)]
        for weight in everything
        if weight.getters and not written.isdisjoint([weight, *weight.companions])
    }
    dealt = {each.path: each.dealt_parts for each in chosen if each.dealt_parts > 1}
    record = Record(getters, is_partial=len(chosen) < len(everything), dealt=dealt)
    # Outside safetensors the record is one more tensor, so it is left out if it has nothing to say.
    is_needed = (
        finding.stem_of(storage.address(path)).endswith(safetensors.SUFFIX)
        or record.getters
        or record.is_partial
        or record.dealt
        or _could_be_names(everything)
    )
    tensors = {each.path: _outgoing(each, session) for each in chosen}
    mesh = meshes.under(each.parts[0] for each in everything)
    return files.write(
        path, tensors, record.as_metadata() if is_needed else {}, max_shard_size, mesh
    )


def _selected(
    everything: list[WholeVariable], select: selection.Selection, module: AbstractModule
) -> list[WholeVariable]:
    by_path = {each.path: each.parts[0] for each in everything}
    chosen = selection.selected(module, select, by_path)
    return [each for each in everything if each.path in chosen]


def _could_be_names(everything: list[WholeVariable]) -> bool:
    """Whether one variable's key is another's name, so that a reader could mix them up."""
    names = {each.name for each in everything if each.name != each.path}
    return any(each.path in names for each in everything)


def _saved(getter: Getter) -> SavedGetter:
    applied, zero = getter.applied, getter.zero_when_idle
    companions = [each.path for each in getter.companions]
    return SavedGetter(
        applied.kind, applied.settings, companions, applied.is_optional, zero.path if zero else None
    )


def _outgoing(variable: WholeVariable, session: tf.compat.v1.Session | None) -> Outgoing:
    def pieces() -> Iterator[Piece]:
        for part in variable.parts:
            yield tf_variables.slice_of(part)[1], session.run(part) if session else _value(part)

    is_zero_copy = session is None and all("CPU" in part.device for part in variable.parts)
    return Outgoing(variable.shape, variable.dtype, pieces, is_zero_copy)


def _value(variable: tf.Variable) -> tf.Tensor:
    """Reads a variable without copying it. After a gather, TensorFlow would copy on each read."""
    if dtensors.is_dtensor(variable):
        return dtensors.whole(variable)
    if not isinstance(variable, tf.distribute.DistributedValues) and hasattr(variable, "handle"):
        tf.raw_ops.DisableCopyOnRead(resource=variable.handle)
    return variable.read_value()
