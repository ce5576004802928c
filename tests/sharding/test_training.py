"""The published architectures train on a mesh as they do on one device."""

import functools

import numpy as np
import pytest

import sestet as snt
from tests.meshes import spec_of
from tests.sharding import models


@functools.cache
def losses_of_one_device(name):
    model = models.built(name)
    return models.train(name, model, models.adamw(model))


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["default", "tensor parallel"])
@pytest.mark.parametrize("name", models.MODELS)
def test_ten_steps_of_adamw_give_the_losses_of_one_device(mesh, name, spec):
    is_default = spec == "default"
    getter = snt.custom_getters.shard(mesh) if is_default else models.tensor_parallel(name, mesh)
    model = models.built(name, getter)
    assert any("model" in spec_of(each) for each in model.trainable_variables)

    losses = models.train(name, model, models.adamw(model, mesh), mesh)

    np.testing.assert_allclose(losses, losses_of_one_device(name), rtol=0, atol=1e-4)
