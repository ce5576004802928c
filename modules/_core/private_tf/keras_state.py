"""What Keras 3 keeps on tensors, variables and layers, and about the call under way."""

import contextlib
import sys
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from . import frames, required, tf_variables

if TYPE_CHECKING:
    import keras

_GLOBAL_STATE = "keras.src.backend.common.global_state"


def mask_of(value: object) -> tf.Tensor | None:
    """The mask that Keras has attached to a tensor, if any."""
    return getattr(value, "_keras_mask", None)


def with_mask(tensor: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """`tensor` itself, after attaching the mask, if any, for Keras layers to find."""
    if mask is not None:
        tensor._keras_mask = mask
    return tensor


def objects_made_so_far() -> dict[Hashable, Any]:
    """A dict that lasts as long as the running `load_model` or `clone_model`, or else a new one."""
    made = frames.clone_model_cache()
    if made is None:
        made = _global("shared_objects/id_to_obj_map")
    return {} if made is None else made


def _is_imported() -> bool:
    """Whether Keras 3 is in use. Questions about it must not import it."""
    return hasattr(sys.modules.get("keras"), "Layer")


def _global(name: str) -> Any:
    """A value that Keras keeps for the running thread, or None."""
    if not _is_imported():
        return None
    return required.lookup(f"{_GLOBAL_STATE}:get_global_attribute")(required.in_use(name))


@contextlib.contextmanager
def _global_set_to(name: str, value: object) -> Iterator[None]:
    set_global, before = required.lookup(f"{_GLOBAL_STATE}:set_global_attribute"), _global(name)
    set_global(name, value)
    try:
        yield
    finally:
        set_global(name, before)


def outside_stateless_scope() -> contextlib.AbstractContextManager[None]:
    """Lets Keras variables get real storage, even while Keras is only working out shapes."""
    return _global_set_to("stateless_scope", None)


def running_layer() -> "keras.Layer | None":
    """The innermost layer that is being built or called, if any."""
    callers = (scope.caller for scope in reversed(_global("name_scope_stack") or ()))
    return next((each for each in callers if is_layer(each)), None)


def stateless_scope() -> "keras.StatelessScope | None":
    """The scope of the running `stateless_call`, unless Keras is only working out shapes."""
    return None if _global("symbolic_scope") else _global("stateless_scope")


class _WatchedScopes(list[Any]):
    """Keras's stack of name scopes, which records each layer that pushes one as it is called."""

    def __init__(self, scopes: list[Any]) -> None:
        super().__init__(scopes)
        # By id, each layer and the number of losses that it had before its first call.
        self.layers: dict[int, tuple[keras.Layer, int]] = {}

    def append(self, scope: Any) -> None:
        if is_layer(layer := scope.caller):
            self.layers.setdefault(id(layer), (layer, len(layer._losses)))
        super().append(scope)


@contextlib.contextmanager
def taking_losses() -> Iterator[list[tf.Tensor]]:
    """Moves the losses that layers add in the block out of those layers, into the yielded list."""
    taken: list[tf.Tensor] = []
    scopes, stateless = _global("name_scope_stack") or [], _global("stateless_scope")
    collected = stateless.losses if stateless else []
    watched, size = _WatchedScopes(scopes), len(collected)
    try:
        with _global_set_to("name_scope_stack", watched):
            yield taken
    finally:
        taken += collected[size:]
        del collected[size:]
        for layer, num_earlier in watched.layers.values():
            layer._loss_ids.difference_update(map(id, taken))
            taken += layer._losses[num_earlier:]
            del layer._losses[num_earlier:]


def is_tracker(value: object) -> bool:
    """Whether `value` is the object in which a Keras layer notes its weights and sublayers."""
    return _is_imported() and isinstance(value, required.lookup("keras.src.utils.tracking:Tracker"))


def is_layer(value: object) -> bool:
    """Whether `value` is a Keras 3 layer."""
    return _is_imported() and issubclass(type(value), sys.modules["keras"].Layer)


def layers_in(layer: "keras.Layer") -> list["keras.Layer"]:
    """`layer`, and the layers in it to any depth."""
    return list(layer._flatten_layers())


def replace_weight(layer: "keras.Layer", old: "keras.Variable", new: "keras.Variable") -> None:
    """Puts `new` in the place of `old` among a layer's own weights."""
    for weights in (layer._trainable_variables, layer._non_trainable_variables):
        weights[:] = [new if each is old else each for each in weights]


def copy_constraint(source: "keras.Variable") -> None:
    """Gives the constraint of a Keras variable to its `tf.Variable`, where optimizers look."""
    variable = source.value
    if isinstance(variable, tf_variables.StandIn):  # No optimizer can update one.
        return
    # A constraint that is not Keras's own came with the `tf.Variable`, and stays.
    if variable.constraint is None or hasattr(variable.constraint, "get_config"):
        for each in _replicas_of(variable) or [variable]:
            required.overwrite(each, "_constraint", source.constraint)


def _replicas_of(variable: tf.Variable) -> tuple[tf.Variable, ...]:
    return variable.values if isinstance(variable, tf.distribute.DistributedValues) else ()


class _Name(str):
    """A variable's name, in which Keras's check for a `/` finds none.

    `Adafactor` gives its slots the variable's name, and Keras refuses a name with a `/` in it.
    """

    def __contains__(self, part: object) -> bool:
        is_the_check = part == "/" and frames.is_keras_checking_a_name()
        return not is_the_check and super().__contains__(part)  # type: ignore[operator]

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)


def suit_optimizers(variable: tf.Variable) -> None:
    """Gives a `tf.Variable` what some of Keras's optimizers expect of one of their own."""
    if not hasattr(variable, "path"):
        # `Muon` and `MultiOptimizer` select variables by their path. Other optimizers name their
        # slots after it, and this path gives the same slot names as no path would.
        variable.path = variable.name.replace(":", "_")
        named = (*_replicas_of(variable), variable)[0]
        if "/" in variable.name and hasattr(named, "_handle_name"):  # Otherwise Keras raises.
            named._handle_name = _Name(named._handle_name)


@contextlib.contextmanager
def training(flag: bool | None) -> Iterator[None]:
    """Sets the `training` flag that Keras layers inherit, for a block."""
    call = _global("current_call_ctx")
    if call is None:
        yield
        return
    before, call.training = getattr(call, "training", None), flag
    try:
        yield
    finally:
        call.training = before
