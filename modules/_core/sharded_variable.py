"""The `DVariable` that stores a module's variable on a mesh."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from .. import errors
from . import context, dtensors, sharded_saving
from .dtensors import dtensor
from .hints import Argument, TensorLike, Weight
from .placement import Placement
from .private_tf import tf_saving

_KEPT = "trainable", "constraint", "synchronization", "aggregation"
_thread = threading.local()


@contextlib.contextmanager
def allowing_optimizers() -> Iterator[None]:
    """A block in which a Keras optimizer may use sharded variables."""
    before, _thread.allows_optimizers = getattr(_thread, "allows_optimizers", False), True
    try:
        yield
    finally:
        _thread.allows_optimizers = before


class _RefusesOtherOptimizers:
    def __bool__(self) -> bool:
        if getattr(_thread, "allows_optimizers", False):
            return False
        raise errors.NotSupportedError(
            "This optimizer was given variables on a mesh, but is not on the mesh itself. It would "
            "keep whole slots on each device, and count each step once for each device. Prepare a "
            "new Keras optimizer before its first step: snt.shard_optimizer(optimizer, model)."
        )


class ShardedVariable(dtensor.DVariable):
    """A `DVariable` that can also be read and assigned as a whole, as any variable can.

    Args:
        value: Its initial value: a DTensor, or a whole tensor that all processes have.
        placement: How it lies on its mesh.
        name: Its name.
        **options: Other arguments of `tf.Variable`.
    """

    # A Keras optimizer tests the first attribute of each variable before it changes any. One of
    # `tf.compat.v1.train` tests the second before it makes a slot, on which DTensor would crash.
    overwrite_with_gradient = is_distributed_variable = _RefusesOtherOptimizers()

    def __init__(
        self, value: tf.Tensor, *, placement: Placement, name: str | None, **options: Argument
    ) -> None:
        dtensors.keep_program_order()
        self.placement = placement
        start = dtensors.put(value, placement.layout(value.shape.as_list()))
        with tf.compat.v1.name_scope(None):
            super().__init__(start, name=name, **{key: options.get(key) for key in _KEPT})

    @classmethod
    def like(cls, variable: tf.Variable, placement: Placement) -> "ShardedVariable":
        """A copy of any variable, which may be on another mesh or on none."""
        is_moved = getattr(variable, "placement", placement).mesh != placement.mesh
        with dtensors.off_mesh():
            value = dtensors.whole(variable) if is_moved else variable.read_value()
            value = value if dtensors.is_dtensor(value) else dtensors.agreed(value, placement.mesh)
        options = {key: getattr(variable, key) for key in _KEPT}
        return cls(value, placement=placement, name=variable.name.rpartition(":")[0], **options)

    def assign(self, value: TensorLike, *args: Argument, **kwargs: Argument) -> Any:
        """Also takes an array, or a tensor that is not on the mesh."""
        return super().assign(self._on_mesh(value), *args, **kwargs)

    def assign_add(self, delta: TensorLike, *args: Argument, **kwargs: Argument) -> Any:
        """Takes what `assign` does."""
        return super().assign_add(self._on_mesh(delta), *args, **kwargs)

    def assign_sub(self, delta: TensorLike, *args: Argument, **kwargs: Argument) -> Any:
        """Takes what `assign` does."""
        return super().assign_sub(self._on_mesh(delta), *args, **kwargs)

    def _on_mesh(self, value: TensorLike) -> tf.Tensor:
        tensor = tf.convert_to_tensor(value, self.dtype)
        if not tf.executing_eagerly() or not self.shape.is_compatible_with(tensor.shape):
            return tensor  # TensorFlow reports a wrong shape.
        if not dtensors.is_dtensor(tensor):
            return dtensors.put(tensor, self.layout)
        is_here = dtensor.fetch_layout(tensor).mesh == self.layout.mesh
        return tensor if is_here else dtensors.put(dtensors.whole(tensor), self.layout)

    def value(self) -> tf.Tensor:
        """What ops read. For a module that keeps the variable, that hides a default split too."""
        return tf.convert_to_tensor(self._as_seen(super().value()))

    def _as_seen(self, tensor: tf.Tensor) -> Weight:
        is_hidden = self.placement.is_kept and context.current().method
        return self.placement.as_seen(tensor, self.layout) if is_hidden else tensor

    def numpy(self) -> np.ndarray:
        """The whole value. If the mesh has several processes, all must ask for it together."""
        return dtensors.whole(self.read_value()).numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return (
            f"<DVariable {self.name!r} shape={self.shape} dtype={self.dtype.name} "
            f"layout={self.layout.sharding_specs}>"
        )

    def sparse_read(self, indices: TensorLike, name: str | None = None) -> tf.Tensor:
        """Some rows. If the rows are split, DTensor can only gather them from a tensor."""
        return tf.gather(self._as_seen(self.read_value()), indices, name=name)

    def _export_to_saved_model_graph(self, *args: Argument, **kwargs: Argument) -> NoReturn:
        raise errors.NotSupportedError(
            f"{self.name!r} is on a mesh, and a SavedModel of it would not run. Write the model "
            "with snt.save_weights, load that into a new module without shard, and export that one."
        )

    def _gather_saveables_for_checkpoint(self) -> dict[str, Any]:
        saveables = super()._gather_saveables_for_checkpoint()
        return tf_saving.written_by(sharded_saving.write, saveables)

    def __deepcopy__(self, memo: dict[int, Any]) -> "ShardedVariable":
        return ShardedVariable.like(self, self.placement)

    def __reduce__(self) -> NoReturn:
        raise errors.NotSupportedError(
            f"{self.name!r} is on a mesh, and a pickle would need the whole model in one process. "
            "Write it with snt.save_weights, and load that into a new module."
        )
