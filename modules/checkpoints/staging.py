"""Replacing files so that a save that is killed at any moment leaves the old weights or the new.

Files are written in a folder `.saving-NAME.tmp` beside the target, and then moved. Weights in
several files have one index, which moves last. Where the new data files would overwrite those that
the old index needs, a *bridge* goes first: the new weights once more, linked under free names.
Weights that only have a meaning beside their config are replaced by `replace_files`.
"""

import contextlib
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping

from . import storage

if sys.platform != "win32":
    import fcntl

_PREFIX = ".saving-"
_SEVERAL, _OLD = "files", "old"  # The scratch folder of `replace_files`, and one inside it.


@contextlib.contextmanager
def scratch_folder(target: str) -> Iterator[str]:
    """An empty folder beside `target`. It first clears those that killed saves have left."""
    folder, name = storage.split(target)
    scratch = _scratch_in(folder, name)
    with contextlib.ExitStack() as locks:
        _make_scratch(scratch)
        # A save to the same target removes the folder as it ends, which is what this waits for.
        while _lock(scratch, locks, wait=True) is False:
            _make_scratch(scratch)
        try:
            for leftover in storage.names_in(scratch):
                storage.remove(storage.join(scratch, leftover))
            for other in storage.names_in(folder):
                with contextlib.ExitStack() as lock:
                    path = storage.join(folder, other)
                    if other.startswith(_PREFIX) and path != scratch and _lock(path, lock, False):
                        storage.remove(path)
            yield scratch
        finally:
            storage.remove(scratch)


def _scratch_in(folder: str, name: str) -> str:
    return storage.join(folder, f"{_PREFIX}{name[-60:]}.tmp")


def _make_scratch(scratch: str) -> None:
    try:
        storage.make_folder(scratch)
    except FileExistsError:
        # Python raises this when another save removes the folder meanwhile, which `_lock` notices.
        if os.path.islink(scratch):
            raise


def _lock(folder: str, held: contextlib.ExitStack, wait: bool) -> bool | None:
    """Locks a folder until `held` closes. Returns whether it did, or None without lock support."""
    if sys.platform == "win32" or not storage.is_local(folder):
        return None
    try:
        handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        held.callback(os.close, handle)
        fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        return os.path.samestat(os.fstat(handle), os.stat(folder))
    except (BlockingIOError, FileNotFoundError):
        return False
    except OSError:
        return None


def subfolder(scratch: str, name: str) -> str:
    """A new folder in `scratch`."""
    storage.make_folder(path := storage.join(scratch, name))
    return path


def publish(
    staged: str,
    folder: str,
    index: str,
    data_names: re.Pattern[str],
    make_bridge: Callable[[int], str],
) -> None:
    """Moves an index and its data files into `folder`, and removes the data files that were there.

    Args:
        staged: The folder that has the new files, and nothing else.
        folder: Where they go.
        index: The name of the index.
        data_names: Matches the name of a data file. Its group is the total that the name gives.
        make_bridge: Returns a folder like `staged` whose data files give another total.
    """
    old, new = (_totals(each, data_names) for each in (folder, staged))
    if old & new:
        free = next(total for total in itertools.count(max(new) + 1) if total not in old)
        _move_all(make_bridge(free), folder, index)
    remove_data(folder, data_names, keep=_move_all(staged, folder, index))


def remove_data(folder: str, data_names: re.Pattern[str], keep: list[str]) -> None:
    """Removes the data files that no index needs any more."""
    for name in set(storage.names_in(folder)).difference(keep):
        if data_names.fullmatch(name):
            storage.remove(storage.join(folder, name))


def _totals(folder: str, data_names: re.Pattern[str]) -> set[int]:
    return {int(found[1]) for found in map(data_names.fullmatch, storage.names_in(folder)) if found}


def _move_all(staged: str, folder: str, index: str) -> list[str]:
    names = sorted(storage.names_in(staged), key=lambda name: name == index)
    for name in names:
        storage.move(storage.join(staged, name), storage.join(folder, name))
    return names


def replace_files(
    folder: storage.PathLike,
    write_weights: Callable[[str], object],
    contents: Mapping[str, bytes],
    config: str,
    stale: Callable[[str], Iterable[str]] = lambda folder: (),
) -> None:
    """Replaces several files of a folder. After an error, the folder has all its earlier files.

    Several files cannot be replaced in one step. The old config leaves first and the new one comes
    last, so a process that is killed in between leaves a folder that does not load, and never one
    with parts of two saves. If only one file changes, one move is enough.

    Args:
        folder: It is made if it is not there.
        write_weights: Writes files in the empty folder that it is given.
        contents: The other files, by their relative paths. Those that are the same stay in place.
        config: The key in `contents` of the file without which the folder does not load.
        stale: Gives the relative paths in a folder of the files that must not outlast the save.
    """
    folder = storage.address(folder)
    with (
        storage.plain_errors(f"Cannot write {folder}"),
        scratch_folder(storage.join(folder, _SEVERAL)) as scratch,
    ):
        new, old = subfolder(scratch, "new"), subfolder(scratch, _OLD)
        write_weights(new)
        names = storage.names_in(new)
        names += [x for x in contents if not _has_content(storage.join(folder, x), contents[x])]
        removed = sorted(set(stale(folder)).difference(names, contents))
        if len(names) == 1 and not removed:
            storage.move(storage.join(new, names[0]), storage.join(folder, names[0]))
            return
        names = [*(name for name in names if name != config), config]
        for name in filter(contents.__contains__, names):
            with storage.open_file(_with_parent(new, name), "wb") as stream:
                stream.write(contents[name])
        present = [x for x in [*names[::-1], *removed] if storage.is_file(storage.join(folder, x))]
        leaving = [(storage.join(folder, name), _with_parent(old, name)) for name in present]
        arriving = [(storage.join(new, name), _with_parent(folder, name)) for name in names]
        try:
            _move_all_or_none(leaving + arriving)
        finally:
            for inner in {name.rpartition("/")[0] for name in [*names, *removed]} - {""}:
                if not storage.names_in(storage.join(folder, inner)):
                    storage.remove(storage.join(folder, inner))


def set_aside(folder: str) -> str:
    """Where a killed `replace_files` has left the earlier files, until the next save."""
    return storage.join(_scratch_in(folder, _SEVERAL), _OLD)


def _with_parent(folder: str, name: str) -> str:
    """The path of `name`, after making the subfolder that it lies in."""
    path = storage.join(folder, name)
    storage.make_folder(storage.split(path)[0])
    return path


def _has_content(path: str, content: bytes) -> bool:
    if not storage.is_file(path):
        return False
    with storage.open_file(path, "rb") as stream:
        return stream.read() == content


def _move_all_or_none(moves: list[tuple[str, str]]) -> None:
    """Moves each file from its first path to its second. After an error it moves them all back."""
    started = []
    try:
        for source, target in moves:
            started.append((source, target))
            storage.move(source, target)
    except BaseException:
        for source, target in reversed(started):
            # The last move may or may not have happened, as after a KeyboardInterrupt.
            folder, name = storage.split(source)
            if name not in storage.names_in(folder):
                storage.move(target, source)
        raise
