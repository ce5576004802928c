"""A model's weights as transformers stores them, with all getters merged in."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ... import errors
from ..._core import meshes, roles
from ..._core.dtensors import Mesh
from ..._core.half_precision import wide_type
from ..._core.hints import Weight
from ..._core.private_tf import tf_graphs
from ..._core.recorded_request import RecordedRequest
from ..._core.roles import Role
from ..._core.store import ModuleRecord
from ..._getters import rereading
from ..._getters.lazy import LazyWeight
from ...base import AbstractModule
from ...checkpoints.assigning import out_of_range
from ...checkpoints.keys import session_for
from ...checkpoints.outgoing import Outgoing, Piece
from ...checkpoints.sources import Shape, as_array
from ...custom_getters import evaluating
from ...transforms.each_weight import Address, address_of, paths_of_weights, read_effective
from .model_type import OUTPUT_TABLE, TABLE, Names

_OUTPUT_BIAS = "head/b"


class SavedWeight(NamedTuple):
    """A weight after all getters. One with an adapter, or a quantised one, is not computed yet."""

    value: Weight
    role: Role

    @property
    def shape(self) -> Shape:
        """Its shape in the module."""
        return tuple(self.value.shape)

    @property
    def dtype(self) -> tf.DType:
        """A type that holds it. Half precision would round an adapter's term away."""
        dtype = self.value.dtype.base_dtype
        return wide_type(dtype) if isinstance(self.value, LazyWeight) else dtype


def mesh_of(model: AbstractModule) -> Mesh | None:
    """The mesh that the model's variables lie on, if any."""
    return meshes.under(model.variables)


def weights_of(model: AbstractModule) -> dict[str, SavedWeight]:
    """By path, the weights that the module uses in evaluation."""
    paths, known_roles = paths_of_weights(model), dict[Address, Role]()

    def ask(record: ModuleRecord, request: RecordedRequest) -> Weight:
        store, name = address = address_of(record, request)
        stored, dtype = store.variables.get(name), wide_type(tf.as_dtype(request.options["dtype"]))
        known_roles[address] = request.role or (stored and stored.role) or request.guessed_role
        # Mixed precision hands out its float32 weights if they are asked for as such.
        is_wide = stored is not None and stored.dtype == wide_type(stored.dtype)
        return rereading.ask_again(record, request, **({"dtype": dtype} if is_wide else {}))

    on_mesh = meshes.only_on(mesh_of(model))
    with tf_graphs.inside(model.graph), on_mesh, tf.name_scope("save_pretrained"), evaluating():
        weights, others = read_effective(model, ask)
    found = {paths[x]: SavedWeight(each.value, known_roles[x]) for x, each in weights.items()}
    for path, each in others.items():
        found.setdefault(path, SavedWeight(each, roles.guess(path, True, each.shape.rank)))
    return dict(sorted(found.items()))


def common_type(weights: Iterable[SavedWeight]) -> tf.DType:
    """The narrowest type that holds all matrices. transformers loads the whole model in it."""
    dtypes = {each.dtype for each in weights if len(each.shape) > 1}
    if len(dtypes) == 1:
        return dtypes.pop()
    return tf.float64 if tf.float64 in dtypes else tf.float32


def by_key(
    model: AbstractModule,
    weights: Mapping[str, SavedWeight],
    names: Names,
    dtype: tf.DType | None,
    loaded_shapes: Mapping[str, Sequence[int]],
) -> dict[str, Outgoing]:
    """The tensors of the file, each of which is computed when its turn comes.

    Args:
        model: The module.
        weights: Its weights.
        names: What the file calls them.
        dtype: The type of all tensors. With None it is the `common_type`, but the norms of a
            half-precision model stay float32.
        loaded_shapes: Those in the file that the model came from, by keys without their prefix.
            They tell how a weight was turned, where its role does not.
    """
    session, tensors = session_for(model), dict[str, Outgoing]()
    common, mesh = common_type(weights.values()), mesh_of(model)

    def outgoing(path: str, weight: SavedWeight) -> Outgoing:
        keys = (key.removeprefix(names.prefix) for key in names.keys(path))
        given = next((tuple(loaded_shapes[x]) for x in keys if x in loaded_shapes), weight.shape)
        turn = names.turn(path, weight.shape, weight.role, given)
        stored = max(common, weight.dtype, key=lambda x: x.size) if dtype is None else dtype

        def pieces() -> Iterator[Piece]:
            array = narrowed(path, array_of(weight, session, mesh), stored)
            yield (), array.transpose(turn.order).reshape(turn.theirs)

        return Outgoing(turn.theirs, stored, pieces)

    for path, weight in weights.items():
        if not names.keys(path):
            raise errors.NotSupportedError(
                f"{model.scope_name} has the weight {path!r}, for which the type "
                f"{names.model_type.name!r} has no name in transformers. Use save_weights."
            )
        keys = _keys(names, path, is_tied=OUTPUT_TABLE not in weights)
        tensors |= dict.fromkeys(keys, outgoing(path, weight))
        if keys[0].endswith(".running_mean"):  # PyTorch also counts a batch norm's steps.
            key = keys[0].replace(".running_mean", ".num_batches_tracked")
            tensors[key] = constant(np.zeros([], np.int64))
    return tensors


def _keys(names: Names, path: str, is_tied: bool) -> list[str]:
    """The usual key. But transformers ties the two names of the logits' bias with the tables."""
    if path == _OUTPUT_BIAS and names.keys(TABLE) and (both := names.of(path)):
        return both[-1:] if is_tied else both
    return names.keys(path)[:1]


def array_of(
    weight: SavedWeight, session: tf.compat.v1.Session | None, mesh: Mesh | None
) -> np.ndarray:
    """The weight's value, in the module's layout."""
    value = weight.value
    with tf_graphs.inside(session.graph if session else None), meshes.only_on(mesh):
        if isinstance(value, LazyWeight) and value.dtype != weight.dtype:
            value = value.cast(weight.dtype)
        if not isinstance(value, tf.Variable):
            value = tf.convert_to_tensor(value)
    return as_array(session.run(value) if session else value)


def narrowed(name: str, array: np.ndarray, dtype: tf.DType) -> np.ndarray:
    """`array` in the file's type, unless it would overflow there."""
    if fault := out_of_range(name, dtype, tf.as_dtype(array.dtype), lambda: array):
        raise ValueError(f"save_pretrained: {fault}. Pass a wider dtype.")
    return array.astype(dtype.as_numpy_dtype, copy=False)


def constant(array: np.ndarray) -> Outgoing:
    """A tensor whose value is at hand."""
    return Outgoing(array.shape, tf.as_dtype(array.dtype), lambda: [((), array)])
