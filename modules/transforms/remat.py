"""Recomputation: running a function again for its gradient, rather than keeping its activations."""

import contextlib
import copy
import functools
import sys
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import tensorflow as tf
import wrapt

from .. import errors
from .._core import context, meshes, replicas, seeds
from .._core.hints import Argument, Nest
from .._core.private_tf import keras_state, tf_functions, tf_graphs, tf_scopes, tf_tapes
from . import heap, xla_barriers
from .dry_run import restoring_collections
from .gradients import owned_by_graph
from .replay import FirstPass, SecondPass

Function = TypeVar("Function", bound=Callable[..., Any])

_memory = heap.Watch()


def remat(f: Function) -> Function:
    """Wraps `f` so that the backward pass recomputes its activations instead of storing them.

    This saves memory at the cost of one more forward pass. Variable names, outputs and gradients
    stay the same. State is updated once, and the draws of `next_seed`, such as built-in dropout's,
    are repeated. Gradients also reach Keras layers, and the tensors that `f` closes over.

    The Python code of `f` runs twice, and must do the same thing both times. A variable that does
    not come from `add_variable` or `get_variable`, such as a Keras layer's, must not change between
    the two passes. These raise `NotSupportedError`:

    - A stateful random op, such as `tf.nn.dropout` or Keras's dropout. Use a stateless op with
      `next_seed`.
    - `assign`. Use `set_state`.
    - A tape's gradient through a tensor that `f` stores somewhere but does not return. Return the
      tensor.
    - Setting state that the outputs depend on, in a traced loop, branch or inner function within
      `f`. For a recurrent core, use `dynamic_unroll(snt.remat(core), ...)`.
    - `remat` inside a TensorFlow 1 loop. Put it around the loop.

    Some cases affect memory or speed:

    - `remat` saves no memory under forward-mode differentiation or `tf.vectorized_map`.
    - A `tf.function` inside an eager `remat` is traced in every call, so put the `tf.function`
      outside.
    - TensorFlow 2.16 never frees a traced function that has a custom gradient, and `remat` has one.
    - On Linux, glibc may hold on to the memory of freed activations without reusing it. `remat`
      therefore returns free memory to the system whenever the process has grown by 128 MB. When
      that happens an eager step is slower: about 1.4 times as long for the model of
      benchmarks/memory.py.
    - Under XLA, the backward pass finishes the gradients of a block's weights before it continues,
      so that the block's activations can be freed. It does so for every weight that the tape
      watches. If you need only the input's gradient, give the tape
      `watch_accessed_variables=False`.

    Modules also work inside a plain `tf.recompute_grad`, where they find the right children,
    getters and seeds. But its backward pass raises an error if the function updates state, draws
    outside `use_seed`, or runs under `call_with`. It also gives no gradient to tensors that the
    function closes over.

    Args:
        f: A module, or a function that makes or calls modules. A module keeps its attributes, so
            the result can stand wherever it did.

    Raises:
        NotSupportedError: When it is called, if `f` does what cannot be repeated, such as calling
            `tf.nn.dropout` or `assign`.

    >>> block = snt.remat(snt.nets.MLP([8, 2], use_dropout=True))
    >>> with tf.GradientTape() as tape:
    ...     loss = tf.reduce_sum(block(tf.ones([1, 3]), is_training=True))
    >>> len(tape.gradient(loss, block.trainable_variables))
    4
    """
    if not callable(f) or isinstance(f, type):
        raise TypeError(f"remat takes a module or a function, but got {f!r}.")
    return _Recomputed(f, _call)  # type: ignore[return-value]


class _BoundRecomputed(wrapt.BoundFunctionWrapper):
    autograph_info__ = None  # See `hidden_from_autograph`.


