"""Keeps names importable from the files that once defined them, for programs and for pickles."""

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
    """Puts a stand-in for each former file into the package."""
    for former, homes in MOVED.items():
        stand_in = types.ModuleType(f"{__package__}.{former}", f"Now in {', '.join(homes)}.")
        for home in homes:
            names = vars(importlib.import_module(f".{home}", __package__))
            vars(stand_in).update({name: names[name] for name in names if name[0] != "_"})
        folder, _, file = stand_in.__name__.rpartition(".")
        sys.modules[stand_in.__name__] = stand_in
        setattr(sys.modules[folder], file, stand_in)
