"""One selector chooses variables for routes, for `use_getter` and for files."""

import pytest
import tensorflow as tf

import sestet as snt
from tests.getters.helpers import X, built, close, doubled, getters, mlp, shake, trainable_paths

EVERYTHING = {"linear/b", "linear/w", "layer_norm/beta", "layer_norm/gamma", "head/b", "head/w"}
SELECTIONS = [
    (snt.select("ad/w"), {"head/w"}),
    (snt.select(role="bias"), {"linear/b", "layer_norm/beta", "head/b"}),
    (snt.select(role=["kernel", "scale"]), {"linear/w", "layer_norm/gamma", "head/w"}),
    (snt.select(module=snt.LayerNorm), {"layer_norm/beta", "layer_norm/gamma"}),
    (snt.select("linear", role="kernel", module=snt.Linear), {"linear/w"}),
]


def network(custom_getter=None):
    def build(x):
        return snt.Linear(2, name="head")(snt.LayerNorm()(snt.Linear(3)(x)))

    return built(snt.Module(build, custom_getter))


@pytest.mark.parametrize(("selector", "chosen"), SELECTIONS, ids=[repr(x) for x, _ in SELECTIONS])
def test_every_use_of_a_selector_agrees(selector, chosen, tmp_path):
    frozen = {selector: getters.non_trainable}
    assert set(trainable_paths(network(frozen))) == EVERYTHING - chosen

    model = network()
    adapted = snt.adapt(model, {selector: getters.stop_gradient, ...: getters.non_trainable})
    assert set(trainable_paths(adapted)) == chosen

    with tf.GradientTape() as tape, snt.use_getter({selector: getters.stop_gradient}):
        outputs = model(X)
    gradients = tape.gradient(outputs, snt.variables_by_path(model))
    assert {path for path, each in gradients.items() if each is None} == chosen

    file = snt.save_weights(model, tmp_path / "part.safetensors", select=selector)
    assert set(snt.load_weights(network(), file, strict=False)) == EVERYTHING - chosen


def test_the_rest_goes_to_the_ellipsis():
    model = mlp(custom_getter={"linear_0/w": getters.stop_gradient, ...: doubled})
    v = shake(model)
    hidden = tf.tanh(X @ v["linear_0/w"] + 2 * v["linear_0/b"])
    close(model(X), 2 * (hidden @ v["linear_1/w"] + v["linear_1/b"]))
