"""Constrained optimisation by gradient descent, with Lagrange multipliers."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import tensorflow as tf

from .. import errors, initializers
from .._core import lookup, meshes, runtime_checks
from .._core.hints import DTypeLike, Initializer, Scalar, TensorLike
from .._core.private_tf import tf_graphs, tf_variables
from ..initializers import PartitionInfo
from ..transforms import gradients
from .trainable_variable import TrainableVariable

LAGRANGE_MULTIPLIERS = "Lagrange Multipliers"  # The graph collection of their variables.

Range = Sequence[TensorLike] | None


def get_lagrange_multiplier(
    shape: Iterable[int] = (),
    rate: Scalar = 1.0,
    initializer: Initializer | TensorLike = 1.0,
    maximize: bool = True,
    valid_range: Range = None,
    name: str = "lagrange_multiplier",
) -> tf.Tensor:
    """A positive multiplier that grows as an optimizer minimises, since its gradient is reversed.

    It is `softplus(w) ** 2` for a new float32 variable `w`. Call this in a module's `_build` to
    get the same variable on every call, which eager code and `tf.function` need.

    Args:
        shape: Its shape.
        rate: A factor on its gradient, and so on its learning rate.
        initializer: Its first value, above 0, or an initializer that gives it. None stands for 1.
        maximize: With False the multiplier is negated, for use in an objective to maximise.
        valid_range: The lowest and highest value. Beyond them only gradients that lead back pass.
        name: The name of the variable's scope.

    >>> penalty = snt.Module(lambda excess: snt.get_lagrange_multiplier(initializer=2.0) * excess)
    >>> with tf.GradientTape() as tape:
    ...     loss = penalty(3.0)
    >>> round(float(loss), 3), bool(tape.gradient(loss, penalty.variables)[0] < 0)
    (6.0, True)
    """
    problem = f"{name}: a multiplier that starts at 0 can never move. Start above it, as at 0.01."
    if not callable(initializer) and np.any(np.equal(tf.get_static_value(initializer), 0)):
        raise ValueError(f"{problem} The initializer is {initializer!r}.")
    shape = tuple(shape)
    given = as_initializer(initializer, shape, name)

    def positive(shape: Sequence[int], dtype: DTypeLike = tf.float32) -> tf.Tensor:
        values = tf.convert_to_tensor(given(shape, dtype=dtype))
        return runtime_checks.checked(values, values > 0, problem)

    return new_multiplier(shape, rate, positive, maximize, valid_range, name)


def new_multiplier(
    shape: tuple[int, ...],
    rate: Scalar,
    initializer: Initializer,
    maximize: bool,
    valid_range: Range,
    name: str,
) -> tf.Tensor:
    """`get_lagrange_multiplier`, which starts at whatever `initializer` gives."""
    bounds = None if valid_range is None else _checked_range(valid_range, name)
    start = _weight_initializer(initializer, shape)
    weight = TrainableVariable(shape, initializers={"w": start}, name=name)()
    if tf_graphs.can_defer():
        tf.compat.v1.add_to_collection(LAGRANGE_MULTIPLIERS, weight)
    multiplier = gradients.scale_gradient(tf.square(meshes.softplus(weight)), -rate)
    if bounds is not None:
        multiplier = _keep_within(multiplier, *bounds)
    return multiplier if maximize else -multiplier


def _checked_range(valid_range: Sequence[TensorLike], owner: str) -> Sequence[TensorLike]:
    problem = f"{owner}: valid_range must be (lowest, highest), but got {valid_range!r}."
    if len(valid_range) != 2:
        raise TypeError(problem)
    low, high = valid_range
    if low is None or high is None:
        raise ValueError(f"{problem} Use math.inf for an open end.")
    if not (tf.is_tensor(low) or tf.is_tensor(high)) and np.any(np.greater(low, high)):
        raise ValueError(problem)
    return low, high


def as_initializer(
    given: Initializer | TensorLike, shape: tuple[int, ...], owner: str
) -> Initializer:
    """An initializer of the multiplier's value, from what the user gave for it."""
    if callable(given):
        return lookup.for_new_variable(given)
    if given is None:
        return initializers.ones
    value = tf.get_static_value(given) if tf.is_tensor(given) else np.asarray(given)
    if value is None or value.dtype.kind not in "iuf":
        raise TypeError(
            f"{owner}: initializer must be a constant or an initializer, but got {given!r}."
        )
    if not np.all(value >= 0):
        raise ValueError(f"{owner}: a multiplier is positive, but initializer is {given!r}.")
    return lookup.from_value(value.astype(np.float32), shape, tf.float32)[-1]


def _weight_initializer(initializer: Initializer, full_shape: tuple[int, ...]) -> Initializer:
    """Starts `w` where the multiplier has the value that `initializer` gives."""

    def initialize(
        shape: Sequence[int],
        dtype: DTypeLike = tf.float32,
        partition_info: PartitionInfo | None = None,
    ) -> tf.Tensor:
        root = tf.sqrt(initializer(full_shape, dtype=dtype))
        whole = root + tf.math.log(-tf.math.expm1(-root))
        return tf_variables.part_of(whole, shape, partition_info)

    return initialize


