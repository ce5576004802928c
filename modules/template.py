"""Templates: functions that make their variables once and share them ever after."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ._core import context, naming
from ._core.hints import Argument, CustomGetter, Nest
from ._core.pickling import Picklable
from ._core.private_tf import frames, tf_functions, tf_graphs
from ._core.scope import ModuleScope
from ._getters.routing import check_custom_getter
from ._storing.tracking import ScopeOwner

_KEYS = tf.compat.v1.GraphKeys
_scope_lock = threading.Lock()


class Template(ScopeOwner):
    """Wraps `func` so that its first successful call makes variables and later calls share them.

    It works eagerly, in a `tf.function` and in a graph. Its `variables` are only those in its own
    scope, oldest first. `snt.Module` wraps a function in the same way and gives a whole module,
    which `summary`, `save_weights` and `adapt` need.

    Args:
        name: The name of the variable scope. It gets a suffix if it is taken.
        func: A function that constructs modules, or calls `tf.compat.v1.get_variable`.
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
        func: Callable[..., Nest],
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
        self._location = naming.location(frames.users_lines(1))
        self._runner = GraphFunction(self) if create_graph_function else None
        if create_scope_now:
            self._open_scope()

    def _open_scope(self) -> ModuleScope:
        with _scope_lock:
            if self._module_scope is None:
                exact = self._unique_name
                scope = ModuleScope.named(exact or self._name, not exact, self._location)
                waiting = self._deferred_dependencies
                if waiting:  # A checkpoint was restored before there was a scope.
                    scope.node._deferred_dependencies.update(waiting)
                self._own_scope(scope, self._custom_getter)
            return self._module_scope  # type: ignore[return-value]

    def __call__(self, *args: Argument, **kwargs: Argument) -> Nest:
        """Calls the function in the template's scope."""
        if self._module_scope is None:
            self._open_scope()
        return (self._runner or self._run_untraced)(*args, **kwargs)

    def _run_untraced(self, /, *args: Argument, **kwargs: Argument) -> Nest:
        scope = self._module_scope or self._open_scope()
        self._graph = tf_graphs.outermost_graph()
        with tf.compat.v1.name_scope(naming.leaf(scope.name)):
            return scope.run(self, self._func, args, kwargs, "_build")

    @property
    def name(self) -> str:
        """The name that the template was given."""
        return self._name

    @property
    def func(self) -> Callable[..., Nest]:
        """The wrapped function."""
        return self._func

    @property
    def variable_scope(self) -> tf.compat.v1.VariableScope | None:
        """The template's scope, or None while it has none."""
        return self._module_scope and self._module_scope.variable_scope

    @property
    def variable_scope_name(self) -> str | None:
        """The scope's name with a `/` after it, or None while there is no scope."""
        scope = self._module_scope
        return naming.join(scope.name.removesuffix("/"), "") if scope else None

    def _collection(self, collection: str) -> list[tf.Variable]:
        scope = self._module_scope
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
        trainable = set(map(id, self.trainable_variables))
        return [variable for variable in self.global_variables if id(variable) not in trainable]

    weights = variables
    trainable_weights = trainable_variables
    non_trainable_weights = non_trainable_variables


class GraphFunction(Picklable, kind="graph function"):
    """A module's call as a `tf.function` that SavedModel does not take for one of the user's."""

    def __init__(self, owner: Any) -> None:
        @tf.function
        @tf_functions.hidden_from_autograph
        def graph_function(*args: Argument, **kwargs: Argument) -> Nest:
            with tf_functions.without_second_trace():
                return owner._run_untraced(*args, **kwargs)

        self._owner, self._traced = owner, graph_function

    def __call__(self, /, *args: Argument, **kwargs: Argument) -> Nest:
        """Runs the trace, or else the Python, where each call would need a trace of its own."""
        call, owner = context.current(), self._owner
        if call.rules.change_reads:
            return owner._run_untraced(*args, **kwargs)
        owner._module_scope.note_use(call)
        return self._traced(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {"owner": self._owner}

    def _set_fields(self, fields: dict[str, Any]) -> None:
        GraphFunction.__init__(self, fields["owner"])


def make_template(
    name_: str,
    func_: Callable[..., Nest],
    create_scope_now_: bool = False,
    unique_name_: str | None = None,
    custom_getter_: CustomGetter = None,
    create_graph_function_: bool = False,
    **kwargs: Argument,
) -> Template:
    """Makes a `Template`. Further keyword arguments go to `func_` on every call.

    >>> def shift(x, size):
    ...     return x + tf.compat.v1.get_variable("offset", [size])
    >>> snt.make_template("shift", shift, size=3)(1.0).shape
    TensorShape([3])
    """
    _check_not_misspelt(name_, func_, kwargs)
    func = functools.partial(func_, **kwargs) if kwargs else func_
    return Template(
        name_, func, create_scope_now_, unique_name_, custom_getter_, create_graph_function_
    )


def _check_not_misspelt(name: str, func: Callable[..., Nest], kwargs: dict[str, Argument]) -> None:
    """Refuses one of `make_template`'s own arguments that lacks its underscore."""
    for key in kwargs:
        if f"{key}_" in inspect.signature(make_template).parameters and inspect.isfunction(func):
            try:
                inspect.signature(func, follow_wrapped=False).bind_partial(**{key: None})
            except TypeError:
                raise TypeError(
                    f"{name}: make_template passes {key}= on to {func.__name__}, which has no such "
                    f"argument. To give it to the template, write {key}_= with an underscore."
                ) from None
