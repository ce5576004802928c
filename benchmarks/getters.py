"""What a getter costs in a `tf.function`: LoRA against its factors by hand, and in an unroll."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

import sestet as snt
from timing import OURS, Result, assign, race, random_arrays

WIDTH, DEPTH, RANK, VOCABULARY = 1024, 4, 8, 50_000
BY_HAND, PLAIN = "hand-written", "plain"


def _step(
    network: Callable[[tf.Tensor], tf.Tensor], variables: Sequence[tf.Variable], x: tf.Tensor
) -> Callable[[], tf.Tensor]:
    """A step of gradient descent, which returns the loss."""

    @tf.function
    def step(x: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(network(x) ** 2)
        for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
            variable.assign_sub(1e-4 * gradient)
        return loss

    step(x)  # So the loss that the contenders have to agree on shows their gradients too.
    return lambda: step(x)


def lora_step(rows: int, budget: float) -> Result:
    """Gradient descent on adapters of rank 8, for four layers of 1,024 units."""
    x = np.sqrt(rows) * random_arrays((rows, WIDTH))[0]
    mlp = snt.nets.MLP([WIDTH] * DEPTH)
    mlp(x)
    mlp = snt.adapt(mlp, snt.custom_getters.lora(RANK))
    assign(mlp.trainable_variables, random_arrays(*[(WIDTH, RANK), (RANK, WIDTH)] * DEPTH))
    own = {k: tf.Variable(v, "_lora_" in k) for k, v in snt.variables_by_path(mlp).items()}

    def by_hand(x: tf.Tensor) -> tf.Tensor:
        for layer in range(DEPTH):
            w, bias, a, b = (own[f"linear_{layer}/{k}"] for k in ("w", "b", "w_lora_a", "w_lora_b"))
            x = tf.nn.relu(x) if layer else x
            x = tf.nn.bias_add(x @ w + x @ a @ b, bias)
        return x

    steps = {
        OURS: _step(mlp, mlp.trainable_variables, x),
        BY_HAND: _step(by_hand, [v for v in own.values() if v.trainable], x),
    }
    return race(f"training step, LoRA, batch {rows}", steps, (BY_HAND,), 1.05, budget)


def _lora_embed(budget: float) -> Result:
    ids = tf.constant(np.random.default_rng(0).integers(VOCABULARY, size=(8, 128)))
    embeds = {name: snt.Embed(VOCABULARY, 256) for name in (OURS, PLAIN)}
    for embed in embeds.values():
        embed(ids)
    embeds[OURS] = snt.adapt(embeds[OURS], snt.custom_getters.lora(RANK))
    assign(embeds[OURS].trainable_variables, random_arrays((VOCABULARY, RANK), (RANK, 256)))
    snt.load_weights(embeds[PLAIN], snt.effective_weights(embeds[OURS]))
    runs = {name: lambda f=tf.function(embed): f(ids) for name, embed in embeds.items()}  # noqa: B008
    return race(f"LoRA `Embed` of {VOCABULARY:,} rows", runs, (PLAIN,), 2, budget)


def _normalised_lstm(steps: int, batch: int, inputs: int, units: int, budget: float) -> Result:
    x = np.sqrt(steps * batch) * random_arrays((steps, batch, inputs))[0]
    cores = {OURS: snt.LSTM(units, custom_getter=snt.custom_getters.weight_norm())}
    cores[PLAIN] = snt.LSTM(units)
    for core in cores.values():
        core(x[0], core.initial_state(batch))
    snt.load_weights(cores[PLAIN], snt.effective_weights(cores[OURS]))

    def passes(core: snt.LSTM) -> Callable[[], Any]:
        @tf.function
        def run(x: tf.Tensor) -> Any:
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(
                    snt.dynamic_unroll(core, x, core.initial_state(batch))[0] ** 2
                )
            return loss, tape.gradient(loss, snt.variables_by_path(core))

        return lambda: run(x)

    def shared(contender: str, result: Any) -> dict[str, tf.Tensor]:
        return {"loss": result[0], "b_gates": result[1]["b_gates"]}

    work = f"LSTM under `weight_norm`, {steps} steps, batch {batch}, {units} units"
    runs = {name: passes(core) for name, core in cores.items()}
    return race(work, runs, (PLAIN,), 1.15, budget, shared)


def adapted_models(budget: float) -> Iterator[Result]:
    """`lora_step`, a look-up of 1,024 ids with an adapter of rank 8, and unrolls with gradients."""
    for rows in 8, 128, 512:
        yield lora_step(rows, budget)
    yield _lora_embed(budget)
    for sizes in (100, 32, 128, 256), (200, 16, 32, 64):
        yield _normalised_lstm(*sizes, budget)
