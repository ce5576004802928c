"""Getters and reports go by a variable's role, whatever its name."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt

getters = snt.custom_getters


class Misnamed(snt.AbstractModule):
    def _build(self, dtype=tf.float32):
        return [
            self.add_variable("b", [3, 2], dtype, role="kernel"),
            self.add_variable("table", [3, 2], dtype, trainable=False, role="embedding"),
            self.add_variable("offsets", [3, 2], dtype, role="bias"),
            self.add_variable("gains", [3, 2], dtype, role="scale"),
            self.add_variable("w", [3, 2], dtype, role="state"),
        ]


@pytest.mark.parametrize(
    ("getter", "suffixes"),
    [
        (getters.lora(1), ["_lora_a", "_lora_b"]),
        (getters.weight_norm(), ["_length"]),
        (getters.spectral_norm(), ["_u0"]),
    ],
    ids=repr,
)
def test_only_kernels_and_embeddings_are_changed(mode, getter, suffixes):
    module = Misnamed(custom_getter=getter)
    mode.run(module)
    added = snt.variables_by_path(module).keys() - {"b", "table", "offsets", "gains", "w"}
    assert added == {name + suffix for name in ("b", "table") for suffix in suffixes}


def test_state_keeps_its_type_starts_at_zero_and_is_reported_as_state():
    module = Misnamed(custom_getter=getters.mixed_precision())
    assert not module(tf.float16)[-1].numpy().any()
    narrow = [path for path, v in snt.variables_by_path(module).items() if v.dtype == tf.float16]
    assert narrow == ["w"]
    rows = str(snt.summary(module, tf.float16)).splitlines()
    assert [row.split()[1] for row in rows if row.endswith("state")] == ["w"]
    assert [row.split()[1] for row in rows if "frozen" in row] == ["table"]


def test_a_built_in_kernel_that_an_inner_getter_froze_is_still_a_kernel():
    def build(x):
        return snt.GRU(2, custom_getter=getters.non_trainable)(x, x)

    module = snt.Module(build, getters.spectral_norm())
    module(tf.ones([1, 2]))
    assert "gru/uz_u0" in snt.variables_by_path(module)


class Heads(snt.AbstractModule):
    """A kernel of `[heads, inputs, size]`, as the matrix that it stands for."""

    def _build(self):
        w = self.add_variable("w", [2, 5, 3], output_axes=(0, 2))
        return tf.reshape(tf.transpose(w, [1, 0, 2]), [5, 6])


def test_getters_follow_the_output_axes():
    normalised = Heads(custom_getter=getters.spectral_norm(num_iters=200))
    assert np.linalg.norm(normalised(), 2) == pytest.approx(1, abs=1e-3)

    scaled = Heads(custom_getter=getters.weight_norm())
    scaled()
    snt.variables_by_path(scaled)["w_length"].assign([[1, 2, 3], [4, 5, 6]])
    np.testing.assert_allclose(np.linalg.norm(scaled(), axis=0), np.arange(1, 7), rtol=1e-5)

    adapted = Heads(custom_getter=getters.lora(1))
    before, (_, a, b) = adapted(), adapted.variables
    expected = before + a @ b.assign(tf.range(6.0)[None])
    np.testing.assert_allclose(adapted(), expected, atol=1e-6)
    np.testing.assert_allclose(snt.merged(adapted)(), expected, atol=1e-6)


@pytest.mark.parametrize(("axis", "shapes"), [(-1, [(2,), (3,)]), (None, [(5,), (2, 3)])])
def test_weight_norm_takes_the_output_axes_of_built_in_convolutions_on_request(axis, shapes):
    layers = [
        snt.Conv2DTranspose(5, kernel_shape=2, custom_getter=getters.weight_norm(axis)),
        snt.DepthwiseConv2D(3, 2, custom_getter=getters.weight_norm(axis)),
    ]
    for layer in layers:
        layer(tf.ones([1, 4, 4, 2]))
    assert [snt.variables_by_path(layer)["w_length"].shape for layer in layers] == shapes


def test_a_users_getter_gets_the_arguments_of_get_variable_and_no_more():
    seen = []

    def getter(get, **kwargs):
        seen.append(set(kwargs))
        return get(**kwargs)

    Misnamed(custom_getter=getter)()
    snt.Module(lambda: tf.compat.v1.get_variable("w", []), getter)()
    assert all(keys == seen[-1] for keys in seen)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"role": "weight"}, ValueError, "m/w: role must be one of"),
        ({"output_axes": 2}, ValueError, "m/w: output_axes must name some of the variable's 2"),
        ({"output_axes": "last"}, TypeError, "m/w: output_axes must be one or more integers"),
    ],
)
def test_misuse(options, error, message):
    with pytest.raises(error, match=message):
        Misnamed(name="m").add_variable("w", [3, 2], **options)
