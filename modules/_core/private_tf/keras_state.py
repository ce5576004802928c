"""What Keras 3 keeps on tensors, variables and layers, and about the call under way."""

import contextlib
import sys
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from . import tf_graphs

if TYPE_CHECKING:
    import keras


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
    for frame in tf_graphs.frames_of("wrapped_clone_function", "cloning.py"):
        return frame.f_locals["cache"]
    shared = _global("shared_objects/id_to_obj_map")
    return {} if shared is None else shared


def _global(name: str) -> Any:
    """Something that Keras keeps for the running thread. Asking does not import Keras."""
    state = sys.modules.get("keras.src.backend.common.global_state")
    return state and state.get_global_attribute(name)


def running_layer() -> "keras.Layer | None":
    """The innermost layer that is being built or called, if any."""
    callers = (scope.caller for scope in reversed(_global("name_scope_stack") or ()))
    return next((each for each in callers if is_layer(each)), None)


def stateless_scope() -> "keras.StatelessScope | None":
    """The scope of the running `stateless_call`, unless Keras is only working out shapes."""
    return None if _global("symbolic_scope") else _global("stateless_scope")


class _WatchedScopes(list[Any]):
    """Keras's stack of name scopes. Each layer that is called pushes one, and so is noticed."""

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
    """Gives a list, which gets the losses that layers add in the block. The layers forget them."""
    from keras.src.backend.common import global_state

    taken: list[tf.Tensor] = []
    scopes, stateless = _global("name_scope_stack") or [], _global("stateless_scope")
    collected = stateless.losses if stateless else []
    watched, size = _WatchedScopes(scopes), len(collected)
    global_state.set_global_attribute("name_scope_stack", watched)
    try:
        yield taken
    finally:
        global_state.set_global_attribute("name_scope_stack", scopes)
        taken += collected[size:]
        del collected[size:]
        for layer, num_earlier in watched.layers.values():
            layer._loss_ids.difference_update(map(id, taken))
            taken += layer._losses[num_earlier:]
            del layer._losses[num_earlier:]


def is_tracker(value: object) -> bool:
    """Whether `value` is the object in which a Keras layer notes its weights and sublayers."""
    return type(value).__module__ == "keras.src.utils.tracking" and hasattr(value, "stored_ids")


def is_layer(value: object) -> bool:
    """Whether `value` is a Keras 3 layer."""
    return hasattr(type(value), "_get_own_losses")


def layers_in(layer: "keras.Layer") -> list["keras.Layer"]:
    """`layer`, and the layers in it to any depth."""
    return list(layer._flatten_layers())


def replace_weight(layer: "keras.Layer", old: "keras.Variable", new: "keras.Variable") -> None:
    """Puts `new` in the place of `old` among a layer's own weights."""
    for weights in (layer._trainable_variables, layer._non_trainable_variables):
        weights[:] = [new if each is old else each for each in weights]


@contextlib.contextmanager
def replacing_weights(layer: "keras.Layer") -> Iterator[None]:
    """Has a layer forget its own weights, and take new ones in the block though it is built."""
    tracker = layer._tracker
    was_locked = tracker.locked
    tracker.unlock()
    for weights in (layer._trainable_variables, layer._non_trainable_variables):
        weights.clear()
    for kind in ("trainable_variables", "non_trainable_variables"):
        tracker.stored_ids[kind].clear()
    try:
        yield
    finally:
        if was_locked:
            tracker.lock()


def copy_constraint(source: "keras.Variable") -> None:
    """Gives the constraint of a Keras variable to its `tf.Variable`, where optimizers look."""
    variable = source.value
    # A constraint that is not Keras's own came with the `tf.Variable`, and stays.
    if variable.constraint is None or hasattr(variable.constraint, "get_config"):
        for each in (variable, *getattr(variable, "_values", ())):  # One for each replica.
            each._constraint = source.constraint


class _Name(str):
    """A variable's name, in which Keras's check for a `/` finds none.

    `Adafactor` names its slots after the variable as it is, and Keras then refuses that name.
    """

    def __contains__(self, part: object) -> bool:
        asker = sys._getframe(1).f_globals.get("__name__")
        is_the_check = part == "/" and asker == "keras.src.backend.common.variables"
        return not is_the_check and super().__contains__(part)  # type: ignore[operator]

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)


def suit_optimizers(variable: tf.Variable) -> None:
    """Gives a `tf.Variable` what some of Keras's optimizers expect of one of their own."""
    if not hasattr(variable, "path"):
        # `Muon` and `MultiOptimizer` choose by the path. Others name their slots after it if there
        # is one, and with this one keep the same names.
        variable.path = variable.name.replace(":", "_")
        named = getattr(variable, "_primary", variable)
        if hasattr(named, "_handle_name"):
            named._handle_name = _Name(named._handle_name)


@contextlib.contextmanager
def training(flag: bool | None) -> Iterator[None]:
    """Sets the `training` that Keras layers inherit, and undoes what the block does to it."""
    call = _global("current_call_ctx")
    if call is None:
        yield
        return
    before, call.training = getattr(call, "training", None), flag
    try:
        yield
    finally:
        call.training = before
