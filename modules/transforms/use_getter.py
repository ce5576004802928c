"""Applying a getter to modules that already exist, for the length of a block."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping

from .._core import context, getters, naming
from .._core.hints import Argument, Getter, Weight


@contextlib.contextmanager
def use_getter(getter_or_dict: Getter | Mapping[str, Getter]) -> Iterator[None]:
    """Applies a getter to every variable that a module reads inside the block.

    It sits between the variable and the module's own getters, so spectral norm, say, normalises
    what it returns. A `tf.function` that is called in the block gets a trace for this getter.

    Args:
        getter_or_dict: A getter, or a dict from regular expression to getter. The patterns match
            names relative to the outermost module called in the block.

    >>> linear = snt.Linear(1, initializers={"w": tf.ones_initializer()})
    >>> linear(tf.ones([1, 3])).numpy()
    array([[3.]], dtype=float32)
    >>> with snt.use_getter({"w": lambda getter, *args, **kwargs: -getter(*args, **kwargs)}):
    ...     linear(tf.ones([1, 3])).numpy()
    array([[-3.]], dtype=float32)
    """
    if getter_or_dict is None:
        raise TypeError("use_getter takes a getter or a dict of getters, but got None.")
    getters.check_custom_getter(getter_or_dict, "use_getter")
    with applying(BlockGetter(getter_or_dict)):
        yield


def applying(getter: "BlockGetter") -> contextlib.AbstractContextManager[None]:
    """Puts a getter into the rules, for a block."""
    return context.changed(getters=(*context.current().rules.getters, getter))


class BlockGetter:
    """A getter, or a dict of them, for the modules that are called from here on."""

    def __init__(self, given: Getter | Mapping[str, Getter]) -> None:
        self._depth = context.current().depth
        self._getter: Getter
        self._identity: Hashable
        if isinstance(given, Mapping):
            self._getter = getters.Router(given, self.relative_name)
            self._identity = tuple((pattern, _Same(getter)) for pattern, getter in given.items())
        else:
            self._getter, self._identity = getters.adapted(given), _Same(given)

    def __call__(self, getter: Getter, name: str, *args: Argument, **kwargs: Argument) -> Weight:
        """Answers one request for a variable."""
        if args:
            return self._getter(getter, name, *args, **kwargs)
        return self._getter(getter, name=name, **kwargs)

    def trace_key(self) -> Hashable:
        """Equal for getters that would give the same trace."""
        if isinstance(self._identity, _Same):
            return self._identity
        return self._identity, self._outermost_scope(), context.current().depth > self._depth

    def _outermost_scope(self) -> str:
        """That of the outermost module called in the block, or else of the one around the block."""
        names = [call.scope.name for call in context.current().stack() if call.scope]
        return names[-self._depth - 1 :][0] if names else ""

    def relative_name(self, name: str) -> str:
        """What the patterns of a dict are held against."""
        return naming.relative(name, self._outermost_scope()) or name


class _Same:
    """A getter as a key. It need not be hashable, and a bound method is a new object each time."""

    def __init__(self, getter: Getter) -> None:
        self._getter = getter  # Keeps the ids from being used again.
        self._ids = id(getattr(getter, "__func__", getter)), id(getattr(getter, "__self__", None))

    def __hash__(self) -> int:
        return hash(self._ids)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self._ids == other._ids
