"""Generating with a model on a mesh.

Only the model runs there, and its cache stays there. DTensor lacks most of the ops that choose a
token, so the loop runs eagerly on one device, with a copy of each step's logits.
"""

from collections.abc import Callable

import tensorflow as tf

from ..._core import dtensors, meshes
from ..._core.dtensors import Layout, Mesh
from ..._core.hints import Nest


def gathered(arguments: Nest) -> Nest:
    """`arguments`, with ordinary tensors in place of DTensors."""
    if not any(map(dtensors.is_dtensor, tf.nest.flatten(arguments))):
        return arguments
    return tf.nest.map_structure(dtensors.whole, arguments)


def call(mesh: Mesh, function: Callable[..., Nest], *arguments: Nest) -> Nest:
    """Runs a traced function on the mesh."""
    with meshes.entered(mesh):
        return function(*meshes.constant(arguments))


def beside(value: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    """An ordinary tensor, copied to the mesh of `other` if that is a DTensor."""
    if (mesh := dtensors.mesh_of(other)) is None:
        return value
    return dtensors.put(value, Layout.replicated(mesh, value.shape.rank))
