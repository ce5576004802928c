"""The base classes of all modules."""

import abc
import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import tensorflow as tf

from . import errors, initializers, util
from ._core import context, fast_path, meshes, naming, roles, signatures, state, training
from ._core.connections import SONNET_COLLECTION_NAME, ConnectedSubGraph, History, ModuleInfo
from ._core.hints import (
    Argument,
    CustomGetter,
    DTypeLike,
    Initializer,
    Nest,
    Regularizer,
    Reuse,
    ShapeLike,
    TensorLike,
    Weight,
)
from ._core.private_tf import frames, tf_functions, tf_graphs
from ._core.scope import ModuleScope
from ._core.signatures import Construction, DocumentedCall, assignable
from ._core.variables import Owned, owned_by, stored_variables
from ._getters.routing import PrefixRoutes, check_custom_getter
from ._storing import meta_graph, tracking
from .template import GraphFunction, Template

_KEYS = tf.compat.v1.GraphKeys
_Class = TypeVar("_Class", bound=type)

meta_graph.register()


def _document_call(build: Callable[..., Nest]) -> Callable[..., Nest]:
    """The `__call__` of a class, with the signature and docstring of its `_build`."""

    @tf_functions.hidden_from_autograph
    def __call__(self: "AbstractModule", /, *args: Argument, **kwargs: Argument) -> Nest:
        if self._lends_getter:
            with self._lending_getter():
                return self._call_in_scope(self._build, args, kwargs)
        if self._graph_function is not None:
            return self._graph_function(*args, **kwargs)
        return self._call_in_scope(self._build, args, kwargs)

    __call__.__doc__ = build.__doc__
    with contextlib.suppress(TypeError, ValueError):
        __call__.__signature__ = inspect.signature(build)  # type: ignore[attr-defined]
    return __call__


