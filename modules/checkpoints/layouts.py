"""How PyTorch names and orders what a layer stores."""

import math
import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .._core import naming, roles
from .._core.roles import Role
from .sources import RECORD, Shape, WeightFile

LAYOUTS = (None, "torch", "tensorflow")

_TORCH_NAMES = {
    **dict.fromkeys(("w", "kernel", "embeddings", "gamma", "scale"), "weight"),
    **dict.fromkeys(("b", "beta", "offset"), "bias"),
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_TORCH_KEY = re.compile(r"(.*\.)?(weight(_[gv]|_[ih]h(_l\d+)?)?|in_proj_weight|running_(mean|var))")
_TORCH_PARAMETER = re.compile(r"(in_proj_)?(weight|bias)(_.+)?|running_(mean|var)")
_SURELY_A_KERNEL = re.compile(r"w(_.+)?|kernel")


def torch_spellings(key: str) -> list[str]:
    """`key`, and what PyTorch may call it: `layers/0/w` is `layers.0.weight` or `0.weight`."""
    layer, _, leaf = key.replace("/", ".").rpartition(".")
    layers = [layer, re.sub(r"(^|(?<=\.))layers\.(?=\d)", "", layer)]  # For `nn.Sequential`.
    leaves = [_TORCH_NAMES.get(leaf, leaf), leaf]
    dotted = (f"{each}.{name}" if each else name for each in layers for name in leaves)
    return list(dict.fromkeys([key, *dotted]))


def torch_evidence(file: WeightFile, own_keys: Collection[str]) -> str | None:
    """Says why a file looks like PyTorch's, if it does."""
    if RECORD in file.metadata or file.metadata.get("format") == "tf":
        return None
    if file.metadata.get("format") == "pt":
        return "its format is 'pt'"
    found = (key for key in file if key not in own_keys and _TORCH_KEY.fullmatch(key))
    return next((f"it has the key {key!r}" for key in found), None)


def layer_of(key: str) -> str:
    """The start of a key that all weights of its layer share: `fc/` or `fc.`."""
    return re.sub(r"[^/.]*(/part_\d+)?$", "", key, count=1)


def is_part_of_a_layer(key: str, file: WeightFile) -> bool:
    """Whether a tensor beside a layer's weights is one of them, and no counter or buffer."""
    if RECORD in file.metadata:  # `save_weights` writes nothing but variables.
        return True
    leaf, dtype = key.removeprefix(layer_of(key)), file.dtypes[key]
    if leaf in _TORCH_NAMES or _TORCH_PARAMETER.fullmatch(leaf):
        return True
    if layer_of(key).endswith("."):  # PyTorch's files have buffers beside the parameters.
        return False
    return isinstance(dtype, tf.DType) and dtype.is_floating and file.shapes[key] != ()


class Turn(NamedTuple):
    """The reshape and transpose that turn an array in a file into a variable's value."""

    theirs: Shape  # The shape that the file must have.
    ours: Shape
    order: tuple[int, ...]  # Our axes, in the order in which the file has them.

    def __call__(self, given: np.ndarray | tf.Tensor) -> np.ndarray | tf.Tensor:
        """Applies it. An array gives an array, and a tensor a tensor."""
        library = tf if tf.is_tensor(given) else np
        in_order = library.reshape(given, [self.ours[axis] for axis in self.order])
        return library.transpose(in_order, np.argsort(self.order))

    @property
    def moves_values(self) -> bool:
        """False if it only adds, drops or moves axes of size 1."""
        long_axes = [axis for axis in self.order if self.ours[axis] > 1]
        return long_axes != sorted(long_axes)


def unturned(shape: Shape) -> Turn:
    """The turn that leaves an array as it is."""
    return Turn(shape, shape, tuple(range(len(shape))))


def from_torch(name: str, shape: Shape, role: Role, stacked: int, given: Shape) -> Turn | str:
    """The turn for a variable, or why it is not known.

    Args:
        name: The variable's name.
        shape: Its shape.
        role: Its role.
        stacked: How many of its first axes count layers. They come first in the file too.
        given: The shape in the file.
    """
    if role.kind != "kernel" or len(shape) - stacked < 2:
        return unturned(shape)
    found = _kernel(shape[stacked:], role, len(given) - stacked)
    if found is None:
        return f"PyTorch has no kernel whose output axes are {role.output_axes}; use convert="
    order = (*range(stacked), *(stacked + axis for axis in found[1]))
    turn = Turn((*shape[:stacked], *found[0]), shape, order)
    if role.is_guess and not _SURELY_A_KERNEL.fullmatch(naming.leaf(name)) and given == shape:
        if turn.theirs == shape and turn.moves_values:
            return (
                "it fits both turned and as it is; give add_variable a role, 'kernel' to turn it "
                "or 'embedding' to leave it, or use convert="
            )
        return unturned(shape)
    return turn


def depends_on_layout(name: str, shape: Shape, role: Role, stacked: int) -> bool:
    """Whether an array of the variable's shape has another meaning in PyTorch, as a square has."""
    turn = from_torch(name, shape, role, stacked, shape)
    return isinstance(turn, str) or (turn.theirs == shape and turn.moves_values)


def _kernel(shape: Shape, role: Role, given_rank: int) -> tuple[Shape, list[int]] | None:
    """PyTorch's shape for a kernel, and our axes in its order."""
    rank = len(shape)
    inputs, outputs = roles.split_axes(role.output_axes, rank)
    if rank == 2 or outputs == [0]:  # Dense: `[outputs, inputs]`.
        return tuple(shape[axis] for axis in outputs + inputs), outputs + inputs
    if outputs in ([rank - 1], [rank - 2]):  # A convolution, or a transposed one.
        channels, order = [shape[-1], shape[-2]], [rank - 1, rank - 2, *range(rank - 2)]
    elif outputs == [rank - 2, rank - 1]:  # Dense with heads, or a depthwise convolution.
        channels, order = [math.prod(shape[-2:]), *[1] * (rank > 3)], outputs + inputs
    else:
        return None
    window = shape[:-2]
    if rank == 4 and given_rank == 3 and window[0] == 1:  # Some of our 1-D kernels are 1 x k.
        window = window[1:]
    return (*channels, *window), order
