"""Tools for the authors of modules: sharing, entering a scope again, and finding variables."""

import contextlib
import functools
import importlib
import inspect
import sys
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import tensorflow as tf
import wrapt

from ._core import listing, naming, variables
from ._core.hints import Argument, Getter, Nest, Reuse
from ._core.pickling import Picklable
from ._core.private_tf import tf_functions, tf_graphs, tf_variables
from ._core.private_tf.tf_scopes import VariableScope
from ._core.scope import ModuleScope, store_of
from ._core.store import unshared_in
from ._core.store_scope import StoreScope
from ._getters import selection
from ._getters.routing import Router
from ._storing.tracking import ScopeOwner

__all__ = [
    "auto_reuse_variables",
    "custom_getter_router",
    "get_normalized_variable_map",
    "get_saver",
    "get_variables_in_module",
    "get_variables_in_scope",
    "has_variable_scope",
    "reopen_variable_scope",
    "reuse_variables",
    "root_variable_scope",
    "scope_of",
    "variable_map_items",
    "variables_by_path",
]

_KEYS = tf.compat.v1.GraphKeys
Method = TypeVar("Method", bound=Callable[..., Any] | property)
ScopeLike: TypeAlias = Any  # A variable scope, its name, or an object with a `variable_scope`.
_OWN_NAMES = ("snt", "sonnet", "sestet")
_scopes_of_slotted_objects: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def scope_of(module: ScopeOwner) -> contextlib.AbstractContextManager[VariableScope]:
    """Enters a module's scope, so that the modules constructed in the block are its children.

    Their variables are named after the module, and pass through its getters. The block does not
    tie the module to a graph.

    >>> class Pair(snt.AbstractModule):
    ...     def __init__(self, name="pair"):
    ...         super().__init__(name=name)
    ...         with snt.scope_of(self):
    ...             self.first, self.second = snt.Linear(4), snt.Linear(2)
    ...     def _build(self, x):
    ...         return self.second(tf.nn.relu(self.first(x)))
    >>> Pair().second.scope_name
    'pair/linear_1'
    """
    if not hasattr(type(module), "_enter_variable_scope"):
        raise TypeError(
            f"scope_of takes a Sestet module, but got {module!r}. Write `with snt.scope_of(self):` "
            "in the constructor of a subclass of snt.AbstractModule."
        )
    return module._enter_variable_scope(check_same_graph=False)


def reuse_variables(method: Method) -> Method:
    """Gives a method the sharing of `_build`: its first call makes variables, later ones share.

    It works on the methods and properties of a module, and of any object that has a
    `variable_scope`. Two methods cannot make the same variable; see `auto_reuse_variables`.

    >>> class Coder(snt.AbstractModule):
    ...     @snt.reuse_variables
    ...     def encode(self, x):
    ...         return snt.Linear(2, name="encoder")(x)
    ...     def _build(self, x):
    ...         return snt.Linear(3, name="decoder")(self.encode(x))
    >>> coder = Coder()
    >>> _ = coder.encode(tf.ones([1, 3])), coder(tf.ones([1, 3]))
    >>> len(coder.variables)
    4
    """
    return _in_own_scope(method, None)


def auto_reuse_variables(method: Method) -> Method:
    """Like `reuse_variables`, but several methods can have variables in common.

    Any call of the method, first or later, shares the variables that exist and makes the others.

    >>> class Tied(snt.AbstractModule):
    ...     @snt.auto_reuse_variables
    ...     def score(self, x):
    ...         return snt.Linear(1, name="shared")(x)
    ...     @snt.auto_reuse_variables
    ...     def _build(self, x):
    ...         return tf.sigmoid(snt.Linear(1, name="shared")(x))
    >>> tied = Tied()
    >>> _ = tied.score(tf.ones([1, 3])), tied(tf.ones([1, 3]))
    >>> [v.name for v in tied.variables]
    ['tied/shared/b:0', 'tied/shared/w:0']
    """
    return _in_own_scope(method, tf.compat.v1.AUTO_REUSE)


