"""What the `with` blocks and transforms around the running code ask of it."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import tensorflow as tf

from .dtensors import Mesh
from .hints import Argument, Flag, Layer, Nest, Weight
from .store import StoredVariable

Value = TypeVar("Value")
Assign = Callable[[], list[tf.Operation]]

# Switches that the library's own getters look for.
ADAPTING, EVALUATING, WITHOUT_DROPOUT = "adapting", "evaluating", "without dropout"


class Policy:
    """How modules make, read and write their variables.

    A transform is a subclass that overrides some of the methods. The others go to the policy that
    was in force around it, or else do the plain thing.
    """

    keeps_weights = False  # Whether `read` gives the values that the policy around it would.
    # Whether the code runs a second time, or only to read the weights. It then writes nothing.
    is_rerun = False
    is_dry = False  # Whether the call only makes or lists variables, and its outputs never run.

    def __init__(self, outer: "Policy | None") -> None:
        self.outer = outer
        self.is_rerun = self.is_rerun or (outer is not None and outer.is_rerun)
        self.is_dry = self.is_dry or (outer is not None and outer.is_dry)
        # If new variables are virtual, an object that stands for this run of the transform.
        self.virtual_run: object = outer.virtual_run if outer else None

    def is_stacked(self, name: str) -> bool:
        """Whether the running module's variable of this full name has a row for each layer."""
        return self.outer.is_stacked(name) if self.outer else False

    def asked(self, request: Any) -> Any:
        """A module's `Request` with its chain, before any of the getters sees it."""
        return self.outer.asked(request) if self.outer else request

    def stored_as(self, name: str, request: dict[str, Any]) -> dict[str, Any]:
        """The arguments of `get_variable`, changed to describe the variable that is stored."""
        return self.outer.stored_as(name, request) if self.outer else request

    def create(self, name: str, request: dict[str, Any]) -> Weight | None:
        """Makes a new variable in its own way, or returns None to have TensorFlow make it."""
        return self.outer.create(name, request) if self.outer else None

    def target(self, stored: StoredVariable) -> StoredVariable:
        """The variable that takes the writes to `stored`."""
        return self.outer.target(stored) if self.outer else stored

    def note_request(self, request: Any, stored: StoredVariable) -> None:
        """Is told of each `Request` that reaches the store, just before `read`."""
        if self.outer:
            self.outer.note_request(request, stored)

    def read(self, stored: StoredVariable) -> Weight:
        """What the getters get for a variable."""
        return self.outer.read(stored) if self.outer else stored.readable

    def write(
        self, targets: Sequence[StoredVariable], assign: Assign, is_deferred: bool
    ) -> list[tf.Operation]:
        """Makes the ops of `assign`, or not. Deferred ones go to a collection, and run later."""
        return self.outer.write(targets, assign, is_deferred) if self.outer else assign()

    def choose(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """The result of `make`, for any other choice that a rerun has to repeat."""
        return self.outer.choose(key, make) if self.outer else make()

    def entering(self, module: object) -> None:
        """Is told of each module or template before its code runs."""
        if self.outer:
            self.outer.entering(module)

    def virtuals(self) -> list[Any]:
        """The `Virtual` variables that have been handed out, which a loop may have to carry."""
        return self.outer.virtuals() if self.outer else []

    def resumed(self) -> contextlib.AbstractContextManager[None]:
        """What else has to be in force when code that ran under this policy runs again."""
        return self.outer.resumed() if self.outer else contextlib.nullcontext()


DIRECT = Policy(None)  # In force outside all transforms.


class Rerun(Policy):
    """The base of policies for code that runs a second time, for the sake of its gradient."""

    is_rerun = True

    def __init__(self, outer: Policy) -> None:
        super().__init__(outer)
        self._attributes: dict[int, tuple[object, dict[str, Any]]] = {}

    def entering(self, module: object) -> None:
        """Notes the module's attributes, since `_build` may set them again."""
        self._attributes.setdefault(id(module), (module, dict(getattr(module, "__dict__", ()))))

    @contextlib.contextmanager
    def leaving_no_trace(self) -> Iterator[None]:
        """Puts the attributes of the modules that run inside back as they were."""
        try:
            yield
        finally:
            for module, attributes in self._attributes.values():
                getattr(module, "__dict__", {}).update(attributes)


_UNREPEATABLE = {
    "draws random numbers": re.compile(
        r"(?!Stateless).*(Random|Multinomial|TruncatedNormal|Rng|CandidateSampler)"
        r"|Stateful(?!PartitionedCall)"
    ),
    "assigns to a variable": re.compile(
        r"(Resource)?(Assign|Apply|SparseApply|StridedSliceAssign|CountUpTo|Scatter(?!Nd$))"
    ),
    "takes the next input": re.compile(r"IteratorGetNext|QueueDequeue"),
}


def unrepeatable_effect(op_type: str) -> str | None:
    """Says what an op does that a second run would not repeat, if anything."""
    return next((effect for effect, kinds in _UNREPEATABLE.items() if kinds.match(op_type)), None)


class BlockGetter(Protocol):
    """A getter of `use_getter`, or one that a wrapper lends."""

    is_lent: bool

    def _answer(self, request: Any) -> Weight:
        """As for any `ChainGetter`."""

    def is_deterministic(self) -> bool | None:
        """As for any `ChainGetter`."""

    def trace_key(self) -> Hashable:
        """Equal for getters that would give the same trace."""


class Interceptor(Protocol):
    """A function of `intercept`."""

    def trace_key(self) -> Hashable:
        """Equal for interceptors that would give the same trace."""

    @property
    def keeps_activations(self) -> bool:
        """Whether it does, so that `remat` would be of no use."""

    def __call__(
        self, call: Layer, module: object, args: Sequence[Argument], kwargs: dict[str, Argument]
    ) -> Nest:
        """Answers one call of a module, after which the interceptors within it have their turn."""


class Seeds(Protocol):
    """A source of seeds. `seeds.Stream` is the only one."""

    def bookmark(self) -> Callable[[], "Seeds"]:
        """What makes a source that repeats the draws from here on."""


@dataclasses.dataclass(frozen=True)
class Rules:
    """What a call inherits from the code around it.

    Attributes:
        getters: Those of `use_getter`, the outermost block first.
        switches: The `custom_getters.Context`s that are entered, and the like.
        policy: How variables are read and written.
        seeds: Where `next_seed` draws from, if a seed is in force.
        unroll: The `seeds.Loop` of the running `dynamic_unroll`, for what its steps share.
        sequence: The outermost `seeds.Loop`, of any kind, that the running code is a step of.
        observers: Those of `observe_connections`.
        interceptors: Those of `intercept`, the outermost block first.
        is_training: Whether the running code trains, or None if no caller has said.
        overruled_default: A running module's default for `is_training`, if a caller said otherwise.
        reads: The `SharedReads` of the innermost `read_once` or unroll.
        mesh: The mesh that the running module is on.
    """

    getters: tuple[BlockGetter, ...] = ()
    switches: tuple[Hashable, ...] = ()
    policy: Policy = DIRECT
    seeds: Seeds | None = None
    unroll: Any = None
    sequence: Any = None
    observers: tuple[Callable[..., object], ...] = ()
    interceptors: tuple[Interceptor, ...] = ()
    is_training: Flag | None = None
    overruled_default: bool | None = None
    reads: Any = None
    mesh: Mesh | None = None
    change_reads: bool = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        is_changed = (
            bool(self.getters or self.interceptors or self.mesh) or self.policy is not DIRECT
        )
        object.__setattr__(self, "change_reads", is_changed)

    def training_key(self) -> Hashable:
        """`is_training` in a form that can be hashed and compared."""
        flag: Any = self.is_training
        return flag if flag is None or isinstance(flag, bool) else flag.ref()

    def trace_key(self) -> Hashable:
        """All in these rules that would change the trace of a `tf.function`; None if nothing."""
        reads = self.reads and self.reads.trace_key()
        flag = self.training_key()
        if flag is None and not (self.change_reads or self.switches or self.seeds or reads):
            return None
        mesh = self.mesh and self.mesh.to_string()
        training = flag, self.overruled_default
        getters = tuple(getter.trace_key() for getter in self.getters)
        interceptors = tuple(each.trace_key() for each in self.interceptors)
        switches = frozenset(self.switches)
        return getters, interceptors, switches, self.policy, bool(self.seeds), reads, training, mesh
