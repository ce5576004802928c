"""Trains a shift-reduce network to evaluate nested expressions such as ((3 + 9) * (4 - 7)) mod 10.

The network reads an expression in postfix order. A digit shifts its vector onto a stack, and an
operator reduces the top two vectors to one. Each example has a stack of its own in one batched
variable, so trees of different shapes share a batch. Only the final answer is ever taught.
"""

import collections
import operator
import os
import random
from collections.abc import Iterator, Sequence

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf
import tqdm
from absl import app, flags, logging

import sestet as snt

STEPS = flags.DEFINE_integer("steps", 1000, "Training steps.", lower_bound=1)
BATCH_SIZE = flags.DEFINE_integer("batch_size", 128, "Expressions in a step.", lower_bound=1)
LEARNING_RATE = flags.DEFINE_float("learning_rate", 1e-2, "Adam's first step size.", lower_bound=0)
MODULUS = flags.DEFINE_integer("modulus", 10, "Arithmetic wraps around at this.", lower_bound=2)
OPERATORS = flags.DEFINE_integer("operators", 6, "The most in one expression.", lower_bound=3)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the weights and the expressions.", lower_bound=0)

ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
SIGNS = list(ARITHMETIC)
PADDING = -1  # The tokens after it are the operators, and then the digits.
TEST_SIZE, COMPARED = 1000, 50

Tree = int | tuple[str, "Tree", "Tree"]


def random_tree(generator: random.Random, operators: int) -> Tree:
    """An expression of any shape with this many operators."""
    if operators == 0:
        return generator.randrange(MODULUS.value)
    on_left = generator.randrange(operators)
    left, right = random_tree(generator, on_left), random_tree(generator, operators - 1 - on_left)
    return generator.choice(SIGNS), left, right


def answer(tree: Tree) -> int:
    """The right value of an expression."""
    if isinstance(tree, int):
        return tree
    sign, left, right = tree
    return ARITHMETIC[sign](answer(left), answer(right)) % MODULUS.value


def written(tree: Tree) -> str:
    """An expression as people write it."""
    if isinstance(tree, int):
        return str(tree)
    sign, left, right = tree
    return f"({written(left)} {sign} {written(right)})"


def postfix(tree: Tree) -> list[int]:
    """The tokens of an expression, each operator after its operands."""
    if isinstance(tree, int):
        return [len(SIGNS) + tree]
    sign, left, right = tree
    return [*postfix(left), *postfix(right), SIGNS.index(sign)]


def as_batch(trees: Sequence[Tree]) -> tuple[np.ndarray, np.ndarray]:
    """The padded tokens of the trees, and their answers."""
    tokens = np.full((len(trees), 2 * OPERATORS.value + 1), PADDING, np.int32)
    for row, sequence in zip(tokens, map(postfix, trees), strict=True):
        row[: len(sequence)] = sequence
    return tokens, np.array([answer(tree) for tree in trees], np.int32)


def training_trees(generator: random.Random, held_out: set[Tree]) -> Iterator[Tree]:
    """Yields expressions of all sizes without end, and none that is held out."""
    while True:
        tree = random_tree(generator, generator.randint(1, OPERATORS.value))
        if tree not in held_out:
            yield tree


