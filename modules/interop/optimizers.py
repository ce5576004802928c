"""Keras optimizers for a model on a mesh."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import tensorflow as tf

from .._core import dtensors, meshes
from .._core.dtensors import Mesh, dtensor
from .._core.hints import Argument, Nest
from .._core.placement import Placement
from .._core.private_tf import tf_functions, tf_variables
from .._core.sharded_variable import ShardedVariable, allowing_optimizers

Optimizer = TypeVar("Optimizer")


def shard_optimizer(optimizer: Optimizer, model: Nest) -> Optimizer:
    """Builds a Keras optimizer on the mesh of `model`, with each slot in its weight's layout.

    The step count, the learning rate and slots of other shapes, such as Adafactor's, are
    replicated. Call it before you restore a checkpoint. An optimizer that has not been through it
    raises `NotSupportedError` when it is given a sharded model's variables.

    DTensor cannot update single rows, so an embedding's sparse gradient is made dense first. That
    changes the step if an id occurs twice in a batch: on one device, Keras squares each
    occurrence's gradient instead of their sum. `Adam` and `AdamW` can take a sparse gradient on a
    mesh too, so their steps are always those of one device.

    Args:
        optimizer: A Keras optimizer that has not been built.
        model: A module that has been called, or a list of modules or of the variables to train.

    Returns:
        `optimizer` itself.

    >>> mesh = tf.experimental.dtensor.create_mesh({"model": 2}, devices=["CPU:0", "CPU:1"])
    >>> linear = snt.Linear(128, use_bias=False, custom_getter=snt.custom_getters.shard(mesh))
    >>> _ = linear(tf.ones([1, 128]))
    >>> optimizer = snt.shard_optimizer(tf.keras.optimizers.Adam(), linear)
    >>> optimizer.variables[-1].value.layout.sharding_specs
    ['model', 'unsharded']
    """
    given: Any = optimizer
    if not isinstance(given, tf.keras.optimizers.Optimizer):
        raise TypeError(
            f"shard_optimizer takes a Keras optimizer and then a model, but got {optimizer!r}. "
            "Pass one such as keras.optimizers.AdamW()."
        )
    if given.built:
        raise ValueError(
            f"shard_optimizer: {given.name} has been built already. Pass a new optimizer. To keep "
            "the old one's state, save it in a checkpoint, and restore that afterwards."
        )
    weights = _trainable_variables(model)
    mesh = _mesh_of(weights)
    parts = [each for each in (given, getattr(given, "inner_optimizer", None)) if each is not None]
    with tf.init_scope(), meshes.entered(mesh), allowing_optimizers():
        with _slots_like_their_weights(parts):
            given.build(weights)
        for variable in given.variables:  # Its constructor has made some.
            if not isinstance(variable.value, ShardedVariable):
                moved = ShardedVariable.like(variable.value, Placement.replicated(mesh))
                tf_variables.set_keras_storage(variable, moved)
    keeps_sparse = isinstance(parts[-1], tf.keras.optimizers.Adam)
    vars(given)["apply"] = _on_mesh(given.apply, mesh, keeps_sparse)
    return optimizer


def _trainable_variables(model: Nest) -> list[tf.Variable]:
    found = [
        x for part in tf.nest.flatten(model) for x in getattr(part, "trainable_variables", [part])
    ]
    if not found or not all(hasattr(each, "assign") for each in found):
        raise ValueError(
            f"shard_optimizer found no trainable variables in {model!r}. Pass a module that has "
            "been called once, or a list of variables."
        )
    return list({id(each): each for each in found}.values())


def _placement_of(weight: Any) -> Placement:
    stored = weight if isinstance(weight, tf.Variable) else weight.value  # A Keras layer's.
    if not dtensors.is_dtensor(stored):
        raise ValueError(
            f"shard_optimizer: {weight.name!r} is not on a mesh. Give the whole model the getter "
            "snt.custom_getters.shard(mesh), and make other variables under dtensor.default_mesh."
        )
    layout = dtensor.fetch_layout(stored)
    return Placement(layout.mesh, tuple(layout.sharding_specs), tuple(stored.shape.as_list()))


def _mesh_of(weights: list[tf.Variable]) -> Mesh:
    mesh = _placement_of(weights[0]).mesh
    for weight in weights:
        if _placement_of(weight).mesh != mesh:
            raise ValueError(
                f"shard_optimizer: {weights[0].name!r} and {weight.name!r} are on different "
                "meshes. Use an optimizer for each mesh."
            )
    return mesh


@contextlib.contextmanager
def _slots_like_their_weights(optimizers: list[Any]) -> Iterator[None]:
    """Keras tells this method which weight a slot is for. It does not tell a variable creator."""

    def add_slot(
        add: Callable[..., tf.Variable],
        reference_variable: Any,
        *args: Argument,
        **kwargs: Argument,
    ) -> tf.Variable:
        with meshes.placing(_placement_of(reference_variable)):
            return add(reference_variable, *args, **kwargs)

    name = "add_variable_from_reference"
    for each in optimizers:
        vars(each)[name] = functools.partial(add_slot, getattr(each, name))
    try:
        yield
    finally:
        for each in optimizers:
            del vars(each)[name]


def _on_mesh(apply: Callable[..., None], mesh: Mesh, keeps_sparse: bool) -> Callable[..., None]:
    @tf_functions.hidden_from_autograph
    def apply_on_mesh(grads: Nest, *args: Argument, **kwargs: Argument) -> None:
        with meshes.entered(mesh), allowing_optimizers():
            if not keeps_sparse:
                grads = [None if each is None else tf.convert_to_tensor(each) for each in grads]
            return apply(meshes.constant(grads), *args, **kwargs)

    return apply_on_mesh
