"""Everything that the library takes from outside TensorFlow's stable API.

Scopes are switched through private state because that is some ten times quicker than
`variable_scope`, and does not slow down as modules pile up. Where a TensorFlow release lacks that
state, `FAST_SCOPES` is false and the public API does the same work.
"""

import contextlib
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import tensorflow as tf
from tensorflow.python.framework import ops
from tensorflow.python.ops import gen_math_ops, gen_nn_ops, variable_scope
from tensorflow.python.training.saving import saveable_object_util
from tensorflow.python.util import nest as private_nest

Function = TypeVar("Function", bound=Callable[..., Any])

EagerTensor = ops.EagerTensor
Trackable = tf.__internal__.tracking.Trackable
assert_shallow_structure = private_nest.assert_shallow_structure
flatten_dict_items = private_nest.flatten_dict_items
flatten_up_to = private_nest.flatten_up_to
map_structure_up_to = private_nest.map_structure_up_to
# The generated functions, without the decorators that dispatch on extension types.
add_v2 = inspect.unwrap(gen_math_ops.add_v2)
mat_mul = inspect.unwrap(gen_math_ops.mat_mul)
bias_add = inspect.unwrap(gen_nn_ops.bias_add)
relu = inspect.unwrap(gen_nn_ops.relu)

FAST_SCOPES = (
    hasattr(variable_scope, "get_variable_scope_store")
    and hasattr(variable_scope, "_VARSCOPESTORE_KEY")
    and hasattr(tf.Graph, "_variable_creator_stack")
)
_CREATOR_PRIORITY = 100  # What `tf.variable_creator_scope` gives.


def outermost_graph() -> tf.Graph | None:
    """The graph that would own a new variable: None eagerly, and in a function called eagerly."""
    if tf.executing_eagerly():
        return None
    graph = ops.get_default_graph()
    if not graph.building_function:
        return graph
    with tf.init_scope():
        return None if tf.executing_eagerly() else ops.get_default_graph()


def can_defer() -> bool:
    """Whether a session could run an op made now: not in a branch, loop or function."""
    if tf.executing_eagerly():
        return False
    graph = ops.get_default_graph()
    return not graph.building_function and graph._get_control_flow_context() is None


def static_shape(tensor: tf.Tensor) -> Any:
    """A tensor's shape as a tuple, or None if its rank is unknown; quicker than `tensor.shape`."""
    return tensor._shape_tuple()


class _LayeredCounts(dict[str, int]):
    """How often each scope was opened. Writes stay in this layer, so dropping it undoes them."""

    __slots__ = ("below",)
    below: dict[str, int]

    def __missing__(self, name: str) -> int:
        return self.below[name]

    def __contains__(self, name: object) -> bool:
        return dict.__contains__(self, name) or name in self.below

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __copy__(self) -> "_LayeredCounts":
        copied = _LayeredCounts(self.items())
        copied.below = self.below
        return copied


def _scope_state(graph: tf.Graph) -> Any:
    found = graph._collections.get(variable_scope._VARSCOPESTORE_KEY)
    if found:
        return found[0]
    variable_scope.get_variable_scope_store()
    return _scope_state(graph)  # Threads may each have made one; TensorFlow uses the first.


def current_scope() -> tf.compat.v1.VariableScope:
    """A quicker `get_variable_scope`."""
    if FAST_SCOPES:
        return _scope_state(ops.get_default_graph()).current_scope
    return tf.compat.v1.get_variable_scope()


def enter_scope(scope: tf.compat.v1.VariableScope, creator: Callable[..., Any]) -> Any:
    """Makes `scope` current and `creator` the first variable creator; `exit_scope` undoes it."""
    if not FAST_SCOPES:
        stack = contextlib.ExitStack()
        stack.enter_context(tf.compat.v1.variable_scope(scope, auxiliary_name_scope=False))
        stack.enter_context(tf.variable_creator_scope(creator))
        return stack
    graph = ops.get_default_graph()
    state, creators = _scope_state(graph), graph._variable_creator_stack
    saved = graph, creators, state, state.current_scope, state.variable_scopes_count
    counts = _LayeredCounts()
    counts.below = saved[-1]
    state.current_scope, state.variable_scopes_count = scope, counts
    if not creators or creators[-1][1] is not creator:
        graph._variable_creator_stack = [*creators, (_CREATOR_PRIORITY, creator)]
    return saved


def exit_scope(saved: Any) -> None:
    """Undoes the `enter_scope` that returned `saved`."""
    if isinstance(saved, tuple):
        graph, creators, state, state.current_scope, state.variable_scopes_count = saved
        graph._variable_creator_stack = creators
    else:
        saved.close()


