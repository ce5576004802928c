"""The variable scope of a module, which takes each request through the getters to the store."""

import contextlib
import functools
import inspect
from collections.abc import Hashable, Sequence
from typing import Any, NoReturn

import tensorflow as tf

from . import context, function_getters, listing, lookup, naming
from .context import Call
from .fingerprints import Memo, fingerprint
from .hints import Argument, Getter, Reuse, Weight
from .pickling import Picklable
from .private_tf import tf_functions, tf_scopes
from .private_tf.tf_scopes import OpenedScope, VariableScope, current_scope
from .recorded_request import RecordedRequest
from .request import ChainGetter, Request, are_deterministic
from .roles import Role
from .rules import WITHOUT_DROPOUT
from .store import ModuleRecord, Store


def chain_for(
    name: str, record: ModuleRecord | None, of_scope: Sequence[ChainGetter]
) -> tuple[ChainGetter, ...]:
    """All the getters of one weight, the nearest to the variable first.

    Those of open `use_getter` blocks and of wrappers come first, then those of the variable scope,
    and last those that `adapt` has given the module.
    """
    of_blocks = context.current().rules.getters
    if record is None:
        return *of_blocks, *of_scope
    return *of_blocks, *(() if record.is_merged else of_scope), *record.attached.get(name, ())


def get_variable(name: str, role: Role | None, given: dict[str, Any], **fields: bool) -> Weight:
    """`tf.compat.v1.get_variable(name, **given)`, for a request with a role and other `fields`."""
    scope = current_scope()
    options = tf_scopes.with_defaults(scope, given) if type(scope) is StoreScope else None
    request = Request(naming.join(scope.name, name), options or {}, known_role=role, **fields)  # type: ignore[arg-type]
    if options is None:  # TensorFlow fills them in, and calls the scope's `StoreGetter`.
        return function_getters.call_for(request, tf.compat.v1.get_variable, name, **given)
    # Getters run outside all name scopes, which would otherwise enter the variables' names.
    is_outside = tf.executing_eagerly() and not tf.get_current_name_scope()
    with contextlib.nullcontext() if is_outside else tf.compat.v1.name_scope(None):
        return scope.getter.answer(request, tf_scopes.get_from_graphs_store)


class StoreGetter(Picklable, kind="store getter"):
    """A scope's `custom_getter`: the user's getters, if there are any, on top of a store.

    Attributes:
        changes_reads: Whether one of the getters may change a weight.
        is_of_one_call: A call made it, so that its getters may refer to that call's tensors.
    """

    is_of_one_call = False

    def __init__(self, store: Store, getter: Getter | None, beneath: Getter | None = None) -> None:
        self.store = store
        self.getters: list[ChainGetter] = []
        for each in beneath, getter:
            if isinstance(each, StoreGetter):
                self.getters += each.getters
            elif each is not None:
                self.getters.append(function_getters.for_chain(each))
        self.changes_reads = not all(map(_is_inert, self.getters))
        if self.changes_reads and context.current().method:
            self.is_of_one_call = True

    def __call__(self, getter: Getter, *args: Argument, **kwargs: Argument) -> Weight:
        """What TensorFlow's `get_variable` calls, with its own getter as the first argument."""
        if isinstance(getter, function_getters.NextGetter):  # An outer scope has chosen the store.
            request = function_getters.request_to(getter, args, kwargs)
            return request._replace(getters=(*request.getters, *self.getters)).pass_on()
        if kwargs.get("reuse") is False and tf.executing_eagerly():  # It always is, eagerly.
            kwargs["reuse"] = current_scope().reuse
        return self.answer(function_getters.request_from(args, kwargs), getter)

    # TensorFlow inspects it twice for each variable, which is quicker if it is known.
    __call__.__signature__ = inspect.signature(__call__)  # type: ignore[attr-defined]

    def answer(self, request: Request, create: Getter) -> Weight:
        """Sends a request down its chain, and records it. `create` makes what the store lacks."""
        call = context.current()
        # While a module's request is being answered, any other comes from one of the getters.
        record = call.scope.record if call.scope is not None and call.answering is None else None
        request = request._replace(
            getters=chain_for(request.name, record, self.getters),
            end=functools.partial(lookup.get, self.store, create),
        )
        if record is None:
            return request.pass_on()

        key = request.name, self._kinds()
        recorded = record.requests.get(key)
        if recorded is None or call.is_first:
            recorded = RecordedRequest(request.name, request.known_role, request.options)
            recorded.is_from_constructor = not (call.method or key in record.requests)
        if call.rules.change_reads:
            request = call.rules.policy.asked(request)
        call.answering = recorded
        try:
            is_shared = call.rules.reads is not None and request.getters
            weight = _shared(request, recorded, record, call) if is_shared else request.pass_on()
        finally:
            call.answering = None
        record.requests[key], recorded.getter = recorded, self
        if call.method:
            recorded.is_from_constructor = False
        if call.rules.getters and any(each.is_lent for each in call.rules.getters):
            recorded.is_lent = True
        return weight

    def _kinds(self) -> tuple[str, ...]:
        """Tells apart the getters of scopes in which one module asks for one name."""
        if not self.changes_reads:
            return ()
        return tuple(getattr(each, "name", None) or each._reported_kind for each in self.getters)  # type: ignore[attr-defined]


