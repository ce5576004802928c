"""Meshes of logical CPUs, and tensors on them."""

import math

import numpy as np
import tensorflow as tf

dtensor = tf.experimental.dtensor


def make_mesh(**sizes):
    devices = [f"CPU:{number}" for number in range(math.prod(sizes.values()))]
    return dtensor.create_mesh(sizes, devices=devices)


def on_mesh(value, mesh, *spec):
    """`value` with its first axes split as `spec` says, and the others whole."""
    tensor = tf.convert_to_tensor(value)
    spec = [*spec, *[None] * (tensor.shape.rank - len(spec))]
    return dtensor.relayout(tensor, dtensor.Layout([x or dtensor.UNSHARDED for x in spec], mesh))


def gathered(value):
    """Any tensor or variable as an array."""
    tensor = tf.convert_to_tensor(value)
    if dtensor.is_dtensor(tensor):
        tensor = on_mesh(tensor, dtensor.fetch_layout(tensor).mesh)
    return np.asarray(tensor.numpy())


def spec_of(value):
    specs = dtensor.fetch_layout(value).sharding_specs
    return [None if each == dtensor.UNSHARDED else each for each in specs]