def claim_scope_name(name: str, unique: bool) -> str:
    """Marks a subscope of the current scope as taken, and returns its full name.

    With `unique`, it is the first free one of `name`, `name_1`, `name_2` and so on.
    """
    if not FAST_SCOPES:
        wanted = None if unique else name
        with tf.compat.v1.variable_scope(wanted, name, auxiliary_name_scope=False) as scope:
            return str(scope.name)
    state = _scope_state(ops.get_default_graph())
    parent, counts = state.current_scope.name, state.variable_scopes_count
    stem = claimed = f"{parent}/{name}" if parent else name
    if unique and counts.get(stem, 0):
        # The hint sits among the counts so that TensorFlow resets it whenever it resets them.
        hint = stem + " next"
        index = counts.get(hint, 0) or 1
        while counts.get(claimed := f"{stem}_{index}", 0):
            index += 1
        counts[hint] = index + 1
    counts[claimed] = counts.get(claimed, 0) + 1
    return str(claimed)


def in_xla_context() -> bool:
    """Whether the ops made now will be compiled by XLA."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def hidden_from_autograph(function: Function) -> Function:
    """Has AutoGraph call `function` as it is, but stay on, which `do_not_convert` does not."""
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def autographed(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's `function`, converted if the code that called the library is being converted."""
    if tf.executing_eagerly():
        return function
    status = tf.__internal__.autograph.control_status_ctx()
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    if status.status.name != "ENABLED" or package == __name__.partition(".")[0]:
        return function
    # AutoGraph remembers a decorated method as one to leave alone, unless it is asked outright.
    outright = isinstance(function, types.MethodType)
    return tf.__internal__.autograph.tf_convert(function, status, user_requested=outright)


def python_function(function: Any) -> Any:
    """What a `tf.function` runs. For a decorated method, that is an ordinary bound method."""
    method: Any = getattr(function, "__wrapped__", None)
    if type(getattr(method, "__self__", None)).__name__ == "TfMethodTarget":
        return types.MethodType(method.__func__, method.__self__.target)
    return function.python_function


def untraced_like(function: Any, python_function: Callable[..., Any]) -> Any:
    """A new `tf.function` of `python_function`, with the options of `function`."""
    return function._clone(python_function)


def register_collection(
    name: str, proto_type: type, to_proto: Callable[..., Any], from_proto: Callable[..., Any]
) -> None:
    """Teaches meta graph export and import a collection, unless they know it already."""
    if ops.get_collection_proto_type(name) is None:
        ops.register_proto_function(name, proto_type, to_proto, from_proto)


def partitioned_name(variable: tf.Variable) -> str | None:
    """The name of the partitioned variable that `variable` is a part of, if it is one."""
    info = getattr(variable, "_save_slice_info", None)
    return None if info is None else str(info.full_name)


def slice_of(variable: tf.Variable) -> tuple[list[int], tuple[slice, ...]]:
    """The shape of the whole that `variable` is a part of, and where in it the part lies."""
    info = getattr(variable, "_save_slice_info", None)
    if info is None:
        return variable.shape.as_list(), ()
    extents = zip(info.var_offset, info.var_shape, strict=True)
    return list(info.full_shape), tuple(slice(start, start + size) for start, size in extents)


def copy_slice_info(source: tf.Variable, target: tf.Variable) -> None:
    """Tells a copy of a part where it lies, which `copy.deepcopy` does not."""
    if partitioned_name(source) is not None:
        target._set_save_slice_info(source._save_slice_info)


def saveable_parts(parts: list[tf.Variable], key: str) -> list[Any]:
    """The parts of a variable in a form that `Saver` takes eagerly too."""
    saveable = saveable_object_util.ResourceVariableSaveable
    return [saveable(part, part._save_slice_info.spec, key) for part in parts]


def graph_of(variable: tf.Variable) -> tf.Graph | None:
    """The graph of a variable, or None for one that was made outside graph mode."""
    return variable.graph if getattr(variable, "_in_graph_mode", True) else None


@contextlib.contextmanager
def outside_keras_stateless_scope() -> Iterator[None]:
    """Lets Keras variables be made for real while Keras is only working out shapes."""
    from keras.src.backend.common import global_state

    scope = global_state.get_global_attribute("stateless_scope")
    global_state.set_global_attribute("stateless_scope", None)
    try:
        yield
    finally:
        global_state.set_global_attribute("stateless_scope", scope)


def set_keras_storage(keras_variable: Any, variable: tf.Variable) -> None:
    """Makes a Keras 3 variable read and write `variable`."""
    keras_variable._value = variable