class AbstractModule(tracking.ScopeOwner, tf.Module, metaclass=abc.ABCMeta):
    """A piece of a network that makes its variables in its first call and shares them after.

    A subclass calls `super().__init__(name=name)` and defines `_build`. A first call that raises
    does not count, so it can be tried again. In graph mode, the variables that the failed call has
    already made keep their shapes.

    A module's `repr` is the call that constructed it, without default arguments.

    In a graph and in a `tf.function`, each call puts its ops in a name scope of its own, inside
    that of its caller. TensorBoard's graph view therefore groups the ops by module. The ops of the
    getters `lora`, `weight_norm`, `spectral_norm` and `mixed_precision` are grouped under their
    variable's name. Those of your own getter stay at the top level, unless the getter opens a
    `tf.name_scope` around its arithmetic.

    Args:
        custom_getter: A getter for all variables in the module's scope, or a dict from regular
            expression to getter. The patterns match names relative to the module.
        name: The module's name, by default its class name in snake case. It gets a suffix if the
            current variable scope has a module of that name already.

    >>> class Scale(snt.AbstractModule):
    ...     def _build(self, x):
    ...         return x * self.add_variable("gain", x.shape[-1:], initializer=2.0)
    >>> scale = Scale()
    >>> scale(tf.ones([1, 3])).numpy()
    array([[2., 2., 2.]], dtype=float32)
    >>> [v.name for v in scale.variables]
    ['scale/gain:0']
    """

    __construction: Construction
    _original_build: ClassVar[Callable[..., Nest]]  # Tells a fast path if `_build` was patched.
    _lends_getter = False  # If true, see `layers.wrapper.Wrapper`.
    _lending_getter: Callable[[], contextlib.AbstractContextManager[None]]
    _custom_getter: CustomGetter = None
    # True for the modules of old programs and old files. They accept what others refuse as a likely
    # mistake, such as an argument or a getter that has no effect, and they ignore Keras's masks.
    _is_lenient = False
    _is_connected = False
    _graph_function: GraphFunction | None = None

    def __init__(
        self, _sentinel: None = None, custom_getter: CustomGetter = None, name: str | None = None
    ) -> None:
        # `tf.Module.__init__` is left out: it would claim `_name`, which subclasses assign.
        if _sentinel is not None:
            raise ValueError(
                f"{type(self).__name__} passed {_sentinel!r} to AbstractModule.__init__ by "
                "position. Use keywords: super().__init__(name=name)."
            )
        if name is None:
            name = naming.to_snake_case(type(self).__name__)
        naming.check_scope_name(name)
        check_custom_getter(custom_getter, name)
        if self._is_lenient and isinstance(custom_getter, Mapping):
            custom_getter = PrefixRoutes(custom_getter)
        self._own_scope(ModuleScope.named(name), custom_getter)
        self._custom_getter = custom_getter
        self._original_name = name
        self.__history = History()
        self.__variables = tracking.UsedVariables(self)

    def __new__(cls, *args: Argument, **kwargs: Argument) -> Any:
        """Keeps the constructor's arguments, for `repr`."""
        module = super().__new__(cls)
        module.__construction = Construction(cls, args, kwargs)
        return module

    def __repr__(self) -> str:
        return repr(self.__construction)

    def get_config(self) -> dict[str, Argument]:
        """The constructor's arguments, from which a Keras file makes the module again.

        Those for a `*args` are under the key `"*"`. Override it if they do not say it all.
        """
        if self.__construction.text is not None:
            raise NotImplementedError(
                f"{self.scope_name} is a copy, as from snt.adapt or copy.deepcopy, and lacks the "
                "arguments of its constructor. Construct a new module, with any getters as its "
                "custom_getter, and give it the weights with snt.copy_variables."
            )
        args, kwargs = self.__construction.arguments()
        return {"*": args, **kwargs} if args else kwargs

    @classmethod
    def from_config(cls, config: Mapping[str, Argument]) -> "AbstractModule":
        """A new module, from what `get_config` gave."""
        kwargs = dict(config)
        return cls(*kwargs.pop("*", ()), **kwargs)

    def __init_subclass__(cls, **kwargs: Argument) -> None:
        super().__init_subclass__(**kwargs)
        cls._original_build = cls._build
        cls._documented_call = _document_call(cls._build)

    @staticmethod
    def _variant_of(cls: _Class) -> _Class:
        """The class to construct in place of `cls`, for a child, a clone or a transpose.

        A family of subclasses with other defaults overrides this, so that it stays among itself.
        """
        return cls

    @abc.abstractmethod
    def _build(self, *args: Argument, **kwargs: Argument) -> Nest:
        """Computes the module's outputs. It runs in the module's scope on every call.

        A child that is constructed here finds its variables by name. Unnamed children are numbered
        in order of construction: `linear`, `linear_1`. A child that the first call keeps in an
        attribute keeps its number too, so `head` below is `linear_1` in every call:

            if self._torso is None:
                self._torso = snt.Linear(8)
            head = snt.Linear(1)
        """

    if TYPE_CHECKING:

        def __call__(self, *args: Argument, **kwargs: Argument) -> Nest:
            """Runs `_build`, sharing the variables of the first call."""

    else:
        _documented_call = _document_call(_build)
        __call__ = DocumentedCall()

    def _call_in_scope(
        self,
        function: Callable[..., Nest],
        args: Sequence[Argument],
        kwargs: dict[str, Argument],
        key: str = "_build",
        method: str | None = None,
        reuse: Reuse = None,
        is_intercepted: bool = False,
    ) -> Nest:
        """Runs `_build`, or the decorated method called `method`."""
        scope, parent = self._module_scope or self._initialized_scope(), context.current()
        rules = parent.rules
        if (mesh := scope.mesh_to_enter(parent)) is not None:
            with meshes.entered(mesh):
                args, kwargs = meshes.constant((args, kwargs))
                return self._call_in_scope(function, args, kwargs, key, method, reuse)
        if rules.interceptors and method is None and not is_intercepted:
            return rules.interceptors[0](self.__past_interceptors, self, args, kwargs)
        if statement := training.stated_by(function, args, kwargs, rules):
            with statement:
                return self._call_in_scope(function, args, kwargs, key, method, reuse, True)
        is_unseen = self._graph is None and not rules.observers and tf.executing_eagerly()
        if is_unseen and (key in scope.finished or scope.is_born_later):
            # Later eager calls skip the name scope and the subgraph record, which only graphs and
            # observers use.
            with scope.call(parent, self, key, reuse):
                outputs = function(*args, **kwargs)
            self._is_connected = True
            return outputs

        self._check_same_graph()
        if method is None:
            name_scope = tf.compat.v1.name_scope(self.module_name)
        else:
            name_scope = util.method_name_scope(scope.name, method)
        with name_scope as opened, scope.call(parent, self, key, reuse) as call:
            outputs = tf_functions.autographed(function)(*args, **kwargs)
            outputs = state.run_writes(call, (args, kwargs), outputs) if call.writes else outputs
        self._is_connected = True
        if (rules.observers or not tf.executing_eagerly()) and not rules.policy.is_rerun:
            inputs = signatures.arguments_by_name(function, args, kwargs)
            opened = opened if method is not None else opened.rstrip("/")
            self.__history.add(ConnectedSubGraph(self, opened, inputs, outputs), self._graph)
        return outputs

    def __past_interceptors(self, /, *args: Argument, **kwargs: Argument) -> Nest:
        return self._call_in_scope(self._build, args, kwargs, is_intercepted=True)

    @tf_functions.hidden_from_autograph
    def add_variable(
        self,
        name: str,
        shape: ShapeLike | None,
        dtype: DTypeLike | None = None,
        trainable: bool = True,
        initializer: Initializer | TensorLike = None,
        regularizer: Regularizer | None = None,
        *,
        role: str | roles.Role | None = None,
        output_axes: int | Sequence[int] | None = None,
        **options: Argument,
    ) -> Weight:
        """Creates or returns a variable of this module, as its custom getters present it.

        It works in `_build`, in the constructor and in any method, and the same name always gives
        the same variable. Call it each time that you need the variable, rather than keeping its
        result, so that the getters run in every call.

        Args:
            name: The variable's name within the module.
            shape: Its shape.
            dtype: Its type; by default the scope's, which is `tf.float32` unless it was set.
            trainable: Whether it counts among the trainable variables.
            initializer: A function of `(shape, dtype)`, or a value to broadcast to `shape`; by
                default the scope's, or else Glorot uniform.
            regularizer: A function from the variable to a penalty. See `regularization_losses`.
            role: What the variable is for, which getters and reports go by: `"kernel"`,
                `"embedding"`, `"bias"`, `"scale"` or `"state"`. By default it is guessed from the
                name and the shape, as `snt.select` describes. State is never trainable, starts at
                zero by default, and is written with `set_state`.
            output_axes: The axes of a kernel that count its output units; by default the last.
            **options: Further arguments of `tf.compat.v1.get_variable`, such as `aggregation`.
        """
        scope = self._module_scope or self._initialized_scope()
        if "custom_getter" not in options:
            known = fast_path.known_variable(scope, name, shape, dtype)
            if known is not None:
                return known
        declared = roles.declared(role, output_axes, shape, naming.join(scope.name, name))
        if role == "state":
            trainable, options = False, {**_state_options(dtype, initializer), **options}
            initializer = initializers.zeros if initializer is None else initializer
        options["trainable"], options["regularizer"] = trainable, regularizer
        running = context.current().scope
        if running is not None and running.record is scope.record:
            return scope.add_variable(name, shape, dtype, initializer, declared, options)
        self._check_same_graph()
        with meshes.entered(scope.mesh_to_enter(context.current())), scope.visit(self):
            variable = scope.add_variable(name, shape, dtype, initializer, declared, options)
        self._is_connected = self._is_connected or not frames.is_being_constructed(self)
        return variable

    @contextlib.contextmanager
    def _enter_variable_scope(
        self, reuse: Reuse = None, check_same_graph: bool = True
    ) -> Iterator[tf.compat.v1.VariableScope]:
        """Enters the module's scope outside `_build`, to construct children or variables there.

        This is Sonnet 1's name for `snt.scope_of(self)`. Unlike `scope_of`, by default it also ties
        the module to the current graph.

        Args:
            reuse: As for `tf.compat.v1.variable_scope`.
            check_same_graph: Whether this ties the module to the current graph.
        """
        scope = self._initialized_scope()
        if check_same_graph:
            self._check_same_graph()
        with (
            meshes.entered(scope.mesh_to_enter(context.current())),
            scope.visit(self, reuse) as call,
            tf.compat.v1.name_scope(self.module_name),
        ):
            yield call.variable_scope

    @contextlib.contextmanager
    def _capture_variables(self) -> Iterator[None]:
        """Counts the variables made and the modules called inside as this module's."""
        with self._initialized_scope().visit(self, switch_scope=False):
            yield

    def _initialized_scope(self) -> ModuleScope:
        if self._module_scope is None:
            name = type(self).__name__
            raise errors.NotInitializedError(
                f"{name} did not call the constructor of its base class. Start it with:\n"
                f"    def __init__(self, ..., name={naming.to_snake_case(name)!r}):\n"
                "        super().__init__(name=name)"
            )
        return self._module_scope

    def _check_same_graph(self) -> None:
        """Ties the module to the current graph, or raises if it is tied to another."""
        graph, scope = tf_graphs.outermost_graph(), self._initialized_scope()
        if graph is self._graph:
            return
        used = stored_variables(scope.record)
        if self._graph is not None or any(stored.graph is not graph for stored in used):
            raise errors.DifferentGraphError(
                f"{scope.name} was first used {'in another graph' if self._graph else 'eagerly'}, "
                f"and cannot be used {'in this graph' if graph else 'outside it'}. Construct one "
                "module for each graph, and share weights between them through a checkpoint."
            )
        self._graph = graph
        class_name = f"{type(self).__module__}.{type(self).__name__}"
        info = ModuleInfo(self.module_name, scope.name, class_name, self.__history.in_graph)
        graph.add_to_collection(SONNET_COLLECTION_NAME, info)  # type: ignore[union-attr]

    def _ensure_is_connected(self) -> None:
        """Raises `NotConnectedError` before the first call."""
        if not self.is_connected:
            raise errors.NotConnectedError(
                f"{self.scope_name} has not been called yet, and makes its variables and learns "
                "its shapes in its first call. Call it on an input first."
            )

    def defun(self) -> None:
        """Makes later calls run as a `tf.function`."""
        if self._graph_function is None:
            self._graph_function = GraphFunction(self)

    def _run_untraced(self, /, *args: Argument, **kwargs: Argument) -> Nest:
        return self._call_in_scope(self._build, args, kwargs)

    @assignable
    def _template(self) -> Template:
        """The module as a template, which subclasses written for Sonnet 1 ask for its scope."""
        template = Template(self._original_name, self._build)
        template._module_scope, template._graph = self._initialized_scope(), self._graph
        return template

    @property
    def defun_wrapped(self) -> bool:
        """Whether `defun` was called."""
        return self._graph_function is not None

    @property
    def scope_name(self) -> str:
        """The full name of the module's variable scope."""
        return self._initialized_scope().name

    @property
    def module_name(self) -> str:
        """The last part of `scope_name`."""
        return naming.leaf(self.scope_name)

    @assignable
    def name(self) -> str:
        """`module_name`, under the name that `tf.Module` gives it."""
        return self.module_name

    @assignable
    def name_scope(self) -> tf.name_scope:
        """A name scope for the module, as `tf.Module` has one."""
        return tf.name_scope(self.scope_name + "/")

    @assignable
    def submodules(self) -> tuple[tf.Module, ...]:
        """The modules in this one's attributes, and in theirs."""
        return tuple(tf.Module._flatten(self, predicate=lambda x: isinstance(x, tf.Module)))

    @property
    def variable_scope(self) -> tf.compat.v1.VariableScope:
        """The module's variable scope, once it has been called."""
        self._ensure_is_connected()
        return self._initialized_scope().variable_scope

    @property
    def is_connected(self) -> bool:
        """Whether a call of the module, or of a method that shares its variables, has succeeded."""
        self._initialized_scope()
        return self._is_connected

    @property
    def graph(self) -> tf.Graph | None:
        """The graph that the module belongs to; None until it does, and outside graph mode."""
        return self._graph

    @property
    def connected_subgraphs(self) -> tuple[ConnectedSubGraph, ...]:
        """A record of each call in a graph or a traced function that still exists.

        Raises:
            NotSupportedError: There is none, and execution is eager, which leaves no record.
        """
        self._initialized_scope()
        subgraphs = self.__history.subgraphs()
        if not subgraphs and tf.executing_eagerly():
            raise errors.NotSupportedError(
                f"{self.scope_name} keeps no record of eager calls, which would pile up without "
                "end. Watch them with snt.observe_connections."
            )
        return subgraphs

    @property
    def last_connected_subgraph(self) -> ConnectedSubGraph:
        """The last of `connected_subgraphs`."""
        subgraphs = self.connected_subgraphs
        if not subgraphs:
            raise errors.NotConnectedError(f"{self.scope_name} has not been called in a graph yet.")
        return subgraphs[-1]

    @property
    def name_scopes(self) -> tuple[str, ...]:
        """The name scope of each of `connected_subgraphs`."""
        return tuple(subgraph.name_scope for subgraph in self.connected_subgraphs)

    @property
    def variables(self) -> tuple[tf.Variable, ...]:
        """All variables that the module uses, in order of name.

        That includes the variables of the modules that it has called, wherever they were
        constructed. It also includes those of the Keras layers and `tf.Module`s in its attributes,
        even inside lists, dicts and dataclasses.

        Outside graph mode, a plain `tf.Variable` in an attribute counts too. In graph mode it
        counts only if it was made in the module's scope, because old programs hand modules
        variables that they do not own, such as the global step.

        If you replace a child, as in `net.head = snt.Linear(7)`, the old child's variables leave
        this list after the next call that does not use them. To switch between several heads, keep
        them all in a list or dict.
        """
        return tuple(weight.variable for weight in self.__weights())

    @property
    def trainable_variables(self) -> tuple[tf.Variable, ...]:
        """The trainable ones among `variables`."""
        return tuple(weight.variable for weight in self.__weights() if weight.trainable)

    @property
    def non_trainable_variables(self) -> tuple[tf.Variable, ...]:
        """The rest of `variables`."""
        return tuple(weight.variable for weight in self.__weights() if not weight.trainable)

    def __weights(self) -> list[Owned]:
        self._ensure_is_connected()
        return owned_by(self)

    def get_variables(self, collection: str = _KEYS.TRAINABLE_VARIABLES) -> tuple[tf.Variable, ...]:
        """The variables of `collection` in the module's scope, oldest first.

        This leaves out children that were constructed elsewhere; `get_all_variables` has them.
        """
        self._ensure_is_connected()
        return self._initialized_scope().variables_in(collection, self._graph)

    def get_all_variables(
        self, collection: str = _KEYS.TRAINABLE_VARIABLES
    ) -> tuple[tf.Variable, ...]:
        """Those of `variables` that are in `collection`, in order of name."""
        if self._graph is not None:
            members = {id(member) for member in self._graph.get_collection(collection)}
            if collection == _KEYS.TRAINABLE_VARIABLES:  # Less those that `adapt` has frozen.
                members -= {id(v) for v, trains, _ in self.__weights() if v.trainable > trains}
            return tuple(v for v, _, _ in self.__weights() if id(v) in members)
        if collection == _KEYS.TRAINABLE_VARIABLES:
            return tuple(v for v, trainable, _ in self.__weights() if trainable)
        used = stored_variables(self._initialized_scope().record)
        stored = {id(part): each.is_in(collection) for each in used for part in each.parts}
        is_global = collection == _KEYS.GLOBAL_VARIABLES
        return tuple(v for v, _, _ in self.__weights() if stored.get(id(v), is_global))

    @classmethod
    def get_possible_initializer_keys(cls) -> set[str]:
        """The keys that the module's `initializers` may have."""
        return set(getattr(cls, "POSSIBLE_INITIALIZER_KEYS", ()))