class _BoundScopedMethod(wrapt.BoundFunctionWrapper):
    autograph_info__ = None  # See `tf_functions.hidden_from_autograph`.


class _ScopedMethod(wrapt.FunctionWrapper):
    __bound_function_wrapper__ = _BoundScopedMethod
    _self_call_key: str  # Under which a scope notes that the method has had its first call.
    autograph_info__ = None


def _in_own_scope(method: Any, reuse: Reuse) -> Any:
    if isinstance(method, property):
        return method.getter(_in_own_scope(method.fget, reuse))
    parameters = list(inspect.signature(method).parameters) if callable(method) else []
    qualified_name = getattr(method, "__qualname__", "")
    in_class = qualified_name.split(".")[-2:-1] not in ([], ["<locals>"])
    if not parameters or not (in_class or parameters[0] == "self"):
        raise TypeError(
            f"Only a method can share its object's variables, but got {method!r}. "
            "For a plain function use snt.make_template."
        )

    def call(wrapped: Callable[..., Any], instance: Any, args: Argument, kwargs: Argument) -> Nest:
        if instance is None:  # A property calls its function unbound.
            instance, *args = args
            wrapped = wrapped.__get__(instance)
        # An override and the method that it extends each get their own first call.
        key, name = qualified_name, naming.to_snake_case(method.__name__)
        if hasattr(type(instance), "_call_in_scope"):
            return instance._call_in_scope(wrapped, args, kwargs, key, name, reuse)
        scope = _scope_of_object(instance)
        with method_name_scope(scope.name, name):
            return scope.run(None, wrapped, args, kwargs, key, reuse)

    scoped = _ScopedMethod(method, call)
    scoped._self_call_key = qualified_name
    return scoped


def method_name_scope(scope_name: str, method: str) -> contextlib.AbstractContextManager[str]:
    """The name scope for a decorated method's ops."""
    if not tf.executing_eagerly():
        # Sonnet 1 uses up this name too, and old programs fetch later tensors by name.
        tf.compat.v1.get_default_graph().unique_name(scope_name.rpartition("/")[2])
    return tf.compat.v1.name_scope(naming.join(scope_name, method))


def _scope_of_object(instance: Any) -> ModuleScope:
    """The shared scope of an object that is not a module; it has one for each graph."""
    variable_scope, graph = instance.variable_scope, tf_graphs.outermost_graph()
    if not isinstance(variable_scope, VariableScope):
        raise TypeError(
            f"{type(instance).__name__}.variable_scope must be a VariableScope for its methods to "
            f"share variables, but is {variable_scope!r}."
        )
    if hasattr(instance, "__dict__"):
        scopes = vars(instance).setdefault("_shared_scopes", _ScopesByGraph())
    else:
        scopes = _scopes_of_slotted_objects.setdefault(instance, _ScopesByGraph())
    key = graph, variable_scope.name
    if key not in scopes.known:
        scope = ModuleScope.sharing(variable_scope)
        if graph is not None:  # In a graph, objects with one scope name share their first calls.
            scope.finished = tf_graphs.notes(graph).setdefault(("finished", scope.name), set())
        scopes.known.setdefault(key, scope)
    return scopes.known[key]


class _ScopesByGraph(Picklable, kind="scopes by graph"):
    """Not a dict itself, since `tf.Module` sorts the keys of those in its attributes."""

    def __init__(self) -> None:
        self.known: dict[Any, ModuleScope] = {}


