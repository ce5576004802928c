"""A request for a variable, on its way through the getters to the store."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import tensorflow as tf

from . import context, roles
from .hints import Argument, Weight
from .placement import Placement
from .private_tf import tf_graphs
from .recorded_request import GetterRecord
from .roles import Role
from .store import StoredVariable


class ChainGetter(Protocol):
    """A getter as a chain holds it: a `WeightGetter`, or a function in a `FunctionGetter`."""

    def _answer(self, request: "Request") -> Weight:
        """The weight, which it usually computes from what `request.read` gives."""

    def is_deterministic(self) -> bool | None:
        """Whether the same variables always give the same answer. None if only a run can tell."""


Answer: TypeAlias = Callable[["Request"], Weight]


def are_deterministic(getters: Iterable[ChainGetter]) -> bool | None:
    """`is_deterministic`, for several getters together."""
    found = {getter.is_deterministic() for getter in getters}
    return False if False in found else None if None in found else True


def stored_variable(name: str) -> StoredVariable | None:
    """The variable of this full name in the running module's store, if there is one."""
    scope = context.current().scope
    return scope.record.store.variables.get(name) if scope else None


def _has_no_store(request: "Request") -> Weight:
    raise AssertionError(f"The request for {request.name!r} was passed on before it had a chain.")


class Request(NamedTuple):
    """What a module asks for. It never changes: each getter passes a changed copy to the next.

    Attributes:
        name: The variable's full name.
        options: The other arguments of `tf.compat.v1.get_variable`.
        getters: Those that have yet to see it. The last one is next.
        end: What answers it after them, which is usually the store.
        known_role: The declared role, or the guess that an earlier getter went by.
        effects: The names of the getters that will act on the answer, outermost first.
        is_companion: Whether the variable is a getter's own, as a LoRA factor is.
        may_share: Whether the module may ask for this name twice, as with `add_variable`.
        decoder: For a variable that is stored in another form, what answers just before `end`.
        placement: For a variable on a mesh, how it is split.
        is_name_positional: Whether a function getter is given the name by position.
    """

    name: str
    options: Mapping[str, Any]
    getters: tuple[ChainGetter, ...] = ()
    end: Answer = _has_no_store
    known_role: Role | None = None
    effects: tuple[str, ...] = ()
    is_companion: bool = False
    may_share: bool = False
    decoder: Answer | None = None
    is_name_positional: bool = False
    placement: Placement | None = None

    @property
    def start(self) -> tf.Tensor | None:
        """The initial value, if it was given as a value. It then decides the shape and type."""
        initializer = self.options.get("initializer")
        if initializer is None or callable(initializer):
            return None
        return tf.convert_to_tensor(initializer)

    def _described(self, field: str) -> Any:
        initializer = self.options.get("initializer")
        if initializer is None or callable(initializer):
            return self.options.get(field)
        return getattr(initializer if hasattr(initializer, field) else self.start, field)

    @property
    def shape(self) -> tf.TensorShape:
        """The variable's shape, as far as the request tells."""
        return tf.TensorShape(self._described("shape"))

    @property
    def dtype(self) -> tf.DType:
        """The variable's type."""
        return tf.as_dtype(self._described("dtype") or tf.float32).base_dtype

    @property
    def is_trainable(self) -> bool:
        """False if the module, or a getter that has had the request, wants the variable frozen."""
        return self.options.get("trainable") is not False

    @property
    def role(self) -> Role:
        """The variable's role: the declared one, or else a guess from its name and shape."""
        if self.known_role is not None:
            return self.known_role
        stored = stored_variable(self.name)
        declared = stored.role if stored else None
        return declared or roles.guess(self.name, self.is_trainable, self.shape.rank)

    @property
    def is_parameter(self) -> bool:
        """False for state, such as a moving mean, which a module assigns to."""
        return self.role.kind != "state"

    @property
    def may_be_matrix(self) -> bool:
        """Whether it is a matrix or kernel of a module, as far as the request tells."""
        is_weight = self.role.kind in ("kernel", "embedding") and not self.is_companion
        return is_weight and self.shape.rank not in (0, 1)

    def pass_on(self, **changes: Argument) -> Weight:
        """The next getter's answer, or after the last getter the store's.

        Args:
            **changes: Arguments of `get_variable` to replace.
        """
        options = {**self.options, **changes} if changes else self.options
        if self.getters:
            request = self._replace(options=options, getters=self.getters[:-1])
            return self.getters[-1]._answer(request)
        if self.decoder is not None:
            return self.decoder(self._replace(options=options, decoder=None))
        return self.end(self._replace(options=options) if changes else self)

    def read(self, effect: str | None, **changes: Argument) -> Weight:
        """`pass_on`, for a getter that acts on the answer. Reports list it as `effect`.

        The role stays what it is now, although `changes` may freeze the variable.
        """
        effects = self.effects if effect is None else (*self.effects, effect)
        return self._replace(known_role=self.role, effects=effects).pass_on(**changes)

    def through(self, *getters: ChainGetter) -> "Request":
        """The request with more getters to pass first, as a router or a chain chooses them."""
        return self._replace(getters=(*self.getters, *getters), is_name_positional=True)

    def companion(self, name: str, role: Role, **changes: Argument) -> Weight:
        """A variable of the getter's own, which trains if the weight was meant to.

        On a mesh, one of the weight's shape is split as the weight is.
        """
        unshared = dict.fromkeys(("regularizer", "partitioner", "caching_device", "constraint"))
        request = self._replace(
            name=name, known_role=role, effects=(), is_companion=True, decoder=None
        )
        if self.placement is None and (weight := stored_variable(self.name)):
            request = request._replace(placement=getattr(weight.value, "placement", None))
        with _name_scope(None):
            return request.pass_on(**{**unshared, **changes})

    def note(
        self, kind: str, settings: dict[str, Any], companions: Sequence[str], **details: object
    ) -> None:
        """Records for weight files that a getter changes what the stored numbers mean."""
        call = context.current()
        # The getter of a `use_getter` block in a later call is no lasting part of the module.
        is_brief = call.is_later_call and not all(each.is_lent for each in call.rules.getters)
        if call.answering is not None and not is_brief:
            call.answering.notes[self.name, kind] = GetterRecord(
                kind, settings, tuple(companions), details
            )

    def name_scope(self, effect: str) -> contextlib.AbstractContextManager[object]:
        """Groups a getter's ops with the variable. TensorFlow would leave them at the top level."""
        return _name_scope(f"{self.name}/{effect}")


def _name_scope(name: str | None) -> contextlib.AbstractContextManager[object]:
    if tf.executing_eagerly():
        return contextlib.nullcontext()
    return tf_graphs.default_graph().name_scope(name)
