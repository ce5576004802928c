"""The mesh that the running code is on, and what a module does differently there.

Off a mesh, `constant`, `whole_examples` and `replicated` return their argument as it is.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .. import errors
from . import context, dtensors
from .dtensors import Layout, Mesh, dtensor
from .hints import Nest, ShapeLike, TensorLike
from .placement import Placement, Spec
from .private_tf import tf_graphs
from .sharded_variable import ShardedVariable


def current() -> Mesh | None:
    """The mesh of the running module, or else that of `dtensor.default_mesh`, if any."""
    mesh = context.current().rules.mesh
    return default() if mesh is None else mesh


def default() -> Mesh | None:
    """That of `dtensor.default_mesh`. DTensor still names it after an exception has left it."""
    mesh = dtensor.get_default_mesh()
    return mesh if mesh is not None and tf_graphs.eager_device() == dtensor.device_name() else None


def under(variables: Iterable[tf.Variable]) -> Mesh | None:
    """The mesh that a model's variables are on, if any."""
    return next((x.layout.mesh for x in variables if isinstance(x, ShardedVariable)), None)


@contextlib.contextmanager
def entered(mesh: Mesh | None) -> Iterator[None]:
    """Runs a block on `mesh`, if there is one. Its new variables are replicated by default."""
    if mesh is None:
        yield
        return
    if tf.distribute.has_strategy():
        raise errors.NotSupportedError(
            "A module on a mesh cannot also run under a tf.distribute strategy. Drop the strategy, "
            "and split the batch over a dimension of the mesh."
        )
    on_mesh = dtensors.on(mesh) if tf.executing_eagerly() else contextlib.nullcontext()
    with on_mesh, context.changed(mesh=mesh), placing(Placement.replicated(mesh)):
        yield


@contextlib.contextmanager
def left() -> Iterator[None]:
    """Runs an eager block on one device, even if the code around it is on a mesh."""
    with dtensors.off_mesh(), context.changed(mesh=None):
        yield


@contextlib.contextmanager
def only_on(mesh: Mesh | None) -> Iterator[None]:
    """Runs a block on `mesh`, or with None on one device, whatever mesh the code around it has."""
    must_leave = tf.executing_eagerly() and current() is not None
    with left() if must_leave else contextlib.nullcontext(), entered(mesh):
        yield


