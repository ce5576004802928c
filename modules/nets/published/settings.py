"""Reading a file of settings so that none is passed over in silence."""

import json
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from typing import NoReturn, TypeVar

import tensorflow as tf

from ... import errors
from ..architectures.activations import gelu, silu, tanh_gelu
from ..architectures.tokens import Activation
from .repository import Json

_Value = TypeVar("_Value")

MOST_LAYERS = 1000
ACTIVATIONS: dict[str, Activation] = {
    **dict.fromkeys(["gelu", "gelu_python"], gelu),
    **dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], tanh_gelu),
    **dict.fromkeys(["silu", "swish"], silu),
    "relu": tf.nn.relu,
    "tanh": tf.tanh,
}


def activation_name(activation: Activation) -> str:
    """What transformers calls an activation."""
    for name, known in ACTIVATIONS.items():
        if known is activation:
            return name
    raise errors.NotSupportedError(
        f"transformers has no name for the activation {activation!r}. It has tf.nn.gelu, "
        "tf.nn.relu, tf.nn.silu, tf.tanh and the default of GPT2."
    )


class Settings:
    """The settings in a `config.json`. It checks their types, and notes which were read.

    A setting that is absent or null has its default. `from_pretrained` refuses a setting that
    nothing has read, since it could change the outputs.
    """

    def __init__(
        self, values: Mapping[str, Json], source: str, ignore: Collection[str] = ()
    ) -> None:
        ignore = [ignore] if isinstance(ignore, str) else ignore
        self._values = {name: value for name, value in values.items() if name not in ignore}
        self.source = source
        self._read: set[str] = set()
        self._depths: dict[str, int] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def get(self, name: str, default: Json = None) -> Json:
        """A setting of any type."""
        self._read.add(name)
        value = self._values.get(name)
        return default if value is None else value

    def count(self, name: str, default: Json, most: int = 2**31 - 1) -> int:
        """A whole number from 1 to `most`, or else the default."""
        value = self.get(name, default)
        if value is not default and not (_is_count(value) and value <= most):
            self.reject(name, f"a whole number from 1 to {most:,}")
        return value

    def counts(self, name: str, default: list[int]) -> list[int]:
        """A list of whole numbers of 1 or more."""
        value = self.get(name, default)
        if not (isinstance(value, list) and value and all(map(_is_count, value))):
            self.reject(name, "a list of whole numbers, 1 or more")
        return value

    def num_layers(self, name: str, default: int) -> int:
        """A number of layers, up to 1,000. It is checked against the weights before it is used."""
        value = self.count(name, default, MOST_LAYERS)
        if self._values.get(name) is not None:
            self._depths[name] = value
        return value

    def stage_depths(self, name: str, default: list[int]) -> list[int]:
        """The number of layers in each stage, with the limit and the check of `num_layers`."""
        depths = self.counts(name, default)
        if sum(depths) > MOST_LAYERS:
            self.reject(name, f"numbers of layers that add up to at most {MOST_LAYERS:,}")
        if self._values.get(name) is not None:
            self._depths[name] = max(len(depths), *depths)
        return depths

    def activation(self, name: str, default: str) -> Activation:
        """An activation function, by its name in transformers."""
        return self.choice(name, default, ACTIVATIONS)

    def check_depths(self, most: int) -> None:
        """Refuses a number of layers above `most`, which the weights have."""
        for name, depth in self._depths.items():
            if depth > most:
                self.reject(name, f"the number of layers in the weights, which is at most {most}")

    def number(self, name: str, default: float | None = None) -> float:
        """A finite number of 0 or more. Without a default it is required."""
        value = self.get(name, default)
        if type(value) not in (int, float) or not 0 <= value <= sys.float_info.max:
            self.reject(name, "a number, 0 or more")
        return float(value)

    def positive(self, name: str, default: float | None = None) -> float:
        """A number that stays finite and above 0 in float32, and so does its reciprocal."""
        value = self.get(name, default)
        if type(value) not in (int, float) or not 1e-37 <= value <= 1e37:
            self.reject(name, "a number above 0, within the range of float32")
        return float(value)

    def rate(self, name: str, default: float) -> float:
        """A share of values to drop."""
        value = self.get(name, default)
        if type(value) not in (int, float) or not 0 <= value < 1:
            self.reject(name, "at least 0 and below 1")
        return float(value)

    def token_ids(self, name: str) -> tuple[int, ...] | None:
        """One id or a list of them, or None if the setting is absent."""
        value = self.get(name)
        ids = value if isinstance(value, list) else [value]
        if value is not None and not all(type(x) is int and abs(x) < 2**31 for x in ids):
            self.reject(name, "the id of a token, or a list of ids")
        return None if value is None else tuple(ids)

    def token(self, name: str, default: int, vocab_size: int) -> int:
        """The id of one token."""
        value = self.get(name, default)
        if not (type(value) is int and 0 <= value < vocab_size):
            self.reject(name, f"the id of one of the {vocab_size} tokens")
        return value

    def padding_token(self, default: int | None, vocab_size: int) -> int | None:
        """`pad_token_id`. Null means that there is none, and -1 the last id."""
        value = self.get("pad_token_id", None if "pad_token_id" in self else default)
        if value is not None and not (type(value) is int and -vocab_size <= value < vocab_size):
            self.reject("pad_token_id", f"the id of one of the {vocab_size} tokens")
        return None if value is None else value % vocab_size

    def flag(self, name: str, default: bool) -> bool:
        """True or false."""
        value = self.get(name, default)
        if value not in (True, False):
            self.reject(name, "true or false")
        return bool(value)

    def choice(self, name: str, default: str | None, options: Mapping[str, _Value]) -> _Value:
        """What `options` has for the setting. Any other value is not implemented."""
        value = self.get(name, default)
        if not isinstance(value, str) or value not in options:
            self.refuse(name, ", ".join(options))
        return options[value]

    def section(self, name: str) -> "Settings":
        """The settings in a nested object."""
        value = self.get(name, {})
        if not isinstance(value, dict):
            self.reject(name, "an object")
        return Settings(value, f"{name} of {self.source}")

    def require(self, **neutral: Json) -> None:
        """Refuses each of these settings unless it has the given value, or is empty."""
        for name, wanted in neutral.items():
            value = self.get(name, wanted)
            if value != wanted and (wanted or value):
                self.refuse(name, json.dumps(wanted))

    def refuse(self, name: str, supported: str) -> NoReturn:
        """Raises for a setting whose value is not implemented."""
        raise errors.NotSupportedError(
            f"{self.source} has {name} = {self._shown(name)}, which Sestet does not implement. It "
            f"supports: {supported}."
        )

    def unread(self, harmless: str = "") -> list[str]:
        """The settings that have a value, were not asked for, and do not match `harmless`."""
        names = (name for name, value in self._values.items() if value is not None)
        return [x for x in names if x not in self._read and not re.fullmatch(harmless, x)]

    def refuse_unread(self, harmless: str, unless_empty: bool = False) -> None:
        """Raises for the settings that nobody asked for, since any of them could matter."""
        if names := [x for x in self.unread(harmless) if self._values[x] or not unless_empty]:
            shown = ", ".join(f"{name} = {self._shown(name)}" for name in names)
            raise errors.NotSupportedError(
                f"{self.source} has {shown}, which Sestet does not know. If the results do not "
                f"depend on that, pass ignore={names}."
            )

    def reject(self, name: str, wanted: str) -> NoReturn:
        """Raises for a setting whose value makes no sense."""
        raise ValueError(f"{self.source}: {name} must be {wanted}, but is {self._shown(name)}.")

    def _shown(self, name: str) -> str:
        return json.dumps(self._values.get(name))[:200]


def _is_count(value: Json) -> bool:
    return type(value) is int and value > 0
