"""Weights that are split over the devices of a mesh."""

import dataclasses
import operator
from collections.abc import Sequence

import tensorflow as tf

from .. import errors
from .._core import context, dtensors, meshes
from .._core.dtensors import Layout, Mesh, dtensor
from .._core.hints import Getter, Weight
from .._core.placement import Placement, Spec
from .._core.request import Request, stored_variable
from .._getters.lazy import LazyWeight
from .._getters.weight_getter import WeightGetter
from ..transforms import heap


def shard(mesh: Mesh, spec: Sequence[str | None] | None = None) -> Getter:
    """Makes a getter that stores each weight as a `DVariable`, split over the devices of `mesh`.

    Without a `spec`, each dimension of the mesh splits one axis of each weight that has 8,192
    elements or more, if it divides one. Smaller weights and state are replicated. A module's code
    does not see that split, because its activations stay whole but for the batch: a matrix product
    or a look-up uses the weight's parts and gathers the result, and any other op gathers the
    weight. A weight that a module makes in its constructor is gathered for a product too.

    With a `spec`, the module gets the `DVariable` itself, and DTensor passes the split on to the
    activations, as tensor parallelism needs. Before an op that DTensor cannot run on a split axis,
    such as `tf.split`, your own code then has to call `dtensor.relayout`.

    The model's other variables are replicated. A partitioner is ignored. With `snt.adapt`, the new
    module has its own copy of every variable.

    It makes no difference where this getter stands in a chain: other getters see a weight as a
    module would. A getter's own variable is split as its weight is if it has the same shape, as a
    mask or an average has, and otherwise by default. Without a `spec`, a getter that computes with
    the whole weight gathers it, as DoRA, `prune` and `weight_norm` do. `quantize` always gathers
    its integers. A step may then hold many such copies at once.

    Each initializer runs on one device, and the process keeps only its parts of the result. So a
    seed gives the same weights on any mesh as on none, and one whole weight at a time has to fit in
    memory. Without a seed, all processes take the first one's values.

    Args:
        mesh: A `tf.experimental.dtensor.Mesh`.
        spec: For each axis of the weight, the name of the mesh's dimension that splits it, or None.
            Route the getter to the weights that it fits.

    >>> dtensor = tf.experimental.dtensor
    >>> mesh = dtensor.create_mesh({"model": 2}, devices=["CPU:0", "CPU:1"])
    >>> by_column = snt.custom_getters.shard(mesh, [None, "model"])
    >>> linear = snt.Linear(4, custom_getter={"w": by_column})
    >>> with dtensor.default_mesh(mesh):
    ...     _ = linear(tf.ones([1, 3]))
    >>> [v.layout.sharding_specs for v in linear.variables]
    [['unsharded'], ['unsharded', 'model']]
    """
    if not isinstance(mesh, dtensor.Mesh):
        raise TypeError(
            f"shard takes a mesh, but got {mesh!r}. Make one with dtensor.create_mesh, where "
            "dtensor is tf.experimental.dtensor."
        )
    dtensors.keep_program_order()
    if mesh.device_type() == "CPU" and dtensors.has_other_processes(mesh):
        # DTensor gives a variable a new block at each update. The gaps would double the memory.
        heap.map_large_blocks()
    return Shard(mesh, None if spec is None else _checked(spec, mesh))


def _checked(spec: Sequence[str | None], mesh: Mesh) -> Spec:
    if not isinstance(spec, list | tuple):
        raise TypeError(
            f"shard: spec must be a list with an entry for each axis, as in "
            f"{[None, mesh.dim_names[-1]]}, but got {spec!r}."
        )
    return tuple(None if each == dtensor.UNSHARDED else each for each in spec)


