"""Running on the device that has a model's weights. XLA cannot read them from another."""

import contextlib

import tensorflow as tf

from ..._core import meshes, variables
from ..._core.private_tf import tf_graphs
from ...base import AbstractModule


class Placement:
    """Where a model's weights are.

    Attributes:
        mesh: The mesh that they are on, if any.
    """

    def __init__(self, model: AbstractModule) -> None:
        owned = [each.variable for each in variables.owned_by(model)]
        self.mesh, weights = meshes.under(owned), map(_local_copy, owned)
        self._one_on_each_device = list({weight.device: weight for weight in weights}.values())

    @property
    def suits_xla(self) -> bool:
        """Whether one device has all the weights."""
        return self.mesh is None and len(self._one_on_each_device) <= 1

    def beside_the_weights(self) -> contextlib.AbstractContextManager[None]:
        """A block whose ops run on that device, if there is one."""
        if len(self._one_on_each_device) != 1:
            return contextlib.nullcontext()
        # Unlike `tf.device`, this does not tie a SavedModel to the device that it was saved from.
        return tf_graphs.colocate_with(self._one_on_each_device[0])


def _local_copy(variable: tf.Variable) -> tf.Variable:
    """Of a variable that a strategy mirrors, the copy that the running code reads."""
    if not isinstance(variable, tf.distribute.DistributedValues):
        return variable
    return next(copy for copy in variable.values if copy.device == variable.device)
