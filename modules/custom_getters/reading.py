"""What the getters that compute a weight have in common: which variables they take, and how.

A request passes through getters that know nothing of each other. So each notes what it is reading
while it reads it, and those beneath can tell a weight that it froze from a module's statistics, and
its own variables from the module's.
"""

import abc
import contextlib
import contextvars
import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import tensorflow as tf

from .._core.frames import Getter, state
from .._core.store import Entry

_POSITIONAL = (
    *("shape", "dtype", "initializer", "regularizer", "reuse", "trainable", "collections"),
    *("caching_device", "partitioner", "validate_shape", "use_resource", "constraint"),
    *("synchronization", "aggregation"),
)
# These hold one number for each unit, even where they are stored with several axes.
_PER_UNIT = re.compile(r"b|bias|beta|gamma|initial_state_\d+")
# These are parameters even if a getter of an inner scope has frozen them.
_PARAMETER = re.compile(r"w(_.+)?|embeddings|b(_.+)?|beta|gamma")


class Reading(NamedTuple):
    """A getter's request that has not returned yet."""

    name: str
    effect: str | None  # What the getter will do to the variable.
    is_companion: bool  # The variable is the getter's own.


_readings: contextvars.ContextVar[tuple[Reading, ...]] = contextvars.ContextVar(
    "readings", default=()
)


def readings_of(name: str) -> list[Reading]:
    """The requests for `name` in this thread, from the module's side inwards."""
    return [reading for reading in _readings.get() if reading.name == name]


@contextlib.contextmanager
def _noting(reading: Reading) -> Iterator[None]:
    token = _readings.set((*_readings.get(), reading))
    try:
        yield
    finally:
        _readings.reset(token)


def stored_entry(name: str) -> Entry | None:
    """The entry behind a variable that the running module has just read, if there is one."""
    return state.call.site.entries.get(name) if state.call else None


class Request:
    """The arguments of one `get_variable`, and the getter that is to answer it."""

    def __init__(
        self, getter: Getter, name: str, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        self._getter = getter
        self.name = name
        self.options = {**dict(zip(_POSITIONAL, args, strict=False)), **kwargs}
        self._leaf = name.rpartition("/")[2]

    @property
    def start(self) -> tf.Tensor | None:
        """The initial value, if it was given as a value. It then decides the shape and type."""
        initializer = self.options.get("initializer")
        if initializer is None or callable(initializer):
            return None
        return tf.convert_to_tensor(initializer)

    @property
    def is_trainable(self) -> bool:
        """Whether the variable is asked for as a trainable one."""
        return self.options.get("trainable") is not False

    @property
    def is_companion(self) -> bool:
        """Whether the variable belongs to another getter."""
        return any(reading.is_companion for reading in readings_of(self.name))

    @property
    def is_parameter(self) -> bool:
        """False for state, such as a moving mean, which a module assigns to."""
        return self.is_trainable or bool(readings_of(self.name) or _PARAMETER.fullmatch(self._leaf))

    @property
    def may_be_matrix(self) -> bool:
        """Whether it is a matrix or kernel of a module, as far as the request tells."""
        if self.is_companion or not self.is_parameter or _PER_UNIT.fullmatch(self._leaf):
            return False
        shape = self.options.get("shape")
        rank = tf.TensorShape(shape).rank if (start := self.start) is None else start.shape.rank
        return rank is None or rank >= 2

    def pass_on(self, **changes: Any) -> Any:
        """The next getter's answer."""
        return self._getter(self.name, **{**self.options, **changes})

    def read(self, effect: str | None, **changes: Any) -> Any:
        """The next getter's answer, for a getter that takes the variable for a parameter."""
        with _noting(Reading(self.name, effect, is_companion=False)):
            return self.pass_on(**changes)

    def companion(self, name: str, **options: Any) -> Any:
        """A variable of the getter's own, which trains if the weight was meant to."""
        unshared = dict.fromkeys(("regularizer", "partitioner", "caching_device"))
        if "constraint" in self.options:
            unshared["constraint"] = None
        with _noting(Reading(name, None, is_companion=True)), _name_scope(None):
            return self._getter(name, **{**self.options, **unshared, **options})

    def name_scope(self, effect: str) -> contextlib.AbstractContextManager[Any]:
        """Groups a getter's ops with the variable. TensorFlow would leave them at the top level."""
        return _name_scope(f"{self.name}/{effect}")


def _name_scope(name: str | None) -> contextlib.AbstractContextManager[Any]:
    if tf.executing_eagerly():
        return contextlib.nullcontext()
    return tf.compat.v1.get_default_graph().name_scope(name)


def is_matrix(weight: Any) -> bool:
    """Whether a getter's answer is floating-point, with a known shape of two axes or more."""
    shape = tf.TensorShape(weight.shape)
    return tf.as_dtype(weight.dtype).is_floating and shape.is_fully_defined() and shape.rank >= 2


def widened(value: Any) -> tf.Tensor:
    """`value` in float32 or wider."""
    tensor = tf.convert_to_tensor(value)
    return tensor if tensor.dtype.size >= 4 else tf.cast(tensor, tf.float32)


@dataclasses.dataclass(frozen=True, repr=False)
class RequestGetter(abc.ABC):
    """A getter that works on a `Request`. Its fields are the arguments that made it."""

    effect: ClassVar[str]

    def __call__(self, getter: Getter, name: str, *args: Any, **kwargs: Any) -> Any:
        """Answers one request for a variable."""
        return self.answer(Request(getter, name, args, kwargs))

    @abc.abstractmethod
    def answer(self, request: Request) -> Any:
        """What the module gets."""

    def __repr__(self) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in vars(self).items())
        return f"{self.effect}({arguments})"
