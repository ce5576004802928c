"""The custom getter."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ... import errors
from ..._core import context, hints, seeds
from ..._core.function_getters import NextGetter, call_for
from ..._core.half_precision import HALF_TYPES
from ..._core.hints import Argument, Getter
from ..._core.private_tf import tf_graphs, tf_scopes
from ..._core.request import Request
from ..._core.rules import ADAPTING
from ..._getters.weight_getter import WeightGetter
from ..precision import mixed_precision
from . import builders, ledger
from .distributions import Distribution, can_repeat_noise
from .weight import EstimatorModes, Recipe, Weight

_MODES = (EstimatorModes.sample, EstimatorModes.mean, EstimatorModes.last_sample)


def bayes_by_backprop_getter(
    posterior_builder: Callable[..., Distribution] = builders.diagonal_gaussian_posterior_builder,
    prior_builder: Callable[..., Distribution] = builders.fixed_gaussian_prior_builder,
    kl_builder: Callable[..., tf.Tensor] = builders.stochastic_kl_builder,
    sampling_mode_tensor: str | tf.Tensor | tf.Variable | None = None,
    fresh_noise_per_connection: bool = True,
    keep_control_dependencies: bool = False,
    float32_variables: bool = True,
) -> Getter:
    """Makes a getter that replaces each trainable variable with a sample from its posterior.

    Args:
        posterior_builder: Takes the arguments of a custom getter and returns a distribution. It
            runs on every use of the weight, and gets its variables from the getter it is given. It
            may return the distribution with a dict of those variables, for `get_variable_metadata`.
        prior_builder: The same for the prior.
        kl_builder: A function from the posterior, the prior and the sample to a scalar cost.
        sampling_mode_tensor: One of `EstimatorModes`, by default `sample`. To switch it later,
            pass a string placeholder or variable; XLA cannot compile those.
        fresh_noise_per_connection: Whether each use of a weight draws its own sample. If not, all
            uses within a session run or a call of a traced function share one. Eagerly, they
            share one until the KL cost or the metadata is next asked for.
        keep_control_dependencies: Whether a weight that is used in the body of a `tf.while_loop`
            is drawn there, on every iteration, rather than once before the loop. In graph mode
            its cost then cannot leave the loop. Eagerly, each iteration is a use of its own. The
            steps of `dynamic_unroll` count as such a body in every mode.
        float32_variables: Whether the variables of a half-precision weight's distributions are
            stored in float32, so that optimizers can train them. The builders get them cast.

    >>> bbb = snt.custom_getters.bayes_by_backprop
    >>> mode = tf.Variable(bbb.EstimatorModes.sample)
    >>> getter = bbb.bayes_by_backprop_getter(sampling_mode_tensor=mode)
    >>> linear = snt.Linear(1, custom_getter=getter)
    >>> x = tf.ones([1, 3])
    >>> bool(linear(x) == linear(x))
    False
    >>> _ = mode.assign(bbb.EstimatorModes.mean)
    >>> bool(linear(x) == linear(x))
    True
    """
    for builder in (posterior_builder, prior_builder, kl_builder):
        if not callable(builder):
            raise TypeError(
                f"bayes_by_backprop_getter takes functions as its builders, but got {builder!r}. "
                "Call it to make the getter: custom_getter=bayes_by_backprop_getter()."
            )
    recipe = Recipe(posterior_builder, prior_builder, kl_builder, _mode(sampling_mode_tensor))
    hoist = not keep_control_dependencies
    return _BayesianGetter(recipe, fresh_noise_per_connection, hoist, bool(float32_variables))


def _mode(given: Any) -> str | tf.Tensor | tf.Variable:
    """A Python string where the mode cannot change, since that works in any graph and in XLA."""
    if given is None:
        return EstimatorModes.sample
    if isinstance(given, tf.Variable) or tf.is_symbolic_tensor(given):
        return given
    mode = given.numpy() if tf.is_tensor(given) else given
    mode = mode.decode() if isinstance(mode, bytes) else mode
    if mode not in _MODES:
        raise ValueError(f"sampling_mode_tensor must be one of {_MODES}, but got {given!r}.")
    return mode


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _BayesianGetter(WeightGetter, kind="bayes_by_backprop"):
    recipe: Recipe
    fresh: bool
    hoist: bool
    float32_variables: bool

    def is_deterministic(self) -> bool:
        return False

    def _answer(self, request: Request) -> hints.Weight:
        if not request.is_trainable:
            return request.pass_on()
        # The builders of distributions are functions, which take a getter and its arguments.
        return call_for(request, self._sample, request)

    def _sample(self, request: Request) -> tf.Tensor:
        name, options = request.name, dict(request.options)
        dtype = tf.as_dtype(options.get("dtype") or tf.float32)
        if not dtype.is_floating:
            raise ValueError(
                f"Bayes by backprop needs floating-point weights, but {name!r} is {dtype.name}. "
                "Make it with trainable=False, or route the getter past it."
            )
        if context.current().rules.policy.is_stacked(name):
            raise errors.NotSupportedError(
                f"{name!r} is in a LayerStack, where Bayes by backprop would count the KL cost of "
                "one layer only. Put Bayesian layers in a snt.Sequential."
            )
        graph = ledger.keeping_graph()
        recipe = self.recipe if graph is None else _for_graph(self.recipe, graph)
        getter = _lasting_getter(request, self.kind)
        if self.float32_variables and dtype in HALF_TYPES:
            getter = functools.partial(mixed_precision(), getter)
        weight = Weight(recipe, getter, name, tf_scopes.current_scope().name, options)
        hoisted = self.hoist and _can_leave_control_flow()
        if graph is not None and (_is_dry() or (hoisted and self._has_seed_of_function(weight))):
            with _outside_control_flow(graph):
                ledger.reserve(weight, graph)
            return weight.estimate(weight.shared().posterior()[0], self._seed(weight))
        with _outside_control_flow(graph) if hoisted else contextlib.nullcontext():
            if graph is None:
                return self._use(weight)
            return ledger.first_use(weight, graph, self.fresh, self._seed(weight))

    def _has_seed_of_function(self, weight: Weight) -> bool:
        """Whether the seed only exists in a `tf.function`, so that the sample cannot leave it."""
        stream = seeds.in_force()
        if stream is None or stream.home.graph is None or not stream.home.graph.building_function:
            return False
        if not self.fresh:
            raise errors.NotSupportedError(
                f"With fresh_noise_per_connection=False the whole graph shares one sample of "
                f"{weight.name!r}, which cannot follow a seed from inside a tf.function. Enter "
                "snt.use_seed around the function's call."
            )
        return True

    def _seed(self, weight: Weight) -> tf.Tensor | None:
        """The seed of this use's noise, or None where any noise will do."""
        call = context.current()
        loop = call.rules.unroll
        if self.hoist and loop is not None and loop.is_in_reach():
            return loop.shared_seed((call.scope and call.scope.record.store, weight.name))
        # In a graph with a seed, TensorFlow gives the branches of all uses the same random ops.
        has_branches = not isinstance(weight.recipe.mode, str)
        is_needed = call.rules.seeds is not None or has_branches or call.rules.mesh is not None
        return seeds.next_seed() if is_needed else None

    def _use(self, weight: Weight) -> tf.Tensor:
        """A weight's value eagerly or in a traced function."""
        call = context.current()
        if call.scope is None:
            raise errors.NotSupportedError(
                f"Outside graph mode nothing would keep the posterior of {weight.name!r}. "
                "Ask for it in a module, or in a function wrapped with snt.make_template."
            )
        posterior, variables = weight.posterior()
        if not (self.fresh or can_repeat_noise(posterior)):
            raise errors.NotSupportedError(
                f"Outside graph mode, fresh_noise_per_connection=False has to repeat the noise of "
                f"{weight.name!r}, which a {type(posterior).__name__} cannot be asked to do. Use "
                "the standard posterior or one from TensorFlow Probability."
            )
        if not call.is_later_call:
            weight.prior()  # The prior's variables have to be made in the module's first call.
        account, seed = ledger.accounts.of(weight, call.scope.record), self._seed(weight)
        account.mesh = call.rules.mesh
        charge = functools.partial(account.charge, weight, variables, self.fresh, seed)
        if not (self.fresh and call.rules.policy.is_rerun):
            seed = charge() if self.fresh else call.rules.policy.choose(account, charge)
        return weight.estimate(posterior, seed)


