"""Public functions and constants of Sonnet 1.36's files that Sestet itself has no use for."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from ... import util
from ..._core import context
from ..._core.hints import Argument, DTypeLike, Initializer
from ...base import AbstractModule

_Result = TypeVar("_Result")

DATA_FORMAT_NCW, DATA_FORMAT_NWC = "NCW", "NWC"
DATA_FORMAT_NCHW, DATA_FORMAT_NHWC = "NCHW", "NHWC"
DATA_FORMAT_NCDHW, DATA_FORMAT_NDHWC = "NCDHW", "NDHWC"
SUPPORTED_1D_DATA_FORMATS = {DATA_FORMAT_NCW, DATA_FORMAT_NWC}
SUPPORTED_2D_DATA_FORMATS = {DATA_FORMAT_NCHW, DATA_FORMAT_NHWC}
SUPPORTED_3D_DATA_FORMATS = {DATA_FORMAT_NCDHW, DATA_FORMAT_NDHWC}


def create_linear_initializer(input_size: int, dtype: DTypeLike = tf.float32) -> Initializer:
    """A truncated normal with standard deviation `1 / sqrt(input_size)`."""
    return tf.compat.v1.truncated_normal_initializer(stddev=1 / math.sqrt(input_size), dtype=dtype)


def create_weight_initializer(
    fan_in_shape: Sequence[int], dtype: DTypeLike = tf.float32
) -> Initializer:
    """`create_linear_initializer` for an input of several axes."""
    return create_linear_initializer(math.prod(map(int, fan_in_shape)), dtype)


def create_bias_initializer(
    unused_bias_shape: object, dtype: DTypeLike = tf.float32
) -> Initializer:
    """Zeros."""
    return tf.compat.v1.zeros_initializer(dtype=dtype)


def create_beta_initializer() -> Initializer:
    """Zeros."""
    return tf.compat.v1.zeros_initializer()


def create_gamma_initializer() -> Initializer:
    """Ones."""
    return tf.compat.v1.ones_initializer()


create_mean_initializer = create_beta_initializer
create_variance_initializer = create_gamma_initializer


def get_module_stack() -> list[AbstractModule]:
    """The modules whose scopes this thread is in, from the outside in."""
    owners = [call.owner for call in context.current().stack()]
    return [owner for owner in reversed(owners) if isinstance(owner, AbstractModule)]


def get_connection_stack() -> list[Callable[..., Any]]:
    """This thread's observers of connections."""
    return list(context.current().rules.observers)


def sort_by_name(variables: Iterable[tf.Variable]) -> tuple[tf.Variable, ...]:
    """The variables in order of name."""
    return tuple(sorted(variables, key=lambda variable: variable.name))


@contextlib.contextmanager
def notify_about_new_variables(callback: Callable[[tf.Variable], object]) -> Iterator[None]:
    """Passes each variable that is made inside to `callback`."""

    def create(next_creator: Callable[..., tf.Variable], **kwargs: Argument) -> tf.Variable:
        callback(variable := next_creator(**kwargs))
        return variable

    with tf.variable_creator_scope(create):
        yield


def with_doc(fn_with_doc_to_copy: Callable[..., object]) -> Callable[[Any], Any]:
    """A decorator that gives a function the docstring of another."""
    return functools.partial(
        functools.update_wrapper, wrapped=fn_with_doc_to_copy, assigned=["__doc__"], updated=[]
    )


def with_deprecation_warning(
    fn: Callable[..., _Result], extra_message: str = ""
) -> Callable[..., _Result]:
    """`fn`, with a `DeprecationWarning` on each call."""

    @functools.wraps(fn)
    def warning(*args: Argument, **kwargs: Argument) -> _Result:
        util.deprecation_warning(f"{fn.__name__} is deprecated. {extra_message}".strip())
        return fn(*args, **kwargs)

    return warning