@contextlib.contextmanager
def reopen_variable_scope(scope: VariableScope, **kwargs: Argument) -> Iterator[VariableScope]:
    """Enters a variable scope and its original name scope, from anywhere.

    Ops are named `s/op`, `s/op_1`, where `variable_scope(scope)` would give `s_1/op`. Keyword
    arguments are those of `tf.compat.v1.variable_scope`.

    >>> with tf.Graph().as_default():
    ...     with tf.compat.v1.variable_scope("s") as scope:
    ...         first = tf.constant(1, name="op")
    ...     with tf.name_scope("elsewhere"), snt.reopen_variable_scope(scope):
    ...         second = tf.constant(2, name="op")
    >>> first.op.name, second.op.name
    ('s/op', 's/op_1')
    """
    if not isinstance(scope, VariableScope):
        raise TypeError(
            f"reopen_variable_scope takes a VariableScope, but got {scope!r}. "
            "For a module, pass module.variable_scope."
        )
    name_scope = scope.original_name_scope
    if not (name_scope and name_scope.endswith("/")):  # The root, or a module's: never opened.
        name_scope = naming.join(scope.name, "")
    kwargs["auxiliary_name_scope"] = False
    with (
        tf.compat.v1.variable_scope(scope, **kwargs) as entered,
        tf.compat.v1.name_scope(name_scope),
    ):
        yield entered


def root_variable_scope(**kwargs: Argument) -> contextlib.AbstractContextManager[VariableScope]:
    """Enters the root variable scope and name scope, from any depth.

    Reuse, the initializer, the getter and the other settings of the current scope carry over.
    Keyword arguments are those of `tf.compat.v1.variable_scope`.

    >>> with tf.Graph().as_default(), tf.compat.v1.variable_scope("deep"):
    ...     with snt.root_variable_scope():
    ...         print(tf.compat.v1.get_variable("step", []).name)
    step:0
    """
    current = tf.compat.v1.get_variable_scope()
    reuse, getter, settings = current.reuse, current.custom_getter, StoreScope.settings_of(current)
    if isinstance(current, StoreScope):
        return reopen_variable_scope(StoreScope("", reuse, getter, "", **settings), **kwargs)
    return reopen_variable_scope(VariableScope(reuse, custom_getter=getter, **settings), **kwargs)


def custom_getter_router(
    custom_getter_map: Mapping[str, Getter], name_fn: Callable[[str], str]
) -> Getter:
    """Makes a getter that hands each variable to the getter whose pattern matches its name.

    Args:
        custom_getter_map: Getters by regular expression. A pattern has to match from the start of
            the name, but not to its end. A variable that matches none is read as usual.
        name_fn: Turns a variable's full name into the name to match.

    Returns:
        A getter, which raises `KeyError` for a name that matches several patterns.

    >>> route = snt.custom_getter_router({".*/b": snt.custom_getters.non_trainable}, str)
    >>> linear = snt.Linear(2, custom_getter=route)
    >>> _ = linear(tf.ones([1, 3]))
    >>> linear.w.trainable, linear.b.trainable
    (True, False)
    """
    for pattern, getter in custom_getter_map.items():
        if not callable(getter):
            raise TypeError(f"The custom getter for {pattern!r} must be callable, got {getter!r}.")
    return Router(custom_getter_map, name_fn)


def has_variable_scope(obj: object) -> bool:
    """Whether `obj` has a `variable_scope`, even one that is not available yet."""
    return "variable_scope" in dir(obj)


def get_variable_scope_name(value: ScopeLike) -> str:
    """The name of a scope, given as itself, by name, or by an object that has one."""
    scope = getattr(value, "variable_scope", value)
    if isinstance(scope, VariableScope):
        return str(scope.name)
    if isinstance(scope, str):
        return scope
    raise ValueError(f"Expected a module, a variable scope or a scope's name, but got {value!r}.")


