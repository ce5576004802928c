"""Copying or blending the weights of one module into another."""

import tensorflow as tf

from .. import errors, util
from .._core import dtensors, meshes
from .._core.hints import Scalar
from .._core.private_tf import tf_functions, tf_graphs
from ..base import AbstractModule


@tf_functions.hidden_from_autograph
def copy_variables(
    source: AbstractModule, target: AbstractModule, rate: Scalar = 1.0
) -> tf.Operation | None:
    """Moves each variable of `target` the fraction `rate` of the way to its twin in `source`.

    Twins have the same place in the two modules, whatever these and their children are called.
    Moving statistics are blended too; variables that are not floating-point are copied.

    The modules may lie on different meshes, or one on a mesh and one on a device. Their variables
    then move one at a time, which is only possible outside a `tf.function`.

    Returns:
        In graph mode, the op to run. Elsewhere the assignments happen as part of the call.

    Raises:
        ValueError: The modules differ in their variables, or in the shape or type of one.

    >>> online, target = snt.Linear(2), snt.Linear(2)
    >>> x = tf.ones([1, 3])
    >>> _ = online(x), target(x)
    >>> snt.copy_variables(online, target)
    >>> bool(tf.reduce_all(online(x) == target(x)))
    True
    """
    for module in (source, target):
        if not isinstance(module, AbstractModule):
            raise TypeError(
                f"copy_variables takes two modules, but got {module!r}. "
                "Wrap a function in snt.Module, in place of a template."
            )
        module._ensure_is_connected()
    if not tf.is_tensor(rate) and not 0 <= rate <= 1:
        raise ValueError(f"copy_variables: rate must be between 0 and 1, but got {rate!r}.")
    sources, targets = map(util.variables_by_path, (source, target))
    faults = [
        f"{path}: {_describe(sources.get(path))} in the source, "
        f"{_describe(targets.get(path))} in the target"
        for path in sorted(sources.keys() | targets.keys())
        if _describe(sources.get(path)) != _describe(targets.get(path))
    ]
    if faults:
        raise ValueError(
            f"Cannot copy {source.scope_name} to {target.scope_name}. Construct them alike, and "
            "call them alike: in training, and on inputs of the same size.\n  "
            + "\n  ".join(faults)
        )
    mesh = meshes.under(targets.values())
    if not tf.executing_eagerly() and not _is_same(meshes.under(sources.values()), mesh):
        raise errors.NotSupportedError(
            f"{source.scope_name} and {target.scope_name} are not on the same mesh, so "
            "copy_variables only works eagerly. Call it outside the function or graph."
        )
    with tf_graphs.inside(target.graph), meshes.only_on(mesh), tf.name_scope("copy_variables"):
        pairs = [(sources[path], to) for path, to in targets.items() if sources[path] is not to]
        rate = dtensors.whole(rate)
        assigned = [to.assign(_blend(_placed_like(to, start), to, rate)) for start, to in pairs]
        return None if target.graph is None else tf.group(assigned)


def _is_same(first: dtensors.Mesh | None, second: dtensors.Mesh | None) -> bool:
    """Comparing a mesh with None would raise."""
    return first is second if first is None or second is None else bool(first == second)


def _placed_like(target: tf.Variable, source: tf.Variable) -> tf.Variable | tf.Tensor:
    mesh = dtensors.mesh_of(target)
    if mesh is None:
        return dtensors.whole(source)
    if not tf.executing_eagerly():
        return source
    if _is_same(dtensors.mesh_of(source), mesh):
        return dtensors.put(source.read_value(), dtensors.dtensor.fetch_layout(target))
    with meshes.left():
        return dtensors.put(dtensors.whole(source), dtensors.dtensor.fetch_layout(target))


def _describe(variable: tf.Variable | None) -> str:
    if variable is None:
        return "nothing"
    return f"{variable.dtype.base_dtype.name} of shape {variable.shape}"


def _blend(source: tf.Variable, target: tf.Variable, rate: Scalar) -> tf.Tensor:
    dtype = target.dtype.base_dtype
    if not dtype.is_floating or (not tf.is_tensor(rate) and rate == 1):
        return tf.convert_to_tensor(source)
    weight = tf.cast(rate, tf.float64) if tf.is_tensor(rate) else tf.constant(rate, tf.float64)
    wide = tf.float64 if dtype == tf.float64 else tf.float32
    weight = tf.cast(weight, wide)
    return tf.cast(weight * tf.cast(source, wide) + (1 - weight) * tf.cast(target, wide), dtype)