@dataclasses.dataclass(frozen=True, repr=False)
class Shard(WeightGetter, kind="shard"):
    """The getter of `shard`. Of two for one weight, the one that acts later decides."""

    mesh: Mesh
    spec: Spec | None

    def is_deterministic(self) -> bool:
        """It changes no value."""
        return True

    def _shards(self) -> list[WeightGetter]:
        return [self]

    def __repr__(self) -> str:
        sizes = dict(zip(self.mesh.dim_names, self.mesh.shape(), strict=True))
        return f"shard({sizes})" if self.spec is None else f"shard({sizes}, {list(self.spec)})"

    def placement(self, request: Request) -> Placement:
        """Where the variable of a request belongs."""
        default = Placement(self.mesh, gathering=GatheredWeight)
        if request.is_companion or not request.shape.is_fully_defined():
            return default
        shape, role = tuple(request.shape.as_list()), request.role
        if self.spec is not None:
            if problem := self._misfit(self.spec, shape):
                raise ValueError(
                    f"shard: the spec {list(self.spec)} does not fit {request.name!r}, of shape "
                    f"{list(shape)}: {problem}. Change the spec, or use a dict to give this weight "
                    "another, or shard(mesh) without one."
                )
            return default._replace(spec=self.spec, shape=shape)
        if not request.is_parameter:
            return Placement.replicated(self.mesh)
        # A product over a split axis needs only a sum. A look-up needs all rows of its table.
        last_resort = (0,) if role.kind == "embedding" else role.output_axes
        return default._replace(shape=shape, last_resort=last_resort)

    def _misfit(self, spec: Spec, shape: tuple[int, ...]) -> str | None:
        if len(spec) != len(shape):
            return "it needs one entry for each axis"
        for dimension, size in zip(spec, shape, strict=True):
            if dimension is None:
                continue
            if dimension not in self.mesh.dim_names:
                return f"the mesh has no dimension {dimension!r}, only {self.mesh.dim_names}"
            if spec.count(dimension) > 1:
                return f"{dimension!r} can split only one axis"
            if size % (count := self.mesh.dim_size(dimension)):
                return f"the {count} devices of {dimension!r} do not divide {size}"
        return None

    def _answer(self, request: Request) -> Weight:
        if request.placement is not None:
            return request.pass_on()
        is_in_call = any(call.method for call in context.current().stack())
        if is_in_call and meshes.current() is None and stored_variable(request.name) is None:
            raise errors.NotSupportedError(
                f"shard was given {request.name!r} in a call that is not on the mesh, as happens "
                "inside a function, a Context or use_getter. Pass it as custom_getter by itself, "
                "in a dict or in a chain, or make the first call under dtensor.default_mesh(mesh)."
            )
        is_kept = not (is_in_call or context.current().rules.policy.is_rerun)
        placement = self.placement(request)._replace(is_kept=is_kept)
        return request._replace(placement=placement).pass_on()


class GatheredWeight(LazyWeight):
    """A split weight that leaves no split in what is computed from it."""

    name = property(operator.attrgetter("_weight.name"))
    assign = property(operator.attrgetter("_weight.assign"))
    assign_add = property(operator.attrgetter("_weight.assign_add"))
    assign_sub = property(operator.attrgetter("_weight.assign_sub"))

    def __init__(self, weight: Weight, layout: Layout) -> None:
        super().__init__(weight.shape, weight.dtype)
        self._weight, self._layout = weight, layout

    def parts(self) -> list[Weight]:
        """The split weight."""
        return [self._weight]

    def dense(self) -> tf.Tensor:
        """A whole copy on each device."""
        whole = Layout.replicated(self._layout.mesh, self.ndim)
        return dtensors.laid_out(tf.convert_to_tensor(self._weight), whole, of_gradient=whole)

    def product(self, inputs: tf.Tensor, transposed: bool) -> tf.Tensor:
        """Each device multiplies all examples by its own part, so that no weight has to move.

        Left to itself, DTensor would gather every weight of the model at the start of a step.
        """
        inputs = meshes.whole_examples(inputs)
        of_inputs, of_outputs = self._layout.sharding_specs[-2:][:: -1 if transposed else 1]
        outputs = tf.matmul(self._split(inputs, of_inputs), self._weight, transpose_b=transposed)
        outputs = self._split(outputs, of_outputs)
        return meshes.whole_examples(dtensors.laid_out_like(outputs, inputs))

    def _split(self, x: tf.Tensor, dimension: str) -> tf.Tensor:
        """`x` and its gradient, with the last axis split over `dimension` and the others whole."""
        spec = [*[dtensor.UNSHARDED] * (x.shape.rank - 1), dimension]
        layout = Layout(spec, self._layout.mesh)
        return dtensors.laid_out(x, layout, layout)

    def rows(self, ids: tf.Tensor) -> tf.Tensor:
        """Each device looks up its own columns."""
        return meshes.whole_examples(tf.gather(self._weight, ids))

    def cast(self, dtype: tf.DType) -> Weight:
        """Each device casts its own part."""
        return GatheredWeight(tf.cast(self._weight, dtype), self._layout)

    def for_many_uses(self) -> Weight:
        """It stays split."""
        return self
