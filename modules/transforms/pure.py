"""A function that makes and calls modules, as two pure functions of dicts of tensors."""

import collections
import contextlib
import difflib
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeAlias

import tensorflow as tf

from .. import errors
from .._core import context, holdings, naming, seeds, variables, virtual
from .._core.hints import Argument, Layer, Nest, TensorLike, Weight
from .._core.private_tf import patches, tf_functions, tf_graphs, tf_tapes, tf_variables
from .._core.request import Request
from .._core.rules import Policy, unrepeatable_effect
from .._core.store import StoredVariable
from .._core.virtual import Description, Virtual
from ..base import Module
from . import undo, virtual_variables
from .sampling import Sampler, seeding_python
from .virtual_variables import Start

Tensors: TypeAlias = dict[str, tf.Tensor]
Identity: TypeAlias = tuple[str, int]  # A variable's full name, and how many before it had that.

_CURES = {
    "draws random numbers": "Use a stateless op with seed=snt.next_seed().",
    "assigns to a variable": "Make it in a module, with add_variable, and use snt.set_state.",
}


def transform(f: Layer) -> "Transformed":
    """Turns a function that constructs and calls modules into the pure pair `init` and `apply`.

    Neither function creates or changes a variable. Weights and state go in and out as flat dicts of
    tensors, under the keys that `snt.Module(f)` has in a weight file.

    `init(seed, *args, **kwargs)` returns `(params, state)`. `state` has the variables that are not
    trainable, and those that the call assigns to.

    `apply(params, state, seed, *args, **kwargs)` returns `(outputs, new_state)`. The seed may be
    None if the call draws no random numbers. A missing key, an unknown key, or a wrong shape or
    dtype raises an error that names the key. A key that `init` has returned never counts as
    unknown, so evaluation may use fewer weights than training.

    Inside `f`, these rules hold:

    - `assign` and `set_state` write to the new state. They are refused inside a loop, a branch or
      an inner `tf.function`, except in `dynamic_unroll` and `LayerStack`.
    - Initializers follow the seed. So do `tf.nn.dropout`, and `normal`, `uniform`,
      `truncated_normal`, `categorical` and `shuffle` of `tf.random`. Other stateful random ops are
      refused.
    - An initial value that is drawn with NumPy follows the seed too, if the seed's value is known
      in Python.
    - For a module that was constructed outside `f`, `init` returns the current values, and the
      module is left unchanged. Such a module is refused if it keeps a variable instead of asking
      for it in each call, as a Keras layer does.
    - A partitioned variable is one whole tensor.

    >>> model = snt.transform(lambda x: snt.Linear(1)(x))
    >>> params, state = model.init(0, tf.ones([1, 2]))
    >>> list(params), state
    (['linear/b', 'linear/w'], {})
    >>> params["linear/w"] = [[2.0], [3.0]]
    >>> outputs, new_state = model.apply(params, state, None, tf.ones([1, 2]))
    >>> outputs.numpy()
    array([[5.]], dtype=float32)
    """
    if not callable(f) or isinstance(f, type):
        raise TypeError(f"transform takes a function that makes and calls modules, but got {f!r}.")
    return Transformed(f)