@tf_functions.hidden_from_autograph
def variables_by_path(
    module: ScopeOwner, select: selection.Selection | None = None
) -> dict[str, tf.Variable]:
    """All of `module.variables`, under keys that are the same for every module constructed alike.

    | the variable is | its path | examples |
    |---|---|---|
    | in the module's scope | its name, relative to the module | `linear_0/w` |
    | in a child that was constructed elsewhere | the attributes that lead to it | `layers/0/w` |
    | in a Keras layer | the same | `dense/kernel` |
    | in a child that no attribute holds | the child's number, in order of first call | `0/w` |
    | a learned initial state | under `state` | `state/w`, `state:1/w` |
    | a part of a partitioned variable | under the name of the whole | `w/part_0` |

    An attribute loses its leading underscore, so `self._torso` gives `torso/w`. If the module's own
    scope already has a `torso/w`, the attribute's path is `@torso/w`. A child that no attribute
    holds is one that the module only calls, for example through a closure.

    Args:
        module: The module.
        select: A regular expression to search for in the paths, a module class or
            `snt.select(...)`. Only those variables are returned. Selecting none is an error.

    >>> net = snt.Sequential([snt.nets.MLP([2], use_bias=False), snt.Linear(1)])
    >>> _ = net(tf.ones([1, 3]))
    >>> list(snt.variables_by_path(net))
    ['layers/0/linear_0/w', 'layers/1/b', 'layers/1/w']
    >>> list(snt.variables_by_path(net, select=snt.select(role="bias")))
    ['layers/1/b']
    """
    _check_has_variables(module, "variables_by_path")
    if module._module_scope is None:
        return {}
    by_path = variables.by_path(module)
    return by_path if select is None else selection.selected(module, select, by_path)


def regularization_losses(module: ScopeOwner) -> list[tf.Tensor]:
    """The penalties on all variables that `module` uses, in order of name, computed now.

    It works in every mode. In graph mode they are in the usual collection as well.

    >>> linear = snt.Linear(2, initializers={"w": tf.ones_initializer()},
    ...                     regularizers={"w": tf.reduce_sum})
    >>> _ = linear(tf.ones([1, 3]))
    >>> [float(loss) for loss in snt.regularization_losses(linear)]
    [6.0]
    """
    owned = _check_has_variables(module, "regularization_losses")
    with tf_graphs.inside(module._graph):
        losses = [penalty(variable) for variable, _, penalty in owned if penalty is not None]
    return [loss for loss in losses if loss is not None]


def _check_has_variables(module: ScopeOwner, caller: str) -> list[variables.Owned]:
    """The variables of a module. One that has none yet must at least have been called."""
    if not isinstance(module, ScopeOwner):
        raise TypeError(f"{caller} takes a module, but got {module!r}.")
    owned = variables.owned_by(module) if module._module_scope else []
    if not owned and hasattr(module, "_ensure_is_connected"):
        module._ensure_is_connected()
    return owned


def get_variables_in_scope(
    scope: ScopeLike, collection: str = _KEYS.TRAINABLE_VARIABLES
) -> tuple[tf.Variable, ...]:
    """The variables of `collection` whose names lie in a scope, oldest first.

    Args:
        scope: A module, a scope or a scope's name. Outside graph mode names are not unique, so
            it has to be a module, a template or the scope of one.
        collection: The key of a collection.
    """
    name = get_variable_scope_name(scope)
    graph = tf_graphs.outermost_graph()
    if isinstance(scope, ScopeOwner) and scope._module_scope is not None:
        return scope._module_scope.variables_in(collection, scope._graph)
    if graph is not None:
        return listing.variables_in_graph(graph, name, collection)
    if store := store_of(getattr(scope, "variable_scope", scope)):
        return listing.variables_in(store, name, collection, None)
    if hasattr(scope, "variable_scope"):
        return _scope_of_object(scope).variables_in(collection, None)
    raise ValueError(
        f"Outside graph mode no collection lists the variables of {name!r}. Pass the module."
    )


def get_variables_in_module(
    module: Any, collection: str = _KEYS.TRAINABLE_VARIABLES
) -> tuple[tf.Variable, ...]:
    """The same as `module.get_variables(collection)`."""
    return tuple(module.get_variables(collection=collection))


