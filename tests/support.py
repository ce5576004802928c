"""Runs one piece of model code in a graph, eagerly, in `tf.function` and under XLA.

A test that takes the `mode` fixture runs four times:

    def test_output_size(mode):
        linear = snt.Linear(3)
        assert mode.run(linear, np.ones((2, 5), np.float32)).shape == (2, 3)

`@in_modes("graph", "eager")` narrows that, and `with Mode("graph") as mode:` needs no fixture.
"""

import contextlib

import numpy as np
import pytest
import tensorflow as tf

MODES = ("graph", "eager", "function", "xla")


def in_modes(*names):
    """Marks a test that takes the `mode` fixture to run in these modes only."""
    return pytest.mark.parametrize("mode", names, indirect=True)


def assert_alike(actual, expected, atol):
    """Asserts equal shapes and types, and close values. NumPy 1 has no `strict` to do that."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, atol=atol)


class Mode:
    """A way to run TensorFlow code. In graph mode, entering it opens a new graph and session.

    Construct modules inside the `with` block, but outside the function that is run: `tf.function`
    traces that twice.
    """

    def __init__(self, name):
        if name not in MODES:
            raise ValueError(f"The mode must be one of {MODES}, but got {name!r}.")
        self.name = name
        self.session = None
        self._initialized = set()
        self._exits = contextlib.ExitStack()

    def __repr__(self):
        return f"Mode({self.name!r})"

    def __enter__(self):
        if self.name == "graph":
            self._exits.enter_context(tf.Graph().as_default())
            self.session = self._exits.enter_context(tf.compat.v1.Session())
        return self

    def __exit__(self, *exception):
        self._exits.close()

    def run(self, function, *inputs, unknown_batch=False):
        """Returns `function(*inputs)` as NumPy values. The inputs are (nests of) NumPy values."""
        return self.compile(function, unknown_batch=unknown_batch)(*inputs)

    def compile(self, function, *, unknown_batch=False):
        """Returns `function` from NumPy to NumPy, built on its first call and rerun on later ones.

        With `unknown_batch`, it is built without knowing the inputs' first dimension.
        """
        built = None

        def spec(tensor):
            hide = unknown_batch and tensor.ndim > 0
            return tf.TensorSpec((None, *tensor.shape[1:]) if hide else tensor.shape, tensor.dtype)

        def call(*inputs):
            nonlocal built
            arrays = tf.nest.map_structure(_as_array, inputs)
            if built is None:
                built = self._build(function, tf.nest.map_structure(spec, arrays))
            return built(arrays)

        return call

    def evaluate(self, values):
        """Returns a nest of variables, or of tensors made outside `run`, as NumPy values."""
        return self._fetch(values, feeds={})

    def assign(self, variable, value):
        """Sets a variable now."""
        self.evaluate(variable.assign(value))

    def _build(self, function, specs):
        if self.name == "graph":
            holders = tf.nest.map_structure(
                lambda spec: tf.compat.v1.placeholder(spec.dtype, spec.shape), specs
            )
            outputs = function(*holders)
            fed = tf.nest.flatten(holders)
            return lambda arrays: self._fetch(
                outputs, dict(zip(fed, tf.nest.flatten(arrays), strict=True))
            )

        def step(*inputs):
            return function(*inputs)

        if self.name != "eager":
            step = tf.function(step, input_signature=specs, jit_compile=self.name == "xla")
        return lambda arrays: self.evaluate(step(*tf.nest.map_structure(tf.constant, arrays)))

    def _fetch(self, values, feeds):
        flat = tf.nest.flatten(values)
        tensors = {i: tf.convert_to_tensor(x) for i, x in enumerate(flat) if tf.is_tensor(x)}
        if self.session is None:
            arrays = {i: tensor.numpy() for i, tensor in tensors.items()}
        else:
            self._initialize_new_variables()
            operations = [x for x in flat if isinstance(x, tf.Operation)]
            arrays, _ = self.session.run((tensors, operations), feeds)
        return tf.nest.pack_sequence_as(values, [arrays.get(i, x) for i, x in enumerate(flat)])

    def _initialize_new_variables(self):
        variables = tf.compat.v1.global_variables() + tf.compat.v1.local_variables()
        new = [v.initializer for v in variables if v.initializer not in self._initialized]
        if new:
            self.session.run(new)
            self._initialized.update(new)


def _as_array(value):
    """Python numbers get TensorFlow's default types, not NumPy's."""
    defaults = {float: np.float32, int: np.int32}
    return np.asarray(value, defaults.get(type(value)))
