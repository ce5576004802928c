"""Running averages of weights, to evaluate with."""

import numbers

import tensorflow as tf

from .._core.half_precision import wide_type
from .._core.hints import Getter, Weight
from .._core.private_tf import tf_functions
from .._core.request import stored_variable
from .._getters.weight_getter import WeightGetter, WeightRequest
from ..base import AbstractModule
from ..transforms import renewing
from .matrices import widened


def running_average(decay: float = 0.999) -> Getter:
    """Makes a getter that keeps a running average of each trainable weight, to evaluate with.

    The average of `w` is the state variable `w_average`, which has the same shape and is float32 or
    wider. Each `snt.update_averages` updates it. It takes the place of `w` inside `evaluating()`
    and in `generate`. A call with only `is_training=False` still reads `w`, since gradients may
    have to flow through it.

    The average starts as `w`, and after `n` updates that starting value still has the weight `decay
    ** n`. So if you train from random weights, add the getter late with `adapt`, or choose a decay
    for which `1 / (1 - decay)` is well below the number of steps.

    Args:
        decay: The share of the average that each update keeps.

    >>> getters = snt.custom_getters
    >>> one = snt.TrainableVariable([], initializers={"w": tf.ones_initializer()})
    >>> _ = one()
    >>> one = snt.adapt(one, getters.running_average(0.75))
    >>> _ = one.trainable_variables[0].assign(5.0)
    >>> snt.update_averages(one)
    >>> with getters.evaluating():
    ...     float(one())
    2.0
    """
    if isinstance(decay, bool) or not (isinstance(decay, numbers.Real) and 0 <= decay <= 1):
        raise ValueError(f"running_average: decay must be a number from 0 to 1, but got {decay!r}.")
    return _Average(float(decay))


class _Average(WeightGetter, kind="running_average"):
    def __init__(self, decay: float) -> None:
        self.decay = decay

    def is_deterministic(self) -> bool:
        return True

    def applies_to(self, request: WeightRequest) -> bool:
        return (
            request._request.is_trainable or stored_variable(f"{request.name}_average") is not None
        )

    def _compute(self, weight: Weight, request: WeightRequest) -> Weight:
        """Unlike `transform`, it leaves a variable or a lazy weight as it is in training."""
        dtype = tf.as_dtype(weight.dtype).base_dtype
        average = request.add_variable(
            "average", weight.shape, from_weight=widened, dtype=wide_type(dtype), is_state=True
        )
        if renewing.in_force(self.kind):
            request.set_state("average", average + (1 - self.decay) * (widened(weight) - average))
        return tf.cast(tf.convert_to_tensor(average), dtype) if request.is_evaluating else weight


@tf_functions.hidden_from_autograph
def update_averages(module: AbstractModule) -> tf.Operation | None:
    """Moves the averages of `custom_getters.running_average`. Call it after each training step.

    Returns:
        In graph mode, the op to run. Elsewhere the assignments happen as part of the call.

    >>> linear = snt.Linear(1, custom_getter=snt.custom_getters.running_average())
    >>> _ = linear(tf.ones([1, 3]))
    >>> snt.update_averages(linear)
    """
    renewal = renewing.Renewal("running_average", "_average")
    return renewing.renew(module, renewal, "update_averages")
