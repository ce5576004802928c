"""Templates: functions that make their variables once and share them ever after."""

import copy
import functools
import threading
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from . import _tf_internals, naming
from .deep_copy import independent_copy
from .frames import state
from .scopes import CustomGetter, SharedScope, caller_location, check_custom_getter, note_call
from .tracking import ScopeOwner

_KEYS = tf.compat.v1.GraphKeys
_scope_lock = threading.Lock()


class Template(ScopeOwner):
    """Wraps `func` so that its first successful call makes variables and later calls share them.

    Args:
        name: The name of the variable scope. It gets a suffix if it is taken.
        func: A function that gets its variables with `tf.compat.v1.get_variable`.
        create_scope_now: Whether the scope lies in the one that is current now, rather than in
            the one that is current at the first call.
        unique_name: A scope name to use as it is, in place of `name`.
        custom_getter: A getter for all of `func`'s variables, or a dict from pattern to getter.
        create_graph_function: Whether to run `func` as a `tf.function`.

    >>> def scale(x):
    ...     return x * tf.compat.v1.get_variable("gain", initializer=2.0)
    >>> template = snt.Template("scale", scale)
    >>> float(template(template(1.0)))
    4.0
    >>> [v.name for v in template.variables]
    ['scale/gain:0']
    """

    def __init__(
        self,
        name: str,
        func: Callable[..., Any],
        create_scope_now: bool = False,
        unique_name: str | None = None,
        custom_getter: CustomGetter = None,
        create_graph_function: bool = False,
    ) -> None:
        if name is None:
            raise ValueError("A template needs a name, but got None.")
        naming.check_scope_name(name if unique_name is None else unique_name)
        if not callable(func):
            raise TypeError(f"{name}: func must be callable, but got {func!r}.")
        check_custom_getter(custom_getter, name)
        self._name = name
        self._func = func
        self._unique_name = unique_name
        self._custom_getter = custom_getter
        self._location = caller_location()
        self._graph: tf.Graph | None = None
        self._runner = GraphFunction(self._run) if create_graph_function else None
        if create_scope_now:
            self._open_scope()

    __deepcopy__ = independent_copy

    def _open_scope(self) -> SharedScope:
        with _scope_lock:
            if self._shared_scope is None:
                exact = self._unique_name
                name = _tf_internals.claim_scope_name(exact or self._name, unique=not exact)
                around = _tf_internals.current_scope()
                scope = SharedScope(name, around, self._custom_getter, self._location)
                waiting = vars(self).get("_self_unconditional_deferred_dependencies")
                if waiting:  # A checkpoint was restored before there was a scope.
                    scope.node._deferred_dependencies.update(waiting)
                self._shared_scope = scope
            return self._shared_scope

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the function in the template's scope."""
        scope = self._shared_scope or self._open_scope()
        if self._runner is None or state.getters:
            return self._run(*args, **kwargs)
        note_call(scope.site)
        return self._runner.run(*args, **kwargs)

    def _run(self, /, *args: Any, **kwargs: Any) -> Any:
        scope = self._shared_scope or self._open_scope()
        with scope.call(self, "_build"), tf.compat.v1.name_scope(scope.name.rpartition("/")[2]):
            outputs = _tf_internals.autographed(self._func)(*args, **kwargs)
        self._graph = _tf_internals.outermost_graph()
        return outputs

    @property
    def name(self) -> str:
        """The name that the template was given."""
        return self._name

    @property
    def func(self) -> Callable[..., Any]:
        """The wrapped function."""
        return self._func

    @property
    def variable_scope(self) -> tf.compat.v1.VariableScope | None:
        """The template's scope, or None while it has none."""
        return self._shared_scope and self._shared_scope.variable_scope

    @property
    def variable_scope_name(self) -> str | None:
        """The scope's name with a `/` after it, or None while there is no scope."""
        return naming.join(self._shared_scope.name, "") if self._shared_scope else None

    def _collection(self, collection: str) -> list[tf.Variable]:
        scope = self._shared_scope
        return list(scope.variables_in(collection, self._graph)) if scope else []

    @property
    def global_variables(self) -> list[tf.Variable]:
        """The global variables in the template's scope."""
        return self._collection(_KEYS.GLOBAL_VARIABLES)

    @property
    def local_variables(self) -> list[tf.Variable]:
        """The local variables in the template's scope."""
        return self._collection(_KEYS.LOCAL_VARIABLES)

    @property
    def variables(self) -> list[tf.Variable]:
        """The global and the local variables."""
        return self.global_variables + self.local_variables

    @property
    def trainable_variables(self) -> list[tf.Variable]:
        """The trainable variables in the template's scope."""
        return self._collection(_KEYS.TRAINABLE_VARIABLES)

    @property
    def non_trainable_variables(self) -> list[tf.Variable]:
        """The global variables that are not trainable."""
        return [variable for variable in self.global_variables if not variable.trainable]

    weights = variables
    trainable_weights = trainable_variables
    non_trainable_weights = non_trainable_variables


class GraphFunction:
    """A method as a `tf.function` that SavedModel does not take for one of the user's own."""

    def __init__(self, method: Callable[..., Any]) -> None:
        @tf.function
        @_tf_internals.hidden_from_autograph
        def graph_function(*args: Any, **kwargs: Any) -> Any:
            return method(*args, **kwargs)

        self._method = method
        self.run = graph_function

    def __deepcopy__(self, memo: dict[int, Any]) -> "GraphFunction":
        return GraphFunction(copy.deepcopy(self._method, memo))


def make_template(
    name_: str,
    func_: Callable[..., Any],
    create_scope_now_: bool = False,
    unique_name_: str | None = None,
    custom_getter_: CustomGetter = None,
    create_graph_function_: bool = False,
    **kwargs: Any,
) -> Template:
    """Makes a `Template`. Further keyword arguments go to `func_` on every call.

    >>> def shift(x, size):
    ...     return x + tf.compat.v1.get_variable("offset", [size])
    >>> snt.make_template("shift", shift, size=3)(1.0).shape
    TensorShape([3])
    """
    func = functools.partial(func_, **kwargs) if kwargs else func_
    return Template(
        name_, func, create_scope_now_, unique_name_, custom_getter_, create_graph_function_
    )
