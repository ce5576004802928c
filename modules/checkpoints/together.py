"""Writing files once from a mesh that has several processes.

The first process writes. Gathering a tensor takes all processes, so it tells the others which one
it needs next, and in the end how the save went.
"""

import contextlib
from collections.abc import Callable, Iterator

from .._core import dtensors, meshes, processes
from .._core.dtensors import Mesh
from .outgoing import Outgoing, Piece, Tensors

_DONE, _FAILED = -1, -2


def write_once(mesh: Mesh | None, tensors: Tensors, write: Callable[[Tensors], str | None]) -> str:
    """Calls `write` in the first process. All wait for it, and get its result or its error."""
    with meshes.only_on(None):
        if mesh is None or not dtensors.has_other_processes(mesh):
            return write(tensors) or ""
        return _lead(mesh, tensors, write) if processes.is_first(mesh) else _follow(mesh, tensors)


def _lead(mesh: Mesh, tensors: Tensors, write: Callable[[Tensors], str | None]) -> str:
    def announced(number: int, tensor: Outgoing) -> Outgoing:
        def pieces() -> Iterator[Piece]:
            processes.first_number(number, mesh)
            yield from list(tensor.pieces())

        return tensor._replace(pieces=pieces)

    try:
        result = write({key: announced(n, x) for n, (key, x) in enumerate(tensors.items())})
    except Exception as error:
        processes.first_number(_FAILED, mesh)
        processes.first_text(processes.describe(error), mesh)
        raise
    processes.first_number(_DONE, mesh)
    return processes.first_text(result or "", mesh)


def _follow(mesh: Mesh, tensors: Tensors) -> str:
    in_order = list(tensors.values())
    while (number := processes.first_number(0, mesh)) >= 0:
        with contextlib.suppress(ValueError):  # The first process refuses the same value.
            list(in_order[number].pieces())
    text = processes.first_text("", mesh)
    if number == _FAILED:
        processes.raise_described(text)
    return text