def _state_options(dtype: DTypeLike | None, initializer: TensorLike) -> dict[str, object]:
    """Each replica has its own copy of state, which it can write inside loops and branches too."""
    is_float = tf.as_dtype(dtype or getattr(initializer, "dtype", tf.float32)).is_floating
    ways = tf.VariableAggregation
    return {
        "synchronization": tf.VariableSynchronization.ON_READ,
        "aggregation": ways.MEAN if is_float else ways.ONLY_FIRST_REPLICA,
        "use_resource": True,
    }


class Transposable(abc.ABC):
    """A module that can make another which maps its outputs back to the shape of its inputs."""

    @abc.abstractmethod
    def transpose(self, name: str | None = None) -> Any:
        """A new module, with its own variables, that undoes this one's change of shape."""

    @property
    @abc.abstractmethod
    def input_shape(self) -> Any:
        """The shape of the last input."""


class Module(AbstractModule):
    """A module made from a function, which becomes its `_build`.

    Args:
        build: The function.
        custom_getter: As for `AbstractModule`.
        name: By default the function's name, or `"module"` if it has none.

    >>> def head(x):
    ...     return snt.Linear(2)(tf.nn.relu(x))
    >>> module = snt.Module(head)
    >>> _ = module(tf.ones([1, 3])), module(tf.ones([5, 3]))
    >>> [v.name for v in module.variables]
    ['head/linear/b:0', 'head/linear/w:0']
    """

    def __init__(
        self,
        build: Callable[..., Nest],
        custom_getter: CustomGetter = None,
        name: str | None = None,
    ) -> None:
        if not callable(build):
            raise TypeError(f"Module: build must be callable, but got {build!r}.")
        name = naming.name_for_callable(build) if name is None else name
        super().__init__(custom_getter=custom_getter, name=name)
        self._build_function = build

    def _build(self, *args: Argument, **kwargs: Argument) -> Nest:
        """Calls the function."""
        function, rules = self._build_function, context.current().rules
        with training.stated_by(function, args, kwargs, rules) or contextlib.nullcontext():
            return tf_functions.autographed(function)(*args, **kwargs)

    def _forwards_to(self) -> list[Callable[..., Nest]]:
        return [self._build_function]