def placing(placement: Placement | None) -> contextlib.AbstractContextManager[object]:
    """A block whose new variables lie on a mesh as `placement` says, if there is one.

    An initializer runs on one device, so a seed gives the same weights on any mesh and on none.
    """

    def create(next_creator: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
        if context.current().rules.policy.virtual_run:
            return next_creator(**options)
        assert placement is not None
        name, start = options.pop("name", None), options.pop("initial_value")
        if tf_graphs.outermost_graph() is not None or tf.is_symbolic_tensor(start):
            raise errors.NotSupportedError(
                f"{name!r} cannot be put on a mesh in graph mode, or start from a tensor of a "
                "tf.function there. Call the module eagerly first, outside any tf.Graph."
            )
        with tf.init_scope(), left():
            value = tf.convert_to_tensor(
                start() if callable(start) else start, options.get("dtype")
            )
            if not dtensors.is_dtensor(value):
                value = dtensors.agreed(value, placement.mesh)
            return ShardedVariable(value, placement=placement, name=name, **options)

    return contextlib.nullcontext() if placement is None else tf.variable_creator_scope(create)


def constant(value: Nest) -> Nest:
    """`value`, with its arrays and tensors on the mesh. Eagerly, DTensor's ops take no others."""
    mesh = current()
    if mesh is None or not tf.executing_eagerly():
        return value

    def is_off_mesh(leaf: object) -> bool:
        is_array = isinstance(leaf, np.ndarray) and leaf.dtype.kind not in "OSU"
        is_plain = is_array or (isinstance(leaf, tf.Tensor) and not dtensors.is_dtensor(leaf))
        return is_plain and len(leaf.shape) > 0  # type: ignore[attr-defined]

    if not any(map(is_off_mesh, tf.nest.flatten(value))):
        return value
    return tf.nest.map_structure(lambda x: replicated(x) if is_off_mesh(x) else x, value)


def whole_examples(value: TensorLike) -> TensorLike:
    """`value` with no axis split but perhaps the batch's, for an op that cannot run on parts."""
    mesh = current()
    if mesh is None:
        return value
    value = tf.convert_to_tensor(value)
    spec = [dtensor.UNSHARDED] * value.shape.rank
    if len(spec) > 1:
        spec[0] = dtensor.MATCH  # It stays as it is. A layout can say that of one axis.
    return dtensors.laid_out(value, Layout(spec, mesh), of_gradient=Layout(spec, mesh))


def split_features(
    value: tf.Tensor, dimension: str | None, axis: int = -1, taken: Spec = ()
) -> tf.Tensor:
    """`whole_examples`, but with one more axis split over a dimension of the mesh, if any.

    DTensor crashes if a batch that is to stay as it is has that dimension too. A trace cannot see
    that, so there the batch is split over the mesh's first dimension, if that is free and fits.

    Args:
        value: A batch.
        dimension: What splits `axis`.
        axis: Any but the first.
        taken: Further dimensions that must not split the batch.
    """
    if (mesh := current()) is None or not any((dimension, *taken)):
        return whole_examples(value)
    size, *others = value.shape.as_list()
    if dtensors.is_dtensor(value):
        choices = dtensor.fetch_layout(value).sharding_specs[:1]
    else:
        choices = [x for x in mesh.dim_names[:1] if size and size % mesh.dim_size(x) == 0]
    batch = next((x for x in choices if x not in (dimension, *taken)), dtensor.UNSHARDED)
    spec = [batch, *[dtensor.UNSHARDED] * len(others)]
    spec[axis] = dimension or dtensor.UNSHARDED
    return dtensors.laid_out(value, Layout(spec, mesh), of_gradient=Layout(spec, mesh))


def replicated(value: TensorLike, gradient_too: bool = False) -> TensorLike:
    """`value`, whole on each device. Its gradient may be split, unless `gradient_too` is set."""
    mesh = current()
    if mesh is None:
        return value
    value = tf.convert_to_tensor(value)
    layout = Layout.replicated(mesh, value.shape.rank)
    return dtensors.laid_out(value, layout, of_gradient=layout if gradient_too else None)


def refuse(name: str, reason: str, cure: str) -> None:
    """On a mesh, raises an error for a module that needs an op that DTensor cannot run."""
    if current() is not None:
        raise errors.NotSupportedError(f"{name} cannot run on a mesh, because {reason}. {cure}")


def split(value: tf.Tensor, sizes: int | Sequence[int], axis: int) -> list[tf.Tensor]:
    """`tf.split`. DTensor can neither cut a split axis, nor join gradients that are split there."""
    return [whole_examples(part) for part in tf.split(whole_examples(value), sizes, axis)]


def where(condition: tf.Tensor, x: TensorLike, y: TensorLike) -> tf.Tensor:
    """`tf.where`. On a mesh, that crashes the process if only its condition is a scalar."""
    if current() is not None and tf.convert_to_tensor(condition).shape.rank == 0:
        rank = max(len(getattr(each, "shape", ())) for each in (x, y))
        condition = tf.reshape(condition, [1] * rank)
    return tf.where(condition, x, y)


def softplus(value: TensorLike) -> tf.Tensor:
    """`tf.nn.softplus`, for whose gradient DTensor lacks the op."""
    if current() is None:
        return tf.nn.softplus(value)
    function = tf.custom_gradient(lambda x: (tf.nn.softplus(x), lambda dy: dy * tf.sigmoid(x)))
    return function(tf.convert_to_tensor(value))


def ensure_shape(value: tf.Tensor, shape: ShapeLike) -> tf.Tensor:
    """`tf.ensure_shape`, which DTensor cannot run eagerly."""
    if not dtensors.is_dtensor(value):
        return tf.ensure_shape(value, shape)
    value.set_shape(shape)
    return value
