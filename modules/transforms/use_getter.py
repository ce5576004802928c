"""Applying a getter to modules that already exist, for the length of a block."""

import contextlib
import dataclasses
import weakref
from collections.abc import Hashable, Iterator, Mapping

from .._core import context, function_getters, naming
from .._core.connections import ConnectedSubGraph, may_miss_calls, observe_connections
from .._core.fingerprints import Comparable, Same
from .._core.hints import Getter, Weight
from .._core.request import ChainGetter, Request
from .._core.store import ModuleRecord
from .._getters import reach, routing, selection, shared_reads
from .._getters.selection import Key, Selector
from . import held_weights


class _Matches:
    """What the keys of a dict of getters have selected.

    A trace that is used again runs no getter. So it keeps this record alive through its key, and
    later blocks with an equal dict share it.
    """

    def __init__(self) -> None:
        self.log: set[str | int] = set()


_matches: weakref.WeakValueDictionary[Hashable, _Matches] = weakref.WeakValueDictionary()


@contextlib.contextmanager
def use_getter(getter_or_dict: Getter | Mapping[Key, Getter]) -> Iterator[None]:
    """Applies a getter to every variable that a module reads inside the block.

    The getter acts on the variable before the module's own getters do. For example, a module's
    spectral norm normalises what this getter returns. A `tf.function` that is called in the block
    gets one trace for each getter object, so create the getter once, outside your loop.

    Only a module's first call can create trainable variables. To add `lora` or `weight_norm` to a
    module that has been called, use `adapt`.

    The getter does not reach the weights of a Keras layer or a bare `tf.Variable`. To select all
    the weights that it does reach, pass `{snt.AbstractModule: getter}`.

    Args:
        getter_or_dict: A getter, or a dict of them as for `custom_getter`. The patterns match
            names relative to the outermost module called in the block. A variable outside that
            module's scope is matched by its full name.

    Raises:
        ValueError: At the end of the block, if a key selects no variable of the modules that
            were called in it. After a module's call, if a getter selects a trainable weight that
            it cannot reach, such as a Keras layer's.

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
    block.opener = context.current().scope
    with applying(block), block.checking_keys(), block.checking_reach():
        yield


def read_once() -> contextlib.AbstractContextManager[None]:
    """Runs the getters of each weight once in the block, and gives all of its reads that answer.

    One power iteration or one sample of noise then serves a whole unroll, or both passes of a
    critic. Calls with `is_training=False` do not share their weights with training calls.

    Enter the block inside the gradient tape. If a getter has drawn random numbers or updated state,
    and would have to run again for a later tape or a transform, the call raises
    `NotSupportedError`. Enter the block inside any `tf.function` too, since a function that is
    called in the block is traced again for each block.

    Even without this block, `dynamic_unroll` runs a built-in getter or a `WeightGetter` only once,
    provided that it sets no state and draws no random numbers. A getter that is a plain function
    runs at every step, because Sestet cannot tell what it does.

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


class BlockGetter(Comparable):
    """A getter, or a dict of them, for the modules that are called from here on."""

    is_lent = False
    opener: context.Scope | None = None  # For `use_getter`, the module that it was called in.

    def __init__(self, given: Getter | Mapping[Key, Getter]) -> None:
        self._depth = context.current().depth
        self.getter: ChainGetter
        self._identity: Hashable
        self._matches: _Matches | None = None
        self._called: weakref.WeakSet[ModuleRecord] = weakref.WeakSet()
        if isinstance(given, Mapping):
            self.getter = routing.Router(given, self.relative_name)
            self._identity = tuple((pattern, Same(getter)) for pattern, getter in given.items())
        else:
            self.getter, self._identity = function_getters.for_chain(given), Same(given)

    def _answer(self, request: Request) -> Weight:
        if self._matches is not None and (record := self._outermost_module()):
            self._called.add(record)
        context.current().note_change_by(self.opener)
        return self.getter._answer(request._replace(is_name_positional=False))

    def is_deterministic(self) -> bool | None:
        """Whether the block's getter is."""
        return self.getter.is_deterministic()

    def _compared_fields(self) -> dict[str, object]:
        return {"getter": self.getter}

    def trace_key(self) -> Hashable:
        """Equal for getters that would give the same trace."""
        if isinstance(self._identity, Same):
            return self._identity
        is_in_a_module = context.current().depth > self._depth
        return self._identity, self._matches, self._outermost_scope(), is_in_a_module

    @contextlib.contextmanager
    def checking_keys(self) -> Iterator[None]:
        """A block that ends with an error if a key of the dict is of no use in it."""
        router = self.getter
        if isinstance(self._identity, Same) or not isinstance(router, routing.Router):
            yield
            return
        self._matches = _matches.setdefault(self._identity, _Matches())
        router.log = self._matches.log
        yield
        if not router.log:  # No module has read a weight.
            return
        for number, (key, _) in enumerate(router.routes):
            if number not in router.log and any(_has_variable(x, key) for x in self._called):
                router.log.add(number)  # It is for a part of the model that was not called.
        if unused := router.unused_keys():
            raise ValueError(
                f"use_getter: {router.complaint(unused)} Correct the key, or remove it."
            )

    def checking_reach(self) -> contextlib.AbstractContextManager[None]:
        """A block in which a module's call fails if the getter selects a weight that it misses."""
        checked: weakref.WeakSet[ModuleRecord] = weakref.WeakSet()

        def check(call: ConnectedSubGraph) -> None:
            module, record = call.module, call.module._module_scope.record
            if record in checked or context.current().depth > self._depth:
                return
            missed = held_weights.trainable_out_of_reach(module)
            if meant := [path for path in missed if reach.is_meant(self.getter, path)]:
                raise ValueError(
                    f"use_getter does not reach {reach.listed(meant)}, which {module.scope_name} "
                    "does not ask for in each call: they belong to a Keras layer, were made with "
                    "tf.Variable, or are kept from the constructor. To leave them as they are, "
                    "select the other weights with a dict, as in {snt.AbstractModule: getter}."
                )
            checked.add(record)

        return observe_connections(may_miss_calls(check))

    def _outermost_module(self) -> ModuleRecord | None:
        """The outermost module called in the block, or else the one around the block."""
        records = [call.scope.record for call in context.current().stack() if call.scope]
        return records[-self._depth - 1 :][0] if records else None

    def _outermost_scope(self) -> str:
        record = self._outermost_module()
        return record.scope_name if record else ""

    def relative_name(self, name: str) -> str:
        """What the patterns of a dict are held against."""
        return naming.relative(name, self._outermost_scope()) or name


def _has_variable(root: ModuleRecord, key: Selector) -> bool:
    """Whether `key` selects one of the variables that a module has asked for in any call."""
    key = dataclasses.replace(key, relative_to=root.scope_name)
    return any(
        key.picks(request.name, request.guessed_role.kind, classes)
        for record, classes in selection.classes_around(root).items()
        for request in record.requests.values()
    )
