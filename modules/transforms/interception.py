"""Sending every call of a module through a function, and collecting activations that way."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from .. import errors
from .._core import context, naming, variables
from .._core.hints import Argument, Layer, Nest
from .._core.private_tf import keras_state, tf_functions, tf_graphs, tf_tapes
from .._core.rules import Interceptor
from .._getters import selection
from ..base import AbstractModule
from .dry_run import check_is_module


@contextlib.contextmanager
def intercept(fn: Callable[..., Nest]) -> Iterator[None]:
    """Sends every module call in the block through `fn(call, module, *args, **kwargs)`.

    `call(*args, **kwargs)` runs the module, whose children go through `fn` in turn. What `fn`
    returns is the call's result. Modules that `fn` calls itself are not intercepted, and neither
    are a module's other methods. If blocks are nested, the outermost `fn` runs first.

    Fast paths are off in the block, so `fn` sees every child. A `tf.function` is traced again for
    each `fn`, and `fn` then runs only during that trace.

    >>> def halve_linears(call, module, *args, **kwargs):
    ...     outputs = call(*args, **kwargs)
    ...     return outputs / 2 if isinstance(module, snt.Linear) else outputs
    >>> mlp = snt.nets.MLP([1, 1], initializers={"w": tf.ones_initializer()})
    >>> with snt.intercept(halve_linears):
    ...     mlp(tf.constant([[8.0]])).numpy()
    array([[2.]], dtype=float32)
    """
    if not callable(fn):
        raise TypeError(f"intercept takes a function of (call, module, ...), but got {fn!r}.")
    with _in_force(_Interceptor(fn)):
        yield


def _in_force(interceptor: Interceptor) -> contextlib.AbstractContextManager[None]:
    return context.changed(interceptors=(*context.current().rules.interceptors, interceptor))


@dataclasses.dataclass(frozen=True, eq=False)
class _Interceptor:
    fn: Callable[..., Nest]
    keeps_activations: bool = False

    def trace_key(self) -> Hashable:
        return self.fn if isinstance(self.fn, Hashable) else self

    def __call__(
        self, call: Layer, module: object, args: Sequence[Argument], kwargs: dict[str, Argument]
    ) -> Nest:
        everyone = context.current().rules.interceptors
        later = everyone[everyone.index(self) + 1 :]

        @tf_functions.hidden_from_autograph
        def go_on(*args: Argument, **kwargs: Argument) -> Nest:
            with context.changed(interceptors=everyone):
                return later[0](call, module, args, kwargs) if later else call(*args, **kwargs)

        with context.changed(interceptors=tuple(each for each in everyone if each is not self)):
            return tf_functions.autographed(self.fn)(go_on, module, *args, **kwargs)


@contextlib.contextmanager
def collect_activations(
    module: AbstractModule,
    select: selection.Selection | None = None,
    tape: tf.GradientTape | None = None,
) -> Iterator[dict[str, Nest]]:
    """Gives a dict, which has the outputs of the modules within `module` when the block ends.

    The keys are paths, as in `variables_by_path`, in the order in which the calls returned. The
    second call of a module has `:1` after its path, the third `:2`.

    If the module runs in a `tf.function`, a loop or a branch, enter the block inside it, because
    tensors cannot leave it. `remat` has no effect in the block.

    Args:
        module: The module whose calls in the block are looked into.
        select: Which modules' outputs to keep: a regular expression to search for in their paths,
            their class, or `snt.select(...)`. A class picks its instances, without their children,
            and a role picks the modules that have such a variable of their own.
        tape: A tape that is to watch the outputs, so that they have gradients even where nothing
            before them is trainable.

    >>> mlp = snt.nets.MLP([3, 1])
    >>> with tf.GradientTape() as tape, snt.collect_activations(mlp, tape=tape) as seen:
    ...     loss = tf.reduce_sum(mlp(tf.ones([2, 5])))
    >>> {path: gradient.shape.as_list() for path, gradient in tape.gradient(loss, seen).items()}
    {'linear_0': [2, 3], 'linear_1': [2, 1]}
    """
    check_is_module("collect_activations", module)
    selector = selection.from_argument("" if select is None else select)
    collector = _Collector(module, tape)
    activations: dict[str, Nest] = {}
    with _in_force(_Interceptor(collector.see, keeps_activations=True)):
        yield activations
    paths, counts = _paths(module, [each[0] for each in collector.calls]), dict[str, int]()
    for path, (child, outputs, is_in_reach) in zip(paths, collector.calls, strict=True):
        if not _picks(selector, path, child):
            continue
        if not is_in_reach:
            raise errors.NotSupportedError(
                f"{module.scope_name}: the outputs of {path!r} lie in a loop, branch, map or "
                "tf.function that began inside collect_activations, and cannot leave it. Collect "
                "inside that, use snt.static_unroll, or leave the path out with select=."
            )
        count = counts[path] = counts.get(path, -1) + 1
        activations[f"{path}:{count}" if count else path] = outputs
    if not activations and (select is not None or not collector.was_called):
        raise ValueError(
            f"select={selector.complaint(paths, f'module called in {module.scope_name}')}"
            if collector.was_called
            else f"{module.scope_name} was not called inside collect_activations."
        )


def _picks(selector: selection.Selector, path: str, module: AbstractModule) -> bool:
    own = list(module._initialized_scope().record.variables.values()) if selector.roles else []
    roles = {selection.role_of(each.parts[0], each) for each in own} or {""}
    return any(selector.picks(path, role, selection.class_names(type(module))) for role in roles)


class _Collector:
    def __init__(self, root: AbstractModule, tape: tf.GradientTape | None) -> None:
        self._root, self._tape, self._home = root._initialized_scope(), tape, tf_graphs.here()
        self.calls: list[tuple[AbstractModule, Nest, bool]] = []
        self.was_called = False

    def see(self, call: Layer, module: Any, /, *args: Argument, **kwargs: Argument) -> Nest:
        is_within = any(each.scope is self._root for each in context.current().stack())
        self.was_called |= is_within or module._module_scope is self._root
        outputs = call(*args, **kwargs)
        if is_within and not context.current().rules.policy.is_rerun:
            is_in_reach = tf_graphs.here() == self._home
            outputs = tf.nest.map_structure(self._watched, outputs) if is_in_reach else outputs
            self.calls.append((module, outputs, is_in_reach))
        return outputs

    def _watched(self, leaf: Argument) -> Argument:
        if not tf_tapes.has_gradients(leaf):
            return leaf
        # A module may return its input, whose gradient also counts its other uses.
        own = keras_state.with_mask(tf.identity(leaf), keras_state.mask_of(leaf))
        if self._tape is not None:
            self._tape.watch(own)
        return own


def _paths(root: AbstractModule, modules: list[AbstractModule]) -> list[str]:
    """The path from `root` to each module: the path to an enclosing scope, then scope names."""
    ways = variables.ways_to_children(root)

    @functools.cache
    def path(store: Any, scope_name: str) -> str:
        if way := ways.get(store.node(scope_name)):
            return way.path
        above, _, leaf = scope_name.rpartition("/")
        return naming.join(path(store, above), leaf) if scope_name else ""

    records = [module._initialized_scope().record for module in modules]
    return [path(record.store, record.scope_name) for record in records]