def _lasting_getter(request: Request, effect: str) -> Getter:
    """The next getter, for the ledger to keep. It goes by the blocks that are open at each use."""
    blocks = context.current().rules.getters
    if request.getters[: len(blocks)] != blocks:  # The Bayesian getter is itself that of a block.
        return NextGetter(request, effect)
    lasting = request._replace(getters=request.getters[len(blocks) :])

    def getter(*args: Argument, **kwargs: Argument) -> hints.Weight:
        getters = *context.current().rules.getters, *lasting.getters
        return NextGetter(lasting._replace(getters=getters), effect)(*args, **kwargs)

    return getter


def _is_dry() -> bool:
    """Whether the weight is only read to make its variables, as by `build` or `adapt`."""
    return context.current().rules.policy.is_dry or context.is_switched_on(ADAPTING)


def _can_leave_control_flow() -> bool:
    """Whether a weight can be drawn outside its loop or branch.

    It cannot eagerly, or where the current seed only exists inside the loop or branch.
    """
    stream = seeds.in_force()
    if tf.executing_eagerly() or stream is None:
        return not tf.executing_eagerly()
    return not stream.home.old_loop and stream.home.graph not in tf_graphs.graphs_of_function()[1:]


def _for_graph(recipe: Recipe, graph: tf.Graph) -> Recipe:
    """Lets a constant mode from another graph serve in this one."""
    mode = recipe.mode
    if tf.is_symbolic_tensor(mode) and mode.graph is not graph and mode.op.type == "Const":
        return dataclasses.replace(recipe, mode=_mode(np.asarray(tf.get_static_value(mode)).item()))
    return recipe


@contextlib.contextmanager
def _outside_control_flow(graph: tf.Graph | None) -> Iterator[None]:
    # Unlike `tf.init_scope`, this stays in a traced function, and leaves gradient tapes running.
    graph = graph or tf_graphs.graphs_of_function()[0]
    # The outer graph is still in the loop's name scope, which must stay out of variable names.
    with graph.as_default(), graph.name_scope(None), tf.control_dependencies(None):
        yield
