"""Variables without storage, which transforms hand to modules: tensors that assignments replace."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence

import tensorflow as tf

from .. import errors
from . import meshes
from .hints import Argument, TensorLike
from .private_tf import tf_graphs, tf_tapes, tf_variables
from .store import StoredVariable


@dataclasses.dataclass(frozen=True)
class Description:
    """All about a variable but its value."""

    name: str
    shape: tf.TensorShape
    dtype: tf.DType
    trainable: bool
    synchronization: tf.VariableSynchronization = tf.VariableSynchronization.AUTO
    aggregation: tf.VariableAggregation = tf.VariableAggregation.NONE
    constraint: Callable[[tf.Tensor], tf.Tensor] | None = None
    device: str = ""

    @classmethod
    def of(cls, variable: tf.Variable, shape: Sequence[int]) -> "Description":
        """That of a variable like `variable`, in another shape."""
        kept = variable.trainable, variable.synchronization, variable.aggregation
        return cls(variable.name, tf.TensorShape(shape), variable.dtype.base_dtype, *kept)

    @classmethod
    def of_stored(cls, stored: StoredVariable, shape: Sequence[int]) -> "Description":
        """The same for a variable as the modules that use this record see it."""
        return dataclasses.replace(cls.of(stored.parts[0], shape), trainable=stored.is_trainable)


class Virtual(tf_variables.StandIn):
    """Looks like a variable to a module or getter, and holds a tensor.

    Args:
        description: What it looks like.
        start: Its value before any assignment.
        home: Where that tensor was made. One that is assigned in a loop or branch further in could
            not be used outside it.
        owner: The transform, for error messages.
    """

    _save_slice_info = None
    ref = tf.Variable.ref
    initial_value = property(lambda self: self._start)

    def __init__(
        self, description: Description, start: tf.Tensor, home: tf_graphs.Place, owner: str
    ) -> None:
        self._variable, self.home, self._owner = description, home, owner
        self._start = self.tensor = start
        self.is_written = False

    def value(self) -> tf.Tensor:
        """The tensor that was assigned last."""
        return self.tensor

    read_value = value

    def assign(self, value: TensorLike, *args: Argument, **kwargs: Argument) -> tf.Tensor:
        """Replaces the tensor. Unlike a real assignment in a graph, it needs no running."""
        if tf_graphs.here() != self.home:
            raise errors.NotSupportedError(
                f"Under {self._owner}, {self.name!r} cannot be assigned inside a loop, branch, map "
                "or inner tf.function, which its new value could not leave. Use snt.dynamic_unroll "
                "or snt.static_unroll for a loop, and tf.where for a branch."
            )
        tensor = meshes.ensure_shape(tf.convert_to_tensor(value, self.dtype), self.shape)
        self.tensor, self.is_written = tf.stop_gradient(tensor), True
        return self.tensor

    def assign_add(self, delta: TensorLike, *args: Argument, **kwargs: Argument) -> tf.Tensor:
        """Assigns the sum."""
        return self.assign(self.tensor + delta)

    def assign_sub(self, delta: TensorLike, *args: Argument, **kwargs: Argument) -> tf.Tensor:
        """Assigns the difference."""
        return self.assign(self.tensor - delta)

    def _refuse_scatter(self, *args: Argument, **kwargs: Argument) -> None:
        raise errors.NotSupportedError(
            f"Under {self._owner}, {self.name!r} can only be assigned whole. Compute its new value "
            "with tf.tensor_scatter_nd_update, and give that to snt.set_state."
        )

    scatter_update = scatter_add = scatter_sub = _refuse_scatter
    scatter_nd_update = scatter_nd_add = scatter_nd_sub = _refuse_scatter


@contextlib.contextmanager
def at(home: tf_graphs.Place) -> Iterator[None]:
    """Makes ops at `home`, where gradient tapes see them whatever is running now."""
    with home.revisited(), tf_tapes.resumed():
        yield