def _keep_within(value: tf.Tensor, low: TensorLike, high: TensorLike) -> tf.Tensor:
    low, high = tf.cast(low, value.dtype), tf.cast(high, value.dtype)

    @tf.custom_gradient
    def clip(inner: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        def towards_range(gradient: tf.Tensor) -> tf.Tensor:
            # `scale_gradient` reverses this gradient later, so the multiplier moves along it.
            strays = tf.where(gradient > 0, inner > high, inner < low)
            return tf.where(strays, tf.zeros_like(gradient), gradient)

        return tf.clip_by_value(inner, low, high), gradients.owned_by_graph(towards_range)

    return clip(value)


class OptimizationConstraints:
    """Collects inequalities. Calling it gives the penalty to add to a loss that is minimised.

    Each element of an inequality gets a multiplier from `get_lagrange_multiplier`, which
    describes `rate`, `valid_range` and `initializer`. Those given here are the defaults for all
    inequalities. Outside graph mode, use the collection within a module's `_build`.

    >>> def penalty(x):
    ...     return snt.OptimizationConstraints().add_leq(x, 1.0).add_geq(x, 0.0, initializer=0.5)()
    >>> round(float(snt.Module(penalty)(tf.constant(4.0))), 3)  # 1 * (4 - 1) + 0.5 * (0 - 4)
    1.0
    """

    _get_multiplier = staticmethod(get_lagrange_multiplier)

    def __init__(self, rate: Scalar = 1.0, valid_range: Range = None) -> None:
        self._rate = rate
        self._valid_range = valid_range
        self._constraints: list[tf.Tensor] = []
        self._lagrange_multipliers: list[tf.Tensor] = []

    def __call__(self) -> tf.Tensor:
        """The sum of each multiplier times its constraint."""
        terms = [
            tf.reduce_sum(tf.cast(multiplier, excess.dtype) * excess)
            for multiplier, excess in zip(self.lagrange_multipliers, self.constraints, strict=True)
        ]
        return tf.add_n(terms) if terms else tf.zeros([])

    @property
    def constraints(self) -> list[tf.Tensor]:
        """By how much each inequality fails: negative where it holds."""
        return self._constraints

    @property
    def lagrange_multipliers(self) -> list[tf.Tensor]:
        """The multiplier of each inequality."""
        return self._lagrange_multipliers

    def add(
        self,
        expression: tf.Tensor,
        rate: Scalar | None = None,
        valid_range: Range = None,
        initializer: Initializer | TensorLike = None,
    ) -> "OptimizationConstraints":
        """Adds a comparison such as `x <= 1`, in a graph or a `tf.function`. Returns `self`."""
        if isinstance(expression, tf.Tensor) and not tf.is_symbolic_tensor(expression):
            raise errors.NotSupportedError(
                "OptimizationConstraints.add: an eager comparison does not remember its operands. "
                "Write add_leq(x, y) for add(x <= y), and add_geq(x, y) for add(x >= y)."
            )
        kind = expression.op.type if tf.is_symbolic_tensor(expression) else None
        if kind not in ("Less", "LessEqual", "Greater", "GreaterEqual"):
            raise TypeError(
                "OptimizationConstraints.add takes a comparison of tensors by <, <=, > or >=, but "
                f"got {expression!r}."
            )
        lhs, rhs = expression.op.inputs
        add = self.add_leq if kind.startswith("Less") else self.add_geq
        return add(lhs, rhs, rate, valid_range, initializer)

    def add_leq(
        self,
        lhs: TensorLike,
        rhs: TensorLike = 0.0,
        rate: Scalar | None = None,
        valid_range: Range = None,
        initializer: Initializer | TensorLike = None,
    ) -> "OptimizationConstraints":
        """Adds `lhs <= rhs`, and returns `self`."""
        excess = tf.convert_to_tensor(lhs - rhs)
        if not excess.shape.is_fully_defined():
            raise TypeError(
                "OptimizationConstraints: each element of an inequality gets a multiplier, so its "
                f"shape must be known, but is {excess.shape}. Reduce over the batch first."
            )
        multiplier = self._get_multiplier(
            excess.shape.as_list(),
            self._rate if rate is None else rate,
            initializer,
            valid_range=self._valid_range if valid_range is None else valid_range,
        )
        self._constraints.append(excess)
        self._lagrange_multipliers.append(multiplier)
        return self

    def add_geq(
        self,
        lhs: TensorLike,
        rhs: TensorLike = 0.0,
        rate: Scalar | None = None,
        valid_range: Range = None,
        initializer: Initializer | TensorLike = None,
    ) -> "OptimizationConstraints":
        """Adds `lhs >= rhs`, and returns `self`."""
        return self.add_leq(rhs, lhs, rate, valid_range, initializer)
