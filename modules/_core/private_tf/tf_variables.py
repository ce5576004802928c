"""Variables, their parts, and what checkpoints and Keras keep about them."""

import copy
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from tensorflow.python.ops import resource_variable_ops, variables
from tensorflow.python.training.saving import saveable_object_util

from .. import dtensors
from ..pickling import Picklable
from . import required, tf_graphs

Trackable: TypeAlias = tf.__internal__.tracking.Trackable
AutoTrackable: TypeAlias = tf.__internal__.tracking.AutoTrackable


def _tracking_attributes() -> frozenset[str]:
    sample = AutoTrackable()
    sample._maybe_initialize_trackable()
    return frozenset({*vars(sample), "_self_setattr_tracking", "_self_tracked_trackables"})


TRACKING_ATTRIBUTES = _tracking_attributes()  # What TensorFlow sets on an object that it saves.


PartitionedVariable: TypeAlias = variables.PartitionedVariable


class EagerPartitionedVariable(Picklable, PartitionedVariable, kind="partitioned variable"):
    """Adds the arithmetic of a whole variable, such as `2 * w`.

    It is not used in a graph, where old code compares a variable's type with TensorFlow's class.
    """

    @classmethod
    def like(cls, plain: PartitionedVariable) -> "EagerPartitionedVariable":
        """One with the same parts as `plain`."""
        made = object.__new__(cls)
        made.__setstate__(vars(plain))
        return made


def _on_the_whole(name: str) -> Callable[..., tf.Tensor]:
    return lambda whole, *other: getattr(tf.convert_to_tensor(whole), name)(*other)


for _name in "add sub mul truediv pow matmul radd rsub rmul rtruediv rpow rmatmul neg abs".split():  # noqa: SIM905
    setattr(EagerPartitionedVariable, f"__{_name}__", _on_the_whole(f"__{_name}__"))


def restore_awaited(parent: Trackable, key: str, child: Trackable) -> None:
    """Restores a new child from the checkpoints that were read before it existed."""
    waiting = parent._deferred_dependencies.pop(key, ())
    if not (waiting or parent._self_name_based_restores):
        return
    with tf.init_scope():
        for position in sorted(waiting, key=lambda each: each.checkpoint.restore_uid, reverse=True):
            # TensorFlow would read the file's whole index again for each child.
            checkpoint = position.checkpoint
            if not hasattr(checkpoint, "_sestet_reader"):
                checkpoint._sestet_reader = tf.train.load_checkpoint(checkpoint.save_path_string)
            child._maybe_initialize_trackable()
            position.restore(child, checkpoint._sestet_reader)
        parent._handle_deferred_dependencies(key, child)  # Only name-based restores are left.


def forget_early_restores(trackable: object) -> None:
    """Drops the checkpoints that are waiting for children which `trackable` does not have yet."""
    fields = vars(trackable)
    for name in ("_self_unconditional_deferred_dependencies", "_self_name_based_restores"):
        if fields.get(required.in_use(name)):
            fields[name] = type(fields[name])()
    fields.pop("_awaited_keys", None)


def partitioned_name(variable: tf.Variable) -> str | None:
    """The name of the partitioned variable that `variable` is a part of, if it is one."""
    info = required.attribute(variable, "_save_slice_info", None)
    return None if info is None else str(info.full_name)


def slice_of(variable: tf.Variable) -> tuple[list[int], tuple[slice, ...]]:
    """The shape of the whole that `variable` is a part of, and where in it the part lies."""
    info = required.attribute(variable, "_save_slice_info", None)
    if info is None:
        return variable.shape.as_list(), ()
    extents = zip(info.var_offset, info.var_shape, strict=True)
    return list(info.full_shape), tuple(slice(start, start + size) for start, size in extents)


def part_of(whole: tf.Tensor, shape: Sequence[int], partition_info: Any) -> tf.Tensor:
    """What an initializer returns to start a variable, or one of its parts, from `whole`."""
    return tf.slice(whole, partition_info.var_offset, shape) if partition_info else whole


def parts_of(whole: tf.Variable | tf.Tensor | PartitionedVariable) -> list[Any]:
    """The parts of a partitioned variable. A whole variable or a tensor is its own one part."""
    return [whole] if isinstance(whole, tf.Variable | tf.Tensor) else list(whole)


def with_parts(whole: tf.Variable | PartitionedVariable, parts: Sequence[tf.Variable]) -> Any:
    """A copy of `whole` that consists of `parts`. If `whole` is not partitioned, the one part."""
    if isinstance(whole, tf.Variable):
        return parts[0]
    rebuilt = copy.copy(whole)
    required.overwrite(rebuilt, "_variable_list", list(parts))
    return rebuilt


def first_value(variable: tf.Variable | PartitionedVariable) -> tf.Tensor:
    """The value of a variable, or in a graph the one that it is about to be initialized to."""
    if tf.executing_eagerly() or isinstance(variable, StandIn):
        return dtensors.whole(tf.convert_to_tensor(variable))  # Initializers run off the mesh.
    if isinstance(variable, tf.Variable):
        if variable.dtype != variable.dtype.base_dtype:
            return _first_value_of_reference(variable)
        # An initializer's ops are tied to its variable's device, and this one may be on another.
        graph = tf.compat.v1.get_default_graph()
        with graph._attr_scope({"_class": None} if "_class" in graph._attr_scope_map else {}):
            is_set = tf.compat.v1.is_variable_initialized(variable)
            return tf.cond(is_set, variable.read_value, lambda: variable.initial_value)
    parts = list(variable)
    _, last = slice_of(parts[-1])
    axis = next((axis for axis, extent in enumerate(last) if extent.start), 0)
    return tf.concat([first_value(part) for part in parts], axis)