def _is_inert(getter: ChainGetter) -> bool:
    return isinstance(getter, function_getters.FunctionGetter) and getter.is_inert


def chain_fingerprint(getters: Sequence[ChainGetter], memo: Memo) -> Hashable:
    """Equal for chains that do the same, even if each call makes their getters anew."""
    return tuple(fingerprint(each, memo) for each in getters if not _is_inert(each))


def _shared(
    request: Request, recorded: RecordedRequest, record: ModuleRecord, call: Call
) -> Weight:
    """The getters' answer, or the one that they gave earlier in a block with shared reads."""
    if recorded.guessed_role.kind == "state":
        return request.pass_on()
    rules = call.rules
    # An unroll looks at the getters anew each time, in case a step has changed an attribute.
    chain = chain_fingerprint(request.getters, rules.reads.memo if rules.reads.shares_all() else {})
    switches = frozenset(rules.switches) - {WITHOUT_DROPOUT}
    blocks = tuple(each.trace_key() for each in rules.getters)
    is_deterministic = are_deterministic(request.getters)
    # Training and evaluation share no answer. A call that says neither goes with training, unless
    # a getter behaves otherwise there.
    mode = None if rules.is_training is True else rules.training_key(), is_deterministic
    key = record, request.name, request.options.get("dtype"), chain, switches, blocks, mode
    return rules.reads.answer(request.name, key, is_deterministic, request.pass_on)


def watch_opening(opened: OpenedScope) -> None:
    """Has a `variable_scope` that a module opens behave as the module's own scope does."""
    call = context.current()  # A `tf.recompute_grad` has to be noticed before the scope is counted.
    if opened.reuse is tf.compat.v1.AUTO_REUSE and call.scope is not None:
        call.auto_reuse_scopes += (opened.scope.name,)
    reuse, getter = opened.reuse or opened.outer.reuse, opened.outer.custom_getter
    if not isinstance(getter, StoreGetter):  # The scope lies outside all modules.
        if reuse is True:  # Eagerly, TensorFlow has turned it into `AUTO_REUSE`.
            opened.scope.reuse_variables()
        return
    if getattr(call.owner, "_is_lenient", False):  # Eagerly, Sonnet 1's inner scopes always shared.
        reuse = reuse or opened.scope.reuse
    if opened.getter is not None:
        getter = _with_getter(getter, opened.getter)
    StoreScope.take_over(opened.scope, reuse, getter)


