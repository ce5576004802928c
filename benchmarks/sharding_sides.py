"""A step of Adam on a 2 x 2 mesh, in Sestet and by hand in DTensor, for `processes.started`."""

import functools
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from worker import Works

dtensor = tf.experimental.dtensor
BLOCKS, BATCH, WIDTH, HIDDEN = 4, 256, 512, 2048
DEFAULT, WHOLE = "default spec", dtensor.UNSHARDED
# The layouts of each block's two matrices. Those of the default are what Sestet chooses.
SPECS = {
    DEFAULT: {"up": ["model", "batch"], "down": ["model", "batch"]},
    "tensor parallel": {"up": [WHOLE, "model"], "down": ["model", WHOLE]},
}
SHAPES = {"up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}

Model = Callable[[tf.Tensor], tf.Tensor]
Training = tuple[Model, Sequence[tf.Variable], keras.Optimizer]


def _start(shape: Sequence[int], dtype: tf.DType = tf.float32) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32) / (4 * shape[0]) ** 0.5


def _works(prepare: Callable[[dtensor.Mesh, str, tf.Tensor], Training]) -> Works:
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 4)
    mesh = dtensor.create_mesh({"batch": 2, "model": 2})
    x = dtensor.relayout(32 * _start([BATCH, WIDTH]), dtensor.Layout(["batch", WHOLE], mesh))

    def work(name: str) -> Callable[[], list[float]]:
        with dtensor.default_mesh(mesh):
            model, weights, optimizer = prepare(mesh, name, x)

        @tf.function
        def step(x: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(model(x) ** 2)
            optimizer.apply(tape.gradient(loss, weights), weights)
            return loss

        return dtensor.default_mesh(mesh)(lambda: [float(step(x))])

    return {name: work(name) for name in SPECS}


def sestet() -> Works:
    """Layers with `shard`, and `shard_optimizer`."""
    import sestet as snt  # The other side must run without it.

    linear = functools.partial(snt.Linear, use_bias=False, initializers={"w": _start})

    def blocks(x: tf.Tensor) -> tf.Tensor:
        for number in range(BLOCKS):
            hidden = tf.tanh(linear(HIDDEN, name=f"up_{number}")(x))
            x += linear(WIDTH, name=f"down_{number}")(hidden)
        return x

    def prepare(mesh: dtensor.Mesh, name: str, x: tf.Tensor) -> Training:
        specs = dict.fromkeys(SHAPES) if name == DEFAULT else SPECS[name]
        getters = {layer: snt.custom_getters.shard(mesh, spec) for layer, spec in specs.items()}
        model = snt.Module(blocks, custom_getter=getters)
        model(x)
        optimizer = snt.shard_optimizer(keras.optimizers.Adam(1e-5), model)
        return model, model.trainable_variables, optimizer

    return _works(prepare)


def by_hand() -> Works:
    """`DVariable`s in the same layouts, and Keras's Adam with its slots in them too."""

    def prepare(mesh: dtensor.Mesh, name: str, x: tf.Tensor) -> Training:
        layouts = {SHAPES[key]: dtensor.Layout(spec, mesh) for key, spec in SPECS[name].items()}

        def variable(value: np.ndarray | tf.Tensor) -> dtensor.DVariable:
            return dtensor.DVariable(dtensor.relayout(value, layouts[tuple(value.shape)]))

        pairs = [[variable(_start(shape)) for shape in SHAPES.values()] for _ in range(BLOCKS)]

        def times(x: tf.Tensor, w: dtensor.DVariable) -> tf.Tensor:
            if name != DEFAULT:
                return x @ w
            # Left to itself, DTensor fails to compile the products with a matrix split both ways.
            rows, columns = (
                dtensor.Layout([WHOLE, each], mesh) for each in w.layout.sharding_specs
            )
            product = dtensor.relayout(dtensor.relayout(x, rows) @ w, columns)
            return dtensor.relayout(product, dtensor.Layout(["batch", WHOLE], mesh))

        def model(x: tf.Tensor) -> tf.Tensor:
            for up, down in pairs:
                x += times(tf.tanh(times(x, up)), down)
            return x

        weights, optimizer = tf.nest.flatten(pairs), keras.optimizers.Adam(1e-5)
        with tf.variable_creator_scope(lambda _, initial_value, **__: variable(initial_value())):
            optimizer.build(weights)
        return model, weights, optimizer

    return _works(prepare)
