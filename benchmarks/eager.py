"""Eager calls, where the framework's own overhead shows. All work on 32 rows of 64 numbers.

Sestet is behind Sonnet 2 for a user's module and under a getter. A call enters the module's scope,
keeps its record and looks up each variable, whereas Sonnet 2 keeps its variables in attributes.
Sonnet 2 also constructs nothing in a call, and has no getter to run.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import sonnet
import tensorflow as tf

import sestet as snt
from timing import OURS, Result, assign, race, random_arrays

LAYERS, WIDTH, BATCH = 8, 64, 32


def _mlps(x: tf.Tensor) -> dict[str, tuple[Callable[..., Any], list[Any]]]:
    """Each library's MLP, and its variables in the order w, b, w, b."""
    values = random_arrays(*[(WIDTH, WIDTH), (WIDTH,)] * LAYERS)
    ours, theirs = snt.nets.MLP([WIDTH] * LAYERS), sonnet.nets.MLP([WIDTH] * LAYERS)
    dense = [keras.layers.Dense(WIDTH, "relu") for _ in range(LAYERS - 1)]
    model = keras.Sequential([*dense, keras.layers.Dense(WIDTH)])

    ours(x), theirs(x), model(x)
    mlps = {
        OURS: (ours, [v for layer in ours.layers for v in (layer.w, layer.b)]),
        "Sonnet 2": (theirs, [v for layer in theirs.submodules for v in (layer.w, layer.b)]),
        "Keras": (model, model.weights),
    }
    for _, variables in mlps.values():
        assign(variables, values)
    return mlps


def mlp(budget: float) -> Iterator[Result]:
    """An MLP of 8 layers of 64 units, without and with gradients."""
    (x,) = random_arrays((BATCH, WIDTH))
    mlps, peers = _mlps(x), ("Sonnet 2", "Keras")

    def gradients(network: Callable[..., Any], variables: list[Any]) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(network(x))
        return tape.gradient(loss, variables)

    forward = {name: lambda net=net: net(x) for name, (net, _) in mlps.items()}
    backward = {name: lambda pair=pair: gradients(*pair) for name, pair in mlps.items()}
    yield race("eager MLP, forward", forward, peers, 1.0, budget)
    yield race("eager MLP, with gradients", backward, peers, 1.0, budget)


class _Ours(snt.AbstractModule):
    def _build(self, x: tf.Tensor) -> tf.Tensor:
        w = self.add_variable("w", [x.shape[-1], WIDTH], initializer=tf.ones)
        return tf.matmul(x, w) + self.add_variable("b", [WIDTH], initializer=tf.ones)


class _Theirs(sonnet.Module):
    @sonnet.once
    def _initialize(self, x: tf.Tensor) -> None:
        self.w = tf.Variable(tf.ones([x.shape[-1], WIDTH]))
        self.b = tf.Variable(tf.ones([WIDTH]))

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        self._initialize(x)
        return tf.matmul(x, self.w) + self.b


def own_module(budget: float, work: str = "eager module of your own") -> Result:
    """A linear layer that a user wrote."""
    (x,) = random_arrays((BATCH, WIDTH))
    ours, theirs = _Ours(), _Theirs()
    contenders = {OURS: lambda: ours(x), "Sonnet 2": lambda: theirs(x)}
    return race(work, contenders, ("Sonnet 2",), 1.0, budget)


def own_modules(budget: float) -> Iterator[Result]:
    """`own_module`, alone and among many other modules."""
    yield own_module(budget)
    others = [_Ours() for _ in range(10_000)]
    for other in others:
        other(tf.ones([1, 1]))
    yield own_module(budget, "eager module of your own, 10,000 others alive")


def _five_linears(x: tf.Tensor) -> tf.Tensor:
    for _ in range(5):
        x = snt.Linear(WIDTH)(x)
    return x


def _passing_on(getter: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return getter(*args, **kwargs)


def _against_plain(work: str, ours: Any, theirs: Any, target: float, budget: float) -> Result:
    (x,) = random_arrays((BATCH, WIDTH))
    for module in (ours, theirs):
        module(x)
        assign(module.variables, random_arrays(*(v.shape for v in module.variables)))
    contenders = {OURS: functools.partial(ours, x), "Sonnet 2": functools.partial(theirs, x)}
    return race(work, contenders, ("Sonnet 2",), target, budget)


def children_in_build(budget: float) -> Result:
    """Five `Linear`s that each call constructs anew. Sonnet 2 constructs its five only once."""
    theirs = sonnet.Sequential([sonnet.Linear(WIDTH) for _ in range(5)])
    work = "eager layers constructed in `_build`"
    return _against_plain(work, snt.Module(_five_linears), theirs, 1.0, budget)


def sonnet_1_habits(budget: float) -> Iterator[Result]:
    """`children_in_build`, and an MLP with a getter against Sonnet 2's plain MLP."""
    yield children_in_build(budget)
    sizes = [WIDTH] * LAYERS
    ours, theirs = snt.nets.MLP(sizes, custom_getter=_passing_on), sonnet.nets.MLP(sizes)
    yield _against_plain("eager MLP under a getter that does nothing", ours, theirs, 1.2, budget)