class _Recomputed(wrapt.FunctionWrapper):
    __bound_function_wrapper__ = _BoundRecomputed
    autograph_info__ = None
    # AutoGraph remembers by equality what to leave alone, and must still convert the function.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __repr__(self) -> str:
        return f"remat({self.__wrapped__!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> object:
        return remat(copy.deepcopy(self.__wrapped__, memo))

    def __reduce_ex__(self, protocol: object) -> Any:
        name = getattr(self, "__qualname__", "")
        is_decorator = getattr(sys.modules.get(self.__wrapped__.__module__), name, None) is self
        return name if is_decorator else (remat, (self.__wrapped__,))


def recomputed_by(value: object) -> Callable[..., Nest] | None:
    """What `remat` was given, if it returned `value`."""
    return value.__wrapped__ if type(value) is _Recomputed else None


def _call(f: Callable[..., Nest], instance: object, args: Argument, kwargs: Argument) -> Nest:
    place, f = tf_graphs.here(), tf_functions.autographed(f)
    are_kept = any(each.keeps_activations for each in context.current().rules.interceptors)
    if are_kept or place.mapped_indices:  # `vectorized_map` drops custom gradients.
        return f(*args, **kwargs)
    if tf_graphs.is_exporting() and tf_graphs.is_under_control_flow():
        return f(*args, **kwargs)  # A loaded SavedModel fails on one in a loop or branch.
    if place.old_loop:
        raise errors.NotSupportedError(
            "remat cannot run inside a loop of TensorFlow 1's kind. Put it around the loop, or "
            "call tf.compat.v1.enable_control_flow_v2() first."
        )
    return _Recomputation(f, args, kwargs).outputs()


class _Recomputation:
    """One call: its first pass, which runs at once, and all that the second will need."""

    def __init__(self, f: Callable[..., Nest], args: Argument, kwargs: Argument) -> None:
        _memory.release_if_grown()
        self._f, self._replica = f, replicas.number()
        self._arguments = tf.nest.map_structure(lambda leaf: leaf, (args, kwargs))
        outer_seeds, policy = seeds.in_force() or seeds.unseeded(), context.current().rules.policy
        self._snapshot, self._same_seeds = context.Snapshot(), outer_seeds.bookmark()
        self._first, draws = FirstPass(policy), self._same_seeds()
        with (
            context.changed(policy=self._first, seeds=draws),
            self._first.refusing_side_effects(),
            tf_tapes.footprint() as footprint,
            tf_tapes.stopped(),
        ):
            self._outputs: Nest = _as_tensors(f(*args, **kwargs))
        outer_seeds.reserve(draws.count)
        self._footprint = footprint

    def outputs(self) -> Nest:
        """The first pass's outputs, with a gradient that makes the second."""
        outputs, (used, made, variables) = self._outputs, self._footprint
        del self._outputs, self._footprint  # The tape keeps this object, and must not keep these.
        given = [x for x in tf.nest.flatten(self._arguments) if tf_tapes.has_gradients(x)]
        read = self._first.values()
        # Each source of the gradient, and what stands for it in the second pass: None for a copy.
        pairs = [(x, None) for x in {id(x): x for x in (*given, *read)}.values()]
        pairs += [(x, x) for x in used]
        pairs += [(tf.convert_to_tensor(variable), variable) for variable in variables]
        if tf_tapes.have_tangents([source for source, _ in pairs]):
            return self._again({})  # Forward mode keeps no activations anyway.
        if tf.executing_eagerly():
            pairs = [pair for pair in pairs if tf_tapes.is_watched(pair[0])]
        leaves = tf.nest.flatten(outputs, expand_composites=True)
        results = [leaf for leaf in leaves if tf_tapes.has_gradients(leaf)]
        if not pairs:
            return outputs
        if tf_graphs.in_xla_context():
            xla_barriers.delay_vector_reads(made, given)
        sources = [source for source, _ in pairs]
        self._watched = {id(source) for source in sources if tf_tapes.is_watched(source)}
        own = set(map(id, sources))
        unrecorded = [x for x in made if id(x) not in own and not tf_tapes.is_watched(x)]
        tf_tapes.on_gradient(unrecorded, sources, _refuse_side_output)
        if not results:
            return outputs
        gradient = functools.partial(self._gradient, pairs)
        masks = map(keras_state.mask_of, results)
        attached = map(keras_state.with_mask, _with_gradient(results, sources, gradient), masks)
        self._captured = tf_tapes.captured_here()
        leaves = [next(attached) if tf_tapes.has_gradients(leaf) else leaf for leaf in leaves]
        return tf.nest.pack_sequence_as(outputs, leaves, expand_composites=True)

    def _again(self, copies: dict[int, tf.Tensor]) -> Nest:
        _memory.release_if_grown()
        args, kwargs = tf.nest.map_structure(lambda x: copies.get(id(x), x), self._arguments)
        policy = SecondPass(self._snapshot.rules.policy, self._first, copies)
        with (
            self._snapshot.entered(policy, self._same_seeds()),
            meshes.entered(self._snapshot.rules.mesh),
            _adding_to_no_collection(),
        ):
            return _as_tensors(self._f(*args, **kwargs))

    def _gradient(
        self, pairs: list[tuple[tf.Tensor, Any]], *given: tf.Tensor
    ) -> list[tf.Tensor | None]:
        upstream = [None if each is None else tf.convert_to_tensor(each) for each in given]
        known = [each for each in upstream if each is not None and each.dtype != tf.variant]
        if isinstance(self._replica, int) and replicas.number() != self._replica:
            raise errors.NotSupportedError(
                "remat has to recompute in the replica that made the first pass. Take the gradient "
                "inside strategy.run."
            )
        with tf_tapes.capturing_through(self._captured), tf.control_dependencies(known):
            barrier = xla_barriers.barrier_on(known[:1])
            arguments = set(map(id, tf.nest.flatten(self._arguments)))
            copies = {
                id(x): xla_barriers.copy_after(barrier if id(x) in arguments else None, x)
                for x, twin in pairs
                if twin is None
            }
            targets = [copies[id(x)] if twin is None else twin for x, twin in pairs]
            with tf_tapes.gradients_of(targets) as gradients:
                leaves = tf.nest.flatten(self._again(copies), expand_composites=True)
            results = zip(filter(tf_tapes.has_gradients, leaves), upstream, strict=True)
            ys, dys = zip(*(pair for pair in results if pair[1] is not None), strict=True)
            found = gradients(list(ys), list(dys))
            if not tf_graphs.in_xla_context():
                return found
            by_source = [(id(x), each) for (x, _), each in zip(pairs, found, strict=True)]
            return xla_barriers.delay_input_gradients(
                by_source, arguments, self._watched - arguments
            )