def set_initial_value(variable: tf.Variable, value: tf.Tensor) -> None:
    """Changes what a graph's new variable is initialized to, and so what `first_value` gives."""
    if isinstance(variable, tf.distribute.DistributedValues):
        variable = variable.values[0]  # The other replicas start from this one's initial value.
    old = variable.initial_value
    tf_graphs.replace_input(old.consumers(), old, value)
    required.overwrite(variable, "_initial_value", value)


def _first_value_of_reference(variable: tf.Variable) -> tf.Tensor:
    # `tf.cond` would read the variable even if it has no value. A switch passes the reference on.
    is_set = tf.compat.v1.is_variable_initialized(variable)
    _, current = tf.raw_ops.RefSwitch(data=variable.op.outputs[0], pred=is_set)
    initial, _ = tf.raw_ops.Switch(data=variable.initial_value, pred=is_set)
    value, _ = tf.raw_ops.Merge(inputs=[tf.identity(current), initial])
    # TensorFlow rewrites the reads of references in an initial value, but not behind an `If`.
    same = tf.function(tf.identity).get_concrete_function(tf.TensorSpec.from_tensor(value))
    branches = {"then_branch": same, "else_branch": same, "output_shapes": [value.shape]}
    return tf.raw_ops.If(cond=True, input=[value], Tout=[value.dtype], **branches)[0]


def details(variable: tf.Variable) -> dict[str, Any]:
    """What pickling or copying a variable loses, as plain data."""
    info = required.attribute(variable, "_save_slice_info", None)
    return {
        "name": variable.name,
        "synchronization": variable.synchronization.name,
        "aggregation": variable.aggregation.name,
        "slice": info and (info.full_name, info.full_shape, info.var_offset, info.var_shape),
    }


def set_details(variable: tf.Variable, given: dict[str, Any]) -> None:
    """Gives a copy the `details` of the original."""
    if type(variable) is resource_variable_ops.ResourceVariable:  # Not a distributed one.
        synchronization = tf.VariableSynchronization[given["synchronization"]]
        required.overwrite(variable, "_handle_name", given["name"])
        required.overwrite(variable, "_synchronization", synchronization)
        required.overwrite(variable, "_aggregation", tf.VariableAggregation[given["aggregation"]])
    if given["slice"]:
        variable._set_save_slice_info(tf.Variable.SaveSliceInfo(*given["slice"]))


def scratch(value: tf.Tensor) -> tf.Variable:
    """A variable for temporary values, which no strategy or other variable creator sees."""
    return resource_variable_ops.ResourceVariable(value, trainable=False)


def make_trainable(variable: tf.Variable) -> None:
    """Thaws a variable that has just been unpickled."""
    variable._trainable = True


def strategy_of(variable: tf.Variable) -> tf.distribute.Strategy | None:
    """The strategy in whose scope a variable was made."""
    return required.attribute(variable, "_distribute_strategy", None)


def saveable_parts(parts: list[tf.Variable], key: str) -> list[object]:
    """The parts of a variable in a form that `Saver` takes eagerly too."""
    saveable = saveable_object_util.ResourceVariableSaveable
    return [saveable(part, part._save_slice_info.spec, key) for part in parts]


def graph_of(variable: tf.Variable) -> tf.Graph | None:
    """The graph of a variable, or None for one that was made outside graph mode."""
    return variable.graph if required.attribute(variable, "_in_graph_mode", True) else None


def attribute_paths(module: tf.Module) -> dict[int, str]:
    """By id, the path through its attributes to each variable of a `tf.Module`."""
    found = tf.Module._flatten(
        module, predicate=lambda x: isinstance(x, tf.Variable), with_path=True
    )
    return {id(v): "/".join(str(key).lstrip("_") for key in path) for path, v in [*found][::-1]}


class StandIn(tf.Variable):
    """Looks like `variable` to a module or getter, but reads as what `value` gives."""

    def __init__(self, variable: tf.Variable, value: Callable[[], tf.Tensor]) -> None:
        self._variable = variable
        self.value = self.read_value = value

    name = property(operator.attrgetter("_variable.name"))
    shape = property(operator.attrgetter("_variable.shape"))
    dtype = property(operator.attrgetter("_variable.dtype.base_dtype"))
    device = property(operator.attrgetter("_variable.device"))
    op = property(operator.attrgetter("_variable.op"))
    trainable = property(operator.attrgetter("_variable.trainable"))
    constraint = property(operator.attrgetter("_variable.constraint"))
    synchronization = property(operator.attrgetter("_variable.synchronization"))
    aggregation = property(operator.attrgetter("_variable.aggregation"))
    ref = property(operator.attrgetter("_variable.ref"))
    _save_slice_info = property(operator.attrgetter("_variable._save_slice_info"))

    graph = property()  # TensorFlow asks whether there is one, and the base class would raise.

    def __repr__(self) -> str:
        return f"<stand-in for {self._variable.name}>"

    def __tf_tensor__(self, dtype: tf.DType | None = None, name: str | None = None) -> tf.Tensor:
        return tf.convert_to_tensor(self.value(), dtype)

    def numpy(self) -> Any:
        """The value as an array."""
        return self.value().numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.value(), dtype)

    def sparse_read(self, indices: tf.Tensor, name: str | None = None) -> tf.Tensor:
        """What `tf.gather` calls."""
        return tf.gather(self.value(), indices, name=name)

    def gather_nd(self, indices: tf.Tensor, name: str | None = None) -> tf.Tensor:
        """What `tf.gather_nd` calls."""
        return tf.gather_nd(self.value(), indices, name=name)


def set_keras_storage(keras_variable: Any, variable: tf.Variable) -> None:
    """Makes a Keras 3 variable read and write `variable`."""
    required.overwrite(keras_variable, "_value", variable)