class Transformed:
    """What `transform` returns."""

    def __init__(self, f: Layer) -> None:
        self._f = f
        self._name = f"transform({naming.name_for_callable(f) or 'f'})"
        self._keys: dict[Identity, str] = {}  # As the latest run found them.
        self._initialized: set[str] = set()  # A call may use only some, as in evaluation.

    @tf_functions.hidden_from_autograph
    def init(
        self, seed: int | TensorLike, /, *args: Argument, **kwargs: Argument
    ) -> tuple[Tensors, Tensors]:
        """The initial `(params, state)` for a call on these arguments, a function of `seed`.

        `state` has the variables that are not trainable, and those that the call assigns to.
        """
        with seeds.use_seed(seed), seeding_python(seed):
            run = _Initialization(self._name)
            _, found = run.call(self._f, args, kwargs)
        self._keys.update({run.identities[id(each)]: key for key, each in found.items()})
        self._initialized.update(found)
        params: Tensors = {}
        state: Tensors = {}
        for key, each in found.items():
            (params if each.trainable and not each.is_written else state)[key] = each.initial_value
        return params, state

    @tf_functions.hidden_from_autograph
    def apply(
        self,
        params: Mapping[str, TensorLike],
        state: Mapping[str, TensorLike],
        seed: int | TensorLike | None,
        /,
        *args: Argument,
        **kwargs: Argument,
    ) -> tuple[Nest, Tensors]:
        """Calls the function with these weights, and returns `(outputs, new_state)`.

        Args:
            params: The weights. A key may be moved to `state`, or from it if it is never assigned.
            state: The rest. `new_state` has the same keys.
            seed: As for `use_seed`, or None if the call draws nothing.
            *args: The arguments of the function.
            **kwargs: Its keyword arguments.

        Raises:
            KeyError: A key is missing, or belongs to no variable.
            ValueError: A tensor has the wrong shape or type.
        """
        given = self._merged(params, state)
        for _ in range(2):  # A key that is not its variable's name is only known after a run.
            no_seed = context.changed(seeds=seeds.Stream(self._refuse_draw))
            with no_seed if seed is None else seeds.use_seed(seed):
                run = _Application(self._name, given, dict(self._keys))
                outputs, found = run.call(self._f, args, kwargs)
            keys = {run.identities[id(each)]: key for key, each in found.items()}
            self._check(given, found)
            self._keys.update(keys)
            if keys.items() <= run.keys_used.items():
                break
        else:
            raise errors.NotSupportedError(f"{self._name} makes other variables in each call.")
        if lost := [key for key in params if key in found and found[key].is_written]:
            raise ValueError(
                f"{self._name}: the call assigns to {lost}, and apply only returns the new values "
                "of `state`. Move them there from `params`."
            )
        return outputs, {key: found[key].tensor if key in found else state[key] for key in state}

    def _merged(self, params: object, state: object) -> dict[str, TensorLike]:
        if not (isinstance(params, Mapping) and isinstance(state, Mapping)):
            raise TypeError(
                f"{self._name}: apply takes (params, state, seed, *args), of which the first two "
                f"are dicts, but got {type(params).__name__} and {type(state).__name__}."
            )
        if both := [key for key in params if key in state]:
            raise KeyError(f"{self._name}: {both} are in both `params` and `state`.")
        return {**params, **state}

    def _check(self, given: Mapping[str, TensorLike], found: Mapping[str, Virtual]) -> None:
        missing = [key for key in found if key not in given]
        stray = [key for key in given if key not in found and key not in self._initialized]
        faults = [f"{key!r} is missing" for key in missing]
        for key in stray[:10]:
            nearest = difflib.get_close_matches(str(key), missing or found, n=1, cutoff=0)
            faults.append(
                f"{key!r} belongs to no variable" + f" (nearest: {nearest})" * bool(nearest)
            )
        if faults:
            raise KeyError(
                f"{self._name}: {'; '.join(faults)}. Give the dicts that init returns for a call "
                "like this one."
            )
        for key, variable in found.items():
            StoredVariable(key, variable).as_value(
                given[key], f"{self._name}: the variable {key!r}"
            )

    def _refuse_draw(self) -> NoReturn:
        raise ValueError(f"{self._name} draws random numbers, so apply needs a seed, but got None.")


