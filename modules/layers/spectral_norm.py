"""A wrapper that spectrally normalises the weights of any module."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from .._core import context
from .._core.hints import Argument, Layer, Nest, Weight
from .._core.private_tf import tf_graphs
from .._core.request import Request
from .._core.variables import stored_variables
from .._getters import selection
from .._getters.selection import Selection, Selector
from .._getters.weight_getter import WeightGetter
from ..base import AbstractModule
from ..custom_getters.context import Context
from ..custom_getters.spectral_getter import SpectralNorm
from ..util import scope_of

_DEFAULT_PATTERN = r"(^|/)w$"
_CORE_MEMBERS = ("initial_state", "zero_state", "state_size", "output_size")


def wrap_with_spectral_norm(
    module_class: Callable[..., Layer],
    sn_kwargs: Mapping[str, Any] | None = None,
    pow_iter_collection: str | None = None,
    pattern: Selection | None = None,
) -> Callable[..., "SpectralNormWrapper"]:
    """A constructor like `module_class`, whose modules have their weights spectrally normalised.

    The modules normalise their weights as `custom_getters.spectral_norm` does. A call in which no
    variable is selected raises a `ValueError` that lists the variables.

    Whether a call updates the power iteration's vectors depends on its keyword argument
    `enable_power_iteration`:

    - By default it updates them, unless an enclosing call has `is_training=False`. You can pass
      `is_training` to the wrapper itself only if the wrapped module takes that argument.
    - With True it updates them, whatever `is_training` is.
    - With False it does not. In graph mode the update ops then go to `pow_iter_collection`, if you
      gave one, for you to run.

    Inside `custom_getters.evaluating()` the vectors are never updated.

    The wrapper in `sestet.sonnet1` ignores `is_training`, and has the defaults `start_iters=0` and
    `eps=1e-4`. With that `eps` the estimate is wrong for weights of about 0.01 and less.

    Args:
        module_class: The class of the module to wrap.
        sn_kwargs: `num_iters`, `eps` and `start_iters`, as for `custom_getters.spectral_norm`.
        pow_iter_collection: In graph mode, the collection that gets the updates of calls with
            `enable_power_iteration=False`.
        pattern: A regular expression that is searched in the full name of each variable to select
            it. By default the variables called `w` are selected. A module class or
            `snt.select(...)` picks among the matrices, by their paths from the wrapper.

    >>> critic = snt.wrap_with_spectral_norm(snt.Linear)(4)
    >>> weight = critic(tf.eye(3))  # The bias starts at zero.
    >>> round(float(tf.linalg.svd(weight, compute_uv=False)[0]), 1)
    1.0
    """
    options = dict(sn_kwargs or {})
    if pattern is not None:
        options["pattern"] = pattern
    return functools.partial(SpectralNormWrapper, module_class, options, pow_iter_collection)


def _selector(pattern: Selection, wrapper_name: str) -> Selector:
    selector = selection.from_argument(pattern, "pattern")
    if isinstance(pattern, str | re.Pattern):
        return Selector(selector.pattern, anywhere=True)
    wrapper_scope = re.compile(rf"^(.*?/)??{re.escape(wrapper_name)}(_\d+)?/")
    return dataclasses.replace(selector, relative_to=functools.partial(re.sub, wrapper_scope, ""))


def _picks(selector: Selector, request: Request) -> bool:
    """A bare pattern picks any variable that it matches. Other selections pick only matrices."""
    if not callable(selector.relative_to):
        return selector.picks(request.name)
    running = context.current().scope
    classes = running.record.classes if running else ()
    role = request.role.kind
    return role in ("kernel", "embedding") and selector.picks(request.name, role, classes)


@dataclasses.dataclass(frozen=True, repr=False)
class _Selected(WeightGetter, kind="selected spectral_norm"):
    """Normalises the variables that `selector` picks, whatever their role, and lists them."""

    selector: Selector
    norm: SpectralNorm
    picked: set[str] = dataclasses.field(compare=False)

    def is_deterministic(self) -> bool:
        return False

    def _answer(self, request: Request) -> Weight:
        if request.is_companion or not _picks(self.selector, request):
            return request.pass_on()
        self.picked.add(request.name)
        norm = self.norm
        if norm.update_collection is not None and not tf_graphs.can_defer():
            norm = dataclasses.replace(norm, update=False)
        return norm.normalised(request, request.read(norm.kind))


class SpectralNormWrapper(AbstractModule):
    """Constructs `module(*args, **kwargs)` in a scope that spectrally normalises its weights.

    It is called `<name>_wrapper`, or `sn_wrapper` if `kwargs` has no name. Around a recurrent
    core it has that core's states and sizes. `wrap_with_spectral_norm` describes the arguments;
    here the pattern is `sn_kwargs["pattern"]`.

    >>> critic = snt.SpectralNormWrapper(snt.Linear, {}, None, 4, name="critic")
    >>> _ = critic(tf.ones([1, 3]))
    >>> [v.name for v in critic.non_trainable_variables]
    ['critic_wrapper/critic/u0:0']
    """

    # In an older pickle, the getter outside all blocks is the one that always iterates.
    _iterating: contextlib.AbstractContextManager[None] = contextlib.nullcontext()

    def __init__(
        self,
        module: Callable[..., Layer],
        sn_kwargs: Mapping[str, Any] | None,
        pow_iter_collection: str | None,
        *args: Argument,
        **kwargs: Argument,
    ) -> None:
        if isinstance(module, AbstractModule):
            raise TypeError(
                f"Spectral norm wraps a class, but got the module {module.scope_name}. Write "
                f"snt.wrap_with_spectral_norm({type(module).__name__})(its arguments)."
            )
        options = dict(sn_kwargs or {})
        if "name" in kwargs and kwargs["name"] is None:
            del kwargs["name"]
        name = f"{kwargs.get('name', 'sn')}_wrapper"
        self._selector = _selector(options.pop("pattern", _DEFAULT_PATTERN), name)
        self._picked: set[str] = set()
        if unknown := sorted(options.keys() - {"num_iters", "eps", "start_iters"}):
            raise TypeError(
                f"sn_kwargs can have num_iters, eps and start_iters, but has {unknown}."
            )

        def selected(update: bool | None, collection: str | None = None) -> _Selected:
            norm = SpectralNorm(**options, update_collection=collection, update=update)
            return _Selected(self._selector, norm, self._picked)

        self._iterating = Context(selected(True), default_getter=selected(None))
        deferring = selected(pow_iter_collection is not None, pow_iter_collection)
        self._not_iterating = Context(deferring, default_getter=self._iterating)
        super().__init__(custom_getter=self._not_iterating, name=name)
        self.pow_iter_collection = pow_iter_collection
        with scope_of(self):
            self._module = module(*args, **kwargs)

    def _build(
        self, *args: Argument, enable_power_iteration: bool | None = None, **kwargs: Argument
    ) -> Nest:
        """Calls the wrapped module.

        By default the vectors move unless this call, or one around it, has `is_training=False`.
        `enable_power_iteration` overrides that. If it is False, in graph mode the ops that would
        move them go to `pow_iter_collection`, if there is one.
        """
        if tf.is_symbolic_tensor(enable_power_iteration):
            raise TypeError(
                f"{self.scope_name}: enable_power_iteration must be True, False or None, but got a "
                "symbolic tensor. Leave it out, and give the tensor to the model as is_training."
            )
        block: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        if enable_power_iteration is not None:
            block = self._iterating if enable_power_iteration else self._not_iterating
        with block:
            outputs = self._module(*args, **kwargs)
        if not (self._picked or self._initialized_scope().record.is_merged):
            found = [each.name for each in stored_variables(self._initialized_scope().record)]
            raise ValueError(
                f"{self.scope_name} has nothing to normalise: no variable in its scope matches "
                f"{self._selector!r}. The module uses {found}. Select weights "
                "with snt.wrap_with_spectral_norm(..., pattern=REGEX)."
            )
        return outputs

    def _getter_is_meant_for(self, path: str) -> bool:
        is_default = self._selector.pattern.pattern == _DEFAULT_PATTERN
        return self._selector.picks(path) or (is_default and path.endswith("kernel"))

    def _forwards_to(self) -> list[Layer]:
        return [self._module]

    def __getattr__(self, name: str) -> Any:
        if name in _CORE_MEMBERS:
            return getattr(self._module, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