def _adding_to_no_collection() -> contextlib.AbstractContextManager[None]:
    """Keeps the second pass from listing a graph's summaries and losses a second time."""
    if not tf_graphs.can_defer():
        return contextlib.nullcontext()
    return restoring_collections(tf_graphs.default_graph())


def _as_tensors(outputs: Nest) -> Nest:
    return tf.nest.map_structure(
        lambda leaf: tf.convert_to_tensor(leaf) if isinstance(leaf, tf.Variable) else leaf, outputs
    )


def _with_gradient(
    values: list[tf.Tensor], sources: list[tf.Tensor], gradient: Callable[..., Any]
) -> list[tf.Tensor]:
    # A traced function may lose its custom gradients, as to `vectorized_map`, and then needs the
    # plain ones. Elsewhere TensorFlow would ask for the gradients of the variables behind them.
    results = [x if tf.inside_function() else tf.stop_gradient(x) for x in values]
    gradient = owned_by_graph(gradient)

    @tf.custom_gradient
    def remat(*sources: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Any]]:
        return results, lambda *upstream: gradient(*upstream)

    # `custom_gradient` lists the scope's variables, which is slow in a deep model.
    with tf_scopes.in_empty_scope():
        return list(remat(*sources))


def _refuse_side_output(*upstream: object) -> NoReturn:
    raise errors.NotSupportedError(
        "A gradient reached a tensor that was computed under remat but not returned, such as a "
        "loss kept in an attribute. remat keeps no record of those. Return it from the function."
    )