def get_normalized_variable_map(
    scope_or_module: ScopeLike,
    collection: str = _KEYS.GLOBAL_VARIABLES,
    context: ScopeLike | None = None,
    group_sliced_variables: bool = True,
) -> dict[str, Any]:
    """The variables in a scope, keyed by names that do not depend on where the scope lies.

    Args:
        scope_or_module: As for `get_variables_in_scope`.
        collection: The key of a collection.
        context: The scope or module that keys are relative to, if not `scope_or_module` itself.
        group_sliced_variables: Whether a partitioned variable is one list under one key.

    >>> mlp = snt.nets.MLP([2], use_bias=False)
    >>> _ = mlp(tf.ones([1, 3]))
    >>> list(snt.get_normalized_variable_map(mlp))
    ['linear_0/w']
    """
    scope_name = get_variable_scope_name(scope_or_module)
    base = scope_name if context is None else get_variable_scope_name(context)
    if naming.relative(scope_name + "/", base) is None:
        raise ValueError(f"The context {base!r} must contain the scope {scope_name!r}.")
    skip = len(naming.join(base, ""))
    found: dict[str, Any] = {}
    for variable in get_variables_in_scope(scope_or_module, collection):
        whole, graph = tf_variables.partitioned_name(variable), tf_variables.graph_of(variable)
        name = naming.without_index(variable.name)
        # The op of a variable that `adapt` or `merged` has made may have a suffix in its name.
        meant = unshared_in(graph).get(id(variable)) if graph else None
        if whole is not None and group_sliced_variables:
            found.setdefault((meant or whole)[skip:], []).append(variable)
        else:
            found[(name if whole else meant or name)[skip:]] = variable
    return found


def variable_map_items(variable_map: Mapping[str, Any]) -> Iterator[tuple[str, tf.Variable]]:
    """The pairs of a variable map, with one pair for each part of a partitioned variable."""
    for key, value in variable_map.items():
        for variable in value if isinstance(value, (list, tuple)) else [value]:
            yield key, variable


def get_saver(
    scope: ScopeLike,
    collections: Iterable[str] = (_KEYS.GLOBAL_VARIABLES,),
    context: ScopeLike | None = None,
    **kwargs: Argument,
) -> tf.compat.v1.train.Saver:
    """A `Saver` whose checkpoints load into a module of the same shape under any name.

    Its keys are those of `get_normalized_variable_map`. Further keyword arguments go to the
    `Saver`. Eagerly, give its `save` and `restore` None for the session.
    """
    saved: dict[str, Any] = {}
    for collection in collections:
        saved.update(get_normalized_variable_map(scope, collection, context))
    with tf_graphs.inside(scope._graph if isinstance(scope, ScopeOwner) else None):
        for key, value in saved.items():
            if isinstance(value, list) and tf.executing_eagerly():
                saved[key] = tf_variables.saveable_parts(value, key)
        return tf.compat.v1.train.Saver(saved, **kwargs)


def parse_string_to_constructor(ctor_string: str) -> Callable[..., Any]:
    """Finds a class or function by dotted name, importing its package.

    A bare name, or one that starts with `snt.`, `sonnet.` or `sestet.`, is one of Sestet's.

    >>> snt.parse_string_to_constructor("snt.nets.MLP") is snt.nets.MLP
    True
    """
    package, *path = ctor_string.split(".") if "." in ctor_string else ("snt", ctor_string)
    # An old program has a package `sonnet`, with files and defaults that Sestet itself lacks.
    sonnet = sys.modules.get("sonnet")
    if package in ("snt", "sonnet") and hasattr(sonnet, "python"):
        found: Any = sonnet
    else:
        found = importlib.import_module("sestet" if package in _OWN_NAMES else package)
    try:
        return functools.reduce(getattr, path, found)
    except AttributeError as error:
        raise ValueError(f"There is no {ctor_string!r}: {error}.") from None


def deprecation_warning(deprecation_message: str) -> None:
    """Issues a `DeprecationWarning` that points at the caller's caller."""
    warnings.warn(deprecation_message, DeprecationWarning, stacklevel=3)
