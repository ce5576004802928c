"""Keeps optimizers away from weights that are stored in float16 or bfloat16.

An optimizer computes in its variable's type. In bfloat16 Adam's `beta_2` rounds to 1, which makes
its step zero, and in float16 its squared gradients underflow. In both, any update below about a
thousandth of the weight is rounded away. Reading such weights and taking gradients stay possible.
"""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import tensorflow as tf

from .. import errors
from .pickling import Picklable

HALF_TYPES = (tf.float16, tf.bfloat16)


def wide_type(dtype: tf.DType) -> tf.DType:
    """float32 in place of a half-precision type, whose numbers are too coarse for small updates."""
    return tf.float32 if dtype in HALF_TYPES else dtype


class Refusal(Picklable, kind="half-precision refusal"):
    """The constraint of such a weight. Optimizers call a constraint as part of each update.

    Attributes:
        constraint: The one that was asked for, which a float32 replacement of the weight gets.
    """

    def __init__(self, name: str, dtype: str, constraint: Callable[..., tf.Tensor] | None) -> None:
        self.name, self.dtype, self.constraint = name, dtype, constraint

    def __call__(self, weight: object = None) -> NoReturn:
        """Refuses the update."""
        raise errors.NotSupportedError(
            f"{self.name!r} is stored in {self.dtype}, where an optimizer's steps are rounded away "
            f"or overflow. To train float32 weights and compute in {self.dtype}, construct or "
            "load the model with custom_getter=snt.custom_getters.mixed_precision(), or train "
            "snt.adapt(model, snt.custom_getters.mixed_precision()). To train only an "
            "adapter, freeze the other weights with the route `...: non_trainable`."
        )


class _RefusesWhenTested:
    def __init__(self, refusal: Refusal) -> None:
        self._refusal = refusal

    def __bool__(self) -> bool:
        return self._refusal()


def guard(name: str, options: dict[str, Any], running: Iterable[object]) -> None:
    """Adds the refusal to the arguments of a new variable, if it needs one.

    It does if it is a module's, and none of the `running` modules is lenient.
    """
    start, dtype = options["initializer"], options["dtype"] or tf.float32
    dtype = tf.as_dtype(dtype if callable(start) else getattr(start, "dtype", dtype)).base_dtype
    if dtype in HALF_TYPES and options["trainable"] is not False:
        allowances = {getattr(each, "_is_lenient", None) for each in running}
        if allowances - {None} == {False}:
            options["constraint"] = Refusal(name, dtype.name, options.get("constraint"))


def refuse_early(variables: Iterable[tf.Variable]) -> None:
    """Has Keras's optimizers meet the refusal of these variables before they change any.

    Eagerly they call a constraint only after the update. But first they test this attribute.
    """
    for variable in variables:
        if variable.dtype in HALF_TYPES and isinstance(variable.constraint, Refusal):
            vars(variable)["overwrite_with_gradient"] = _RefusesWhenTested(variable.constraint)


def asked_constraint(variable: tf.Variable) -> Callable[..., tf.Tensor] | None:
    """The constraint that the variable's module gave it."""
    constraint = variable.constraint
    return constraint.constraint if isinstance(constraint, Refusal) else constraint
