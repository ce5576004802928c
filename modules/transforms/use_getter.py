"""Applying a getter to modules that already exist, for the length of a block."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping

from .._core import context, getters, naming, reach, routing, warning
from .._core.fingerprints import Same
from .._core.hints import Argument, Getter, Weight
from .._core.selection import Key
from . import shared_reads


@contextlib.contextmanager
def use_getter(getter_or_dict: Getter | Mapping[Key, Getter]) -> Iterator[None]:
    """Applies a getter to every variable that a module reads inside the block.

    It sits between the variable and the module's own getters, so spectral norm, say, normalises
    what it returns. A `tf.function` that is called in the block gets a trace for this getter.

    Args:
        getter_or_dict: A getter, or a dict of them as for `custom_getter`. The patterns match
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
    routing.check_custom_getter(getter_or_dict, "use_getter")
    block = BlockGetter(getter_or_dict)
    reach.watch(block.getter)
    with applying(block):
        yield
    if isinstance(block.getter, routing.Router) and block.getter.log:
        for complaint in block.getter.complaints():
            warning.warn(f"use_getter: {complaint}")


def read_once() -> contextlib.AbstractContextManager[None]:
    """Runs the getters of each weight once in the block, and gives all of its reads that answer.

    So one power iteration, one sample of noise and one normalisation serve a whole unroll, or both
    passes of a critic. A `tf.function` that is called in the block is traced again for each block,
    so enter the block inside the function, and inside the gradient tape.

    >>> bayesian = snt.custom_getters.bayes_by_backprop.bayes_by_backprop_getter()
    >>> linear, x = snt.Linear(1, custom_getter=bayesian), tf.ones([1, 3])
    >>> with snt.read_once():
    ...     bool(linear(x) == linear(x))
    True
    """
    return shared_reads.sharing(is_asked_for=True)


def applying(getter: "BlockGetter") -> contextlib.AbstractContextManager[None]:
    """Puts a getter into the rules, for a block."""
    return context.changed(getters=(*context.current().rules.getters, getter))


class BlockGetter:
    """A getter, or a dict of them, for the modules that are called from here on."""

    is_lent = False

    def __init__(self, given: Getter | Mapping[Key, Getter]) -> None:
        self._depth = context.current().depth
        self.getter: Getter
        self._identity: Hashable
        if isinstance(given, Mapping):
            self.getter = routing.Router(given, self.relative_name)
            self._identity = tuple((pattern, Same(getter)) for pattern, getter in given.items())
        else:
            self.getter, self._identity = getters.adapted(given), Same(given)

    def __call__(self, getter: Getter, name: str, *args: Argument, **kwargs: Argument) -> Weight:
        """Answers one request for a variable."""
        if args:
            return self.getter(getter, name, *args, **kwargs)
        return self.getter(getter, name=name, **kwargs)

    def trace_key(self) -> Hashable:
        """Equal for getters that would give the same trace."""
        if isinstance(self._identity, Same):
            return self._identity
        return self._identity, self._outermost_scope(), context.current().depth > self._depth

    def _outermost_scope(self) -> str:
        """That of the outermost module called in the block, or else of the one around the block."""
        names = [call.scope.name for call in context.current().stack() if call.scope]
        return names[-self._depth - 1 :][0] if names else ""

    def relative_name(self, name: str) -> str:
        """What the patterns of a dict are held against."""
        return naming.relative(name, self._outermost_scope()) or name