class _Run(Policy):
    """One run of the function, apart from all around it, in which each variable is virtual.

    Attributes:
        identities: By the id of each virtual variable.
    """

    _reads_no_variable = True  # So a real one that is read has got past the policy.

    def __init__(self, owner: str) -> None:
        super().__init__(None)
        self.virtual_run = object()
        self._owner, self._around = owner, context.current().rules.policy
        self._home, self._sampler = tf_graphs.here(), Sampler(self._draw)
        self._virtuals: list[Virtual] = []
        # For the variables of modules that were made outside `f`, by id.
        self._shadows: dict[int, StoredVariable] = {}
        self._names: collections.Counter[str] = collections.Counter()
        self.identities: dict[int, Identity] = {}

    def call(
        self, f: Layer, args: tuple[Argument, ...], kwargs: dict[str, Argument]
    ) -> tuple[Nest, dict[str, Virtual]]:
        """Returns the outputs, and the variables by key."""
        with (
            context.isolated(policy=self, unroll=None, sequence=None),
            undo.undoing() as self._undo,
            tf.variable_creator_scope(virtual_variables.creator(self._make)),
            self.resumed(),
            tf_tapes.each_op(self._check_op),
        ):
            self._root = root = Module(f)
            for held in holdings.held_by(root, in_functions=True):
                self._undo.keep(held.value)
            with tf_tapes.variables_read() as read:
                outputs = root(*args, **kwargs)
            bypassed = read if self._reads_no_variable else []
            return tf.nest.map_structure(_as_tensor, outputs), self._by_key(bypassed)

    def _by_key(self, read: list[tf.Variable]) -> dict[str, Virtual]:
        used = variables.stored_variables(self._root._initialized_scope().record)
        records = {id(part): each for each in used if not each.is_adopted for part in each.parts}
        found, bypassed = {}, set(map(id, read))
        for path, variable in variables.by_path(self._root).items():
            if id(variable) in self.identities:
                found[path] = variable
            elif id(variable) in records and id(variable) not in bypassed:
                key = path.rpartition("/")[0] if tf_variables.partitioned_name(variable) else path
                found[key] = self.read(records[id(variable)])
            else:
                raise errors.NotSupportedError(
                    f"{self._owner} cannot replace {path!r}: its module was constructed outside "
                    "the function, and uses the variable without asking for it again. Construct "
                    "the module inside the function."
                )
        return found

    def _value_for(self, identity: Identity, description: Description, start: Start) -> tf.Tensor:
        raise NotImplementedError

    @staticmethod
    def _draw() -> tf.Tensor:
        return seeds.next_seed()

    def _make(self, description: Description, start: Start) -> Virtual:
        name = naming.without_index(description.name)
        identity = name, self._names[name]
        self._names[name] += 1
        with virtual.at(self._home):
            value = self._value_for(identity, description, start)
        self._virtuals.append(made := Virtual(description, value, self._home, self._owner))
        self.identities[id(made)] = identity
        return made

    def _check_op(self, op_type: str, *tensors: object) -> None:
        if cure := _CURES.get(effect := unrepeatable_effect(op_type) or ""):
            raise errors.NotSupportedError(
                f"{self._owner} has to be pure, but {effect} (op {op_type}). {cure}"
            )

    def create(self, name: str, request: dict[str, Any]) -> Weight:
        return virtual_variables.get_variable(name, {**request, "partitioner": None}, self._make)

    def note_request(self, request: Request, stored: StoredVariable) -> None:
        if request.placement is not None and id(stored.value) in self.identities:
            raise errors.NotSupportedError(
                f"{self._owner} stores no variables, so shard cannot split {stored.name!r}. "
                "Construct the module and call it once outside the function."
            )

    def target(self, stored: StoredVariable) -> StoredVariable:
        if id(stored.value) in self.identities:
            return stored
        if id(stored.value) not in self._shadows:
            description = Description.of_stored(stored, stored.value.shape)
            shadow = self._make(
                description, lambda: tf.convert_to_tensor(self._around.read(stored))
            )
            self._shadows[id(stored.value)] = StoredVariable(stored.name, shadow)
        return self._shadows[id(stored.value)]

    def read(self, stored: StoredVariable) -> Weight:
        return self.target(stored).value

    def virtuals(self) -> list[Virtual]:
        return self._virtuals

    def entering(self, module: object) -> None:
        record = holdings.record_of(module)
        if record and record.store is not self._root._initialized_scope().record.store:
            self._undo.keep(module)

    def resumed(self) -> contextlib.AbstractContextManager[None]:
        return patches.random_ops_answered_by(self._sampler)


def _as_tensor(leaf: Argument) -> Argument:
    return leaf.value() if isinstance(leaf, tf_variables.StandIn) else leaf


class _Initialization(_Run):
    """Each variable starts from its initializer, with draws that depend on its name."""

    _reads_no_variable = False  # A module from outside gives its present values.

    def __init__(self, owner: str) -> None:
        super().__init__(owner)
        self._weights: Callable[[], seeds.Position] = seeds.in_force().reserve(1)  # type: ignore[union-attr]

    def _value_for(self, identity: Identity, description: Description, start: Start) -> tf.Tensor:
        lane = zlib.crc32(repr(identity).encode()) >> 2
        position = seeds.Position(self._weights().hashed(lane))
        with context.changed(seeds=seeds.Stream(lambda: position)):
            return start()

    @staticmethod
    def _draw() -> tf.Tensor:
        return seeds.in_force().reserve(1)().hashed(0)  # type: ignore[union-attr]  # On all replicas.


class _Application(_Run):
    """Each variable starts from the given tensor. Faults are reported when all keys are known."""

    def __init__(
        self, owner: str, given: Mapping[str, TensorLike], keys: dict[Identity, str]
    ) -> None:
        super().__init__(owner)
        # Variables are read here, so that `remat` takes them for inputs like any other tensor.
        self._given = {
            k: tf.convert_to_tensor(x) if tf.is_tensor(x) else x for k, x in given.items()
        }
        self._keys = keys
        self.keys_used: dict[Identity, str] = {}

    def _value_for(self, identity: Identity, description: Description, start: Start) -> tf.Tensor:
        guess = naming.relative(identity[0], self._root.scope_name) or identity[0]
        key = self._keys.get(identity, guess)
        filler = Virtual(description, None, self._home, self._owner)
        with contextlib.suppress(KeyError, ValueError, TypeError):
            value = StoredVariable(key, filler).as_value(self._given[key], key)
            self.keys_used[identity] = key
            return value
        return tf.zeros(description.shape, description.dtype)
