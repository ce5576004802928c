"""What `LayerStack` saves in compiling and costs in running, and what `transform` costs."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

import sestet as snt
from timing import OURS, Result, race, random_arrays, summarise

DEPTH, WIDTH, ROWS = 48, 128, 256
UNROLLED, MODULE = "separate layers", "the module"


class _Block(snt.AbstractModule):
    def _build(self, x: tf.Tensor) -> tf.Tensor:
        return x + snt.nets.MLP([4 * WIDTH, WIDTH], tf.nn.gelu)(snt.LayerNorm()(x)) / DEPTH


def _gradients(model: snt.AbstractModule) -> Callable[[tf.Tensor], Any]:
    """A new function, of which nothing is traced or compiled yet."""
    weights = snt.variables_by_path(model)

    @tf.function(jit_compile=True)
    def step(x: tf.Tensor) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(x) ** 2)
        return loss, tape.gradient(loss, weights)

    return step


def _as_a_stack(contender: str, result: Any) -> dict[str, Any]:
    loss, gradients = result
    if contender == UNROLLED:
        paths = [path.removeprefix("layers/0/") for path in gradients if "/0/" in path]
        gradients = {
            f"block/{path}": tf.stack([gradients[f"layers/{i}/{path}"] for i in range(DEPTH)])
            for path in paths
        }
    return {"loss": loss, **gradients}


def layer_stack(budget: float) -> Iterator[Result]:
    """The loss and gradients of 48 residual blocks of width 128, as one loop and as 48 modules.

    The first row is the time to trace them and compile them with XLA, and the second to run them.
    """
    x = 16 * random_arrays((ROWS, WIDTH))[0]
    stack = snt.LayerStack(lambda: _Block(name="block"), DEPTH)
    layers = [_Block() for _ in range(DEPTH)]
    models = {OURS: stack, UNROLLED: snt.Sequential(layers)}
    for model in models.values():
        model(x)
    for path, rows in snt.variables_by_path(stack).items():
        for index, layer in enumerate(layers):
            snt.variables_by_path(layer)[path.removeprefix("block/")].assign(rows[index])

    times: dict[str, list[float]] = {name: [] for name in models}
    steps = {}
    for _ in range(3):
        for name, model in models.items():
            start, steps[name] = time.perf_counter(), _gradients(model)
            # Compiling is timed apart from the first run, which would hide it in the stack's case.
            steps[name].experimental_get_compiler_ir(x)("optimized_hlo")
            times[name].append(time.perf_counter() - start)
    yield summarise(f"`LayerStack` of {DEPTH}, compiling", times, (UNROLLED,), 0.2)
    runs = {name: lambda step=step: step(x) for name, step in steps.items()}
    yield race(f"`LayerStack` of {DEPTH}, gradients", runs, (UNROLLED,), 1.15, budget, _as_a_stack)


def pure_function(budget: float) -> Iterator[Result]:
    """Four such blocks under XLA, with their weights as arguments and as variables.

    Passing the weights as arguments costs relatively more on smaller batches.
    """

    def network(x: tf.Tensor) -> tf.Tensor:
        return snt.Sequential([_Block(name="block") for _ in range(4)])(x)

    x, module, model = (
        32 * random_arrays((4 * ROWS, WIDTH))[0],
        snt.Module(network),
        snt.transform(network),
    )
    params, state = model.init(0, x)
    module(x)
    for path, variable in snt.variables_by_path(module).items():
        variable.assign(params[path])
    apply = tf.function(lambda params, x: model.apply(params, state, None, x)[0], jit_compile=True)
    call = tf.function(module, jit_compile=True)
    runs = {OURS: lambda: apply(params, x), MODULE: lambda: call(x)}
    yield race(f"compiled `apply` of a transform, {len(x):,} rows", runs, (MODULE,), 1.05, budget)