class TreeNetwork(snt.AbstractModule):
    """Gives each digit a vector, and each operator a way to make one vector of two."""

    def __init__(self, modulus: int, size: int = 32, name: str = "tree_network") -> None:
        super().__init__(name=name)
        self._size = size
        self._token_count = len(SIGNS) + modulus
        with snt.scope_of(self):
            self._compose = snt.nets.MLP([4 * size, size])
            self._normalize = snt.LayerNorm()
            self._read_out = snt.Linear(modulus)

    def _build(self, tokens: tf.Tensor) -> tf.Tensor:
        """Maps `[batch, length]` tokens to logits, with all examples in step."""
        batch_size, length = tf.shape(tokens)[0], tokens.shape[1]
        stack = snt.batched.TensorFlowBackend().create_variable(
            "operands",
            snt.batched.VariableAllocation.FULL,
            (tf.float32, [self._size]),
            max_stack_depth=length // 2 + 2,  # All digits, above the zeros that it starts with.
            batch_size=batch_size,
        )
        vectors = self._embed(tokens)
        for position in tf.range(length):
            token, vector = tokens[:, position], vectors[:, position]
            shifts = token >= len(SIGNS)
            reduces = (token != PADDING) & ~shifts
            right = stack.read()
            stack = stack.pop(reduces)
            stack = stack.update(self._reduce(vector, stack.read(), right), reduces)
            stack = stack.push(shifts).update(vector, shifts)
        return self._read_out(stack.read())

    def one_tree(self, tree: Tree) -> tf.Tensor:
        """The logits of one expression, by plain recursion and with no stack."""
        return self._read_out(self._vector(tree))[0]

    def _vector(self, tree: Tree) -> tf.Tensor:
        vector = self._embed(tf.constant(postfix(tree)[-1:]))
        if isinstance(tree, int):
            return vector
        return self._reduce(vector, self._vector(tree[1]), self._vector(tree[2]))

    def _embed(self, tokens: tf.Tensor) -> tf.Tensor:
        shape, normal = [self._token_count, self._size], tf.random_normal_initializer(stddev=1.0)
        table = self.add_variable("embeddings", shape, initializer=normal)
        return tf.one_hot(tokens, self._token_count) @ table

    def _reduce(self, sign: tf.Tensor, left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
        return self._normalize(self._compose(tf.concat([sign, left, right], axis=1)))


def train(model: TreeNetwork, trees: Iterator[Tree]) -> None:
    """Fits the model to the answers of the trees."""
    rate = tf.keras.optimizers.schedules.CosineDecay(LEARNING_RATE.value, STEPS.value)
    optimizer = tf.keras.optimizers.Adam(rate, global_clipnorm=1.0)

    @tf.function
    def step(tokens: tf.Tensor, answers: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(answers, model(tokens))
            loss = tf.reduce_mean(losses)
        variables = model.trainable_variables
        optimizer.apply(tape.gradient(loss, variables), variables)
        return loss

    model(as_batch([next(trees)])[0])  # With all variables made, the step is traced only once.
    optimizer.build(model.trainable_variables)
    with tqdm.trange(STEPS.value, desc="training", unit="step", mininterval=0.5) as bar:
        for _ in bar:
            loss = step(*as_batch([next(trees) for _ in range(BATCH_SIZE.value)]))
            bar.set_postfix(loss=f"{loss:.4f}", refresh=False)


def report(model: TreeNetwork, trees: Sequence[Tree]) -> None:
    """Prints how well the model does, and how close its two ways of evaluating are."""
    tokens, answers = as_batch(trees)
    logits = model(tokens).numpy()
    predicted = logits.argmax(axis=1)
    for tree, guess in zip(trees[:5], predicted, strict=False):
        print(f"{written(tree)} mod {MODULUS.value} = {answer(tree)}; the network says {guess}")
    singly = np.stack([model.one_tree(tree) for tree in trees[:COMPARED]])
    ((_, most_common),) = collections.Counter(answers).most_common(1)
    print(f"batched against one at a time: {np.abs(logits[:COMPARED] - singly).max():.1e}")
    print(f"most common answer: {most_common / len(trees):.4f}")
    print(f"test accuracy: {np.mean(predicted == answers):.4f}")


def main(argv: list[str]) -> None:
    """Runs the demo."""
    if len(argv) > 1:
        raise app.UsageError(f"unexpected argument {argv[1]!r}")
    logging.set_verbosity(logging.WARNING)
    tf.random.set_seed(SEED.value)
    generator = random.Random(SEED.value)
    # Smaller expressions are so few that the network needs all of them to learn its tables.
    test = [random_tree(generator, generator.randint(3, OPERATORS.value)) for _ in range(TEST_SIZE)]
    model = TreeNetwork(MODULUS.value)
    train(model, training_trees(generator, held_out=set(test)))
    report(model, test)


if __name__ == "__main__":
    app.run(main)
