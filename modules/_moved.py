"""Keeps names importable from the files that once defined them, for programs and for pickles."""

import functools
import importlib
import sys
import types

# Each former file, and the files that have its names today.
MOVED = {
    "call_time": ["transforms.call_with", "transforms.use_getter"],
    "checkpoints.weights": ["checkpoints.loading", "checkpoints.saving"],
    "checks": ["layers.checks"],
    "connections": ["_core.connections"],
    "copying": ["checkpoints.copying"],
    "custom_getters.low_rank": ["custom_getters.lora_getter"],
    "custom_getters.weight_length": ["custom_getters.weight_norm_getter"],
    "gradients": ["transforms.gradients"],
    "keras_layer": ["interop.keras_layer"],
    "layers.conv.dense": ["layers.conv.conv"],
    "naming": ["_core.naming"],
    "regularization": ["util"],
    "restoring": ["initializers"],
    "rnn.hidden": ["rnn.gru", "rnn.highway", "rnn.vanilla"],
    "routing": ["util"],
    "signatures": ["layers.keywords", "util"],
    "tables": ["report.variable_tables"],
    "template": ["_core.template"],
    "weighted": ["layers.weighted"],
}


def register() -> None:
    """Puts a stand-in for each former file into the package, which imports when it is read."""
    for former, homes in MOVED.items():
        stand_in = types.ModuleType(f"{__package__}.{former}", f"Now in {', '.join(homes)}.")
        vars(stand_in).update(
            __getattr__=functools.partial(_attribute, former),
            __dir__=functools.partial(_members, former),
        )
        sys.modules[stand_in.__name__] = stand_in
        if "." not in former:  # The other folders find theirs in `sys.modules`, when asked.
            setattr(sys.modules[__package__], former, stand_in)


@functools.cache
def _members(former: str) -> dict[str, object]:
    homes = [vars(importlib.import_module(f".{home}", __package__)) for home in MOVED[former]]
    return {name: value for home in homes for name, value in home.items() if name[0] != "_"}


def _attribute(former: str, name: str) -> object:
    if name == "__all__":
        return list(_members(former))
    # Tools such as `inspect` ask every module for `__file__`, which must not import anything.
    if not name.startswith("_") and name in (members := _members(former)):
        return members[name]
    raise AttributeError(f"module '{__package__}.{former}' has no attribute {name!r}")