def _with_getter(outer: StoreGetter, getter: Getter) -> StoreGetter:
    """The getters of a scope that is being opened. A bad one raises at its first variable.

    An error now would leave TensorFlow's scopes half entered, and be replaced by a confusing one.
    """
    try:
        return StoreGetter(outer.store, getter, beneath=outer)
    except (TypeError, ValueError) as error:
        refusal = error

    def refuse(*args: Argument, **kwargs: Argument) -> NoReturn:
        raise refusal

    return StoreGetter(outer.store, refuse)


class StoreScope(Picklable, VariableScope, kind="variable scope"):
    """A variable scope whose requests always end in its store.

    It also does in every mode what TensorFlow's only does in a graph: it lists its variables, and
    keeps `reuse` as it was given, which would eagerly turn into `AUTO_REUSE`.
    """

    _SETTINGS = (
        "initializer",
        "regularizer",
        "caching_device",
        "partitioner",
        "dtype",
        "use_resource",
    )

    def __init__(
        self, name: str, reuse: Reuse, getter: StoreGetter, name_scope: str, **settings: object
    ) -> None:
        if tf.executing_eagerly():
            settings["caching_device"] = None
        super().__init__(reuse, name, custom_getter=getter, name_scope=name_scope, **settings)
        self.getter = getter
        self._given_reuse = reuse

    @classmethod
    def take_over(cls, scope: VariableScope, reuse: Reuse, getter: StoreGetter) -> None:
        """Turns a scope that TensorFlow has made, and is about to hand out, into one of these."""
        scope.__class__, scope._given_reuse = cls, reuse
        scope._use_getter(getter)

    @classmethod
    def settings_of(cls, scope: VariableScope) -> dict[str, Any]:
        """What a scope hands down to those within it, other than its getter and `reuse`."""
        return {name: getattr(scope, name) for name in cls._SETTINGS}

    def __getstate__(self) -> dict[str, Any]:
        fields = {"name": self.name, "reuse": self.reuse, "getter": self.getter}
        return {**fields, "name_scope": self.original_name_scope, **self.settings_of(self)}

    def _set_fields(self, fields: dict[str, Any]) -> None:
        StoreScope.__init__(self, **fields)

    @property
    def reuse(self) -> Reuse:
        """False, True or `AUTO_REUSE`."""
        return self._given_reuse

    def reuse_variables(self) -> None:
        """Makes this scope share variables from now on."""
        self._given_reuse = True

    @tf_functions.hidden_from_autograph
    def set_custom_getter(self, custom_getter: Getter | None) -> None:
        """Replaces the user's getters."""
        self._use_getter(StoreGetter(self.getter.store, custom_getter))

    def put_on_top(self, custom_getter: Getter) -> None:
        """Adds a getter that acts after the present ones."""
        self._use_getter(StoreGetter(self.getter.store, custom_getter, beneath=self.getter))

    def _use_getter(self, getter: StoreGetter) -> None:
        self.getter = getter
        super().set_custom_getter(getter)

    @tf_functions.hidden_from_autograph
    def get_collection(self, name: str) -> list[Any]:
        """The members of a collection that lie in this scope, in every mode."""
        return listing.collection_of(self.getter.store, self.name, name)

    def copy(self, reuse: Reuse = None) -> "StoreScope":
        """A copy for one call, which that call is free to change."""
        copied = object.__new__(StoreScope)
        copied.__dict__ = self.__dict__.copy()
        if reuse:
            copied._given_reuse = reuse
        return copied

    __copy__ = copy

    def get_variable(
        self, var_store: object, name: str, *args: Argument, **kwargs: Argument
    ) -> Weight:
        """Keeps the store beneath a getter that is given for this one variable."""
        if kwargs.get("reuse") is None:
            kwargs["reuse"] = self._given_reuse
        if kwargs.get("custom_getter") is not None:
            kwargs["custom_getter"] = StoreGetter(self.getter.store, kwargs["custom_getter"])
        return super().get_variable(var_store, name, *args, **kwargs)
