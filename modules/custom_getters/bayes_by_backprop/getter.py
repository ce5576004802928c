"""The custom getter."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ... import errors
from ..._core import _tf_internals
from ..._core.frames import Getter, state
from . import builders, ledger
from .distributions import can_repeat_noise
from .weight import EstimatorModes, Recipe, Weight

_MODES = (EstimatorModes.sample, EstimatorModes.mean, EstimatorModes.last_sample)


def bayes_by_backprop_getter(
    posterior_builder: Callable[..., Any] = builders.diagonal_gaussian_posterior_builder,
    prior_builder: Callable[..., Any] = builders.fixed_gaussian_prior_builder,
    kl_builder: Callable[..., tf.Tensor] = builders.stochastic_kl_builder,
    sampling_mode_tensor: Any = None,
    fresh_noise_per_connection: bool = True,
    keep_control_dependencies: bool = False,
) -> Getter:
    """Makes a getter that replaces each trainable variable with a sample from its posterior.

    Args:
        posterior_builder: Takes the arguments of a custom getter and returns a distribution. It
            runs on every use of the weight, and gets its variables from the getter it is given.
        prior_builder: The same for the prior.
        kl_builder: A function from the posterior, the prior and the sample to a scalar cost.
        sampling_mode_tensor: One of `EstimatorModes`, by default `sample`. To switch it later,
            pass a string placeholder or variable; XLA cannot compile those.
        fresh_noise_per_connection: Whether each use of a weight draws its own sample. If not, all
            uses within a session run or a call of a traced function share one. Eagerly, they
            share one until the KL cost or the metadata is next asked for.
        keep_control_dependencies: Whether a weight that is used in the body of a `tf.while_loop`
            is drawn there, on every iteration, rather than once before the loop. In graph mode
            its cost then cannot leave the loop. Eagerly, each iteration is a use of its own.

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
    return _BayesianGetter(recipe, fresh_noise_per_connection, not keep_control_dependencies)


def _mode(given: Any) -> Any:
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


@dataclasses.dataclass(frozen=True, eq=False)
class _BayesianGetter:
    recipe: Recipe
    fresh: bool
    hoist: bool

    def __call__(self, getter: Getter, name: str, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("trainable") is False:
            return getter(name, *args, **kwargs)
        dtype = tf.as_dtype(kwargs.get("dtype") or tf.float32)
        if not dtype.is_floating:
            raise ValueError(
                f"Bayes by backprop needs floating-point weights, but {name!r} is {dtype.name}. "
                "Make it with trainable=False, or route the getter past it."
            )
        graph = _tf_internals.outermost_graph()
        recipe = self.recipe if graph is None else _for_graph(self.recipe, graph)
        weight = Weight(recipe, getter, name, _tf_internals.current_scope().name, args, kwargs)
        hoisted = self.hoist and not tf.executing_eagerly()
        with _outside_control_flow(graph) if hoisted else contextlib.nullcontext():
            if graph is None:
                return self._use(weight)
            return ledger.first_use(weight, graph, self.fresh)

    def _use(self, weight: Weight) -> tf.Tensor:
        """A weight's value eagerly or in a traced function."""
        if state.call is None:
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
        if not state.call.frozen:
            weight.prior()  # Its variables have to be made in the first call.
        account = ledger.accounts.of(weight, state.call.site)
        account.weight = weight
        account.variables = [v for v in variables.values() if isinstance(v, tf.Variable)]
        return weight.estimate(posterior, account.next_seed(self.fresh))


def _for_graph(recipe: Recipe, graph: tf.Graph) -> Recipe:
    """Lets a constant mode from another graph serve in this one."""
    mode = recipe.mode
    if tf.is_symbolic_tensor(mode) and mode.graph is not graph and mode.op.type == "Const":
        return dataclasses.replace(recipe, mode=_mode(np.asarray(tf.get_static_value(mode)).item()))
    return recipe


@contextlib.contextmanager
def _outside_control_flow(graph: tf.Graph | None) -> Iterator[None]:
    # Unlike `tf.init_scope`, this stays in a traced function, and leaves gradient tapes running.
    graph = graph or ledger.graph_around_control_flow()
    # That graph is still in the loop's name scope, which must not get into a variable's name.
    with graph.as_default(), graph.name_scope(None), tf.control_dependencies(None):
        yield
