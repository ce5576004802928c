"""`tf.contrib.training.HParams`."""

import json
import numbers
import re
from collections.abc import Iterator, Mapping
from typing import Any

_ASSIGNMENT = re.compile(
    r"(?P<name>[a-zA-Z][\w.]*)\s*=\s*(?:\[(?P<items>[^\]]*)\]|(?P<value>[^,\[]*))(?:,\s*|$)"
)
_BOOLEANS = {"true": True, "True": True, "false": False, "False": False}


def _assignments(text: str) -> Iterator[tuple[str, str | list[str]]]:
    position = 0
    while position < len(text):
        found = _ASSIGNMENT.match(text, position)
        if found is None:
            raise ValueError(f"Expected name=value or name=[a,b], but got {text[position:]!r}.")
        is_list = found["items"] is not None
        yield found["name"], re.findall(r"[^, ]+", found["items"]) if is_list else found["value"]
        position = found.end()


def _from_text(name: str, kind: type, text: str) -> object:
    try:
        if kind is bool:
            return _BOOLEANS[text] if text in _BOOLEANS else bool(int(text))
        return kind(text)
    except ValueError:
        raise ValueError(f"{name} is of type {kind.__name__}, but got {text!r}.") from None


def _as_kind(name: str, kind: type, value: object) -> object:
    """`value` as a `kind`, if that changes nothing of its meaning."""
    if kind is type(None):
        return value
    fits = (
        issubclass(kind, bool) == isinstance(value, bool)
        and (not issubclass(kind, str | bytes) or isinstance(value, str | bytes))
        and (not issubclass(kind, numbers.Integral) or isinstance(value, numbers.Integral))
        and (not issubclass(kind, numbers.Number) or isinstance(value, numbers.Number))
    )
    if not fits:
        raise ValueError(f"{name} is of type {kind.__name__}, but got {value!r}.")
    return value if type(value) is kind else kind(value)


class HParams:
    """Hyperparameters as attributes. Each keeps the type of its first value."""

    def __init__(
        self, hparam_def: None = None, model_structure: object = None, **kwargs: object
    ) -> None:
        if hparam_def is not None:
            raise ValueError("HParams cannot be read from a protocol buffer. Use parse_json.")
        # For each name, the type of a value and whether there is a list of them. Programs read it.
        self._hparam_types: dict[str, tuple[type, bool]] = {}
        self._model_structure = model_structure
        for name, value in kwargs.items():
            self.add_hparam(name, value)

    def add_hparam(self, name: str, value: object) -> None:
        """Adds a hyperparameter."""
        if getattr(self, name, None) is not None:
            raise ValueError(f"The name {name!r} is taken. To change its value use set_hparam.")
        if isinstance(value, list | tuple):
            if not value:
                raise ValueError(f"{name} is empty, so its type is unknown. Give it a value.")
            self._hparam_types[name] = type(value[0]), True
        else:
            self._hparam_types[name] = type(value), False
        setattr(self, name, value)

    def set_hparam(self, name: str, value: object) -> None:
        """Changes a hyperparameter to another value of its type."""
        kind, is_list = self._hparam_types[name]
        if isinstance(value, list) != is_list:
            raise ValueError(f"{name} takes {'a list' if is_list else 'one value'}: {value!r}.")
        if isinstance(value, list):
            setattr(self, name, [_as_kind(name, kind, each) for each in value])
        else:
            setattr(self, name, _as_kind(name, kind, value))

    def del_hparam(self, name: str) -> None:
        """Removes a hyperparameter, if it exists."""
        if self._hparam_types.pop(name, None):
            delattr(self, name)

    def parse(self, values: str) -> "HParams":
        """Takes values from text such as `rate=0.1,sizes=[8,4]`, and returns itself."""
        found: dict[str, object] = {}
        for name, text in _assignments(values):
            if name not in self:
                raise ValueError(f"There is no {name!r} among {', '.join(self._hparam_types)}.")
            if name in found:
                raise ValueError(f"{name} is given twice in {values!r}.")
            kind = self._hparam_types[name][0]
            if isinstance(text, list):
                found[name] = [_from_text(name, kind, each) for each in text]
            else:
                found[name] = _from_text(name, kind, text)
        return self.override_from_dict(found)

    def override_from_dict(self, values_dict: Mapping[str, object]) -> "HParams":
        """Takes values from a dict, and returns itself."""
        for name, value in values_dict.items():
            self.set_hparam(name, value)
        return self

    set_from_map = override_from_dict

    def parse_json(self, values_json: str) -> "HParams":
        """Takes values from a JSON object, and returns itself."""
        return self.override_from_dict(json.loads(values_json))

    def to_json(
        self,
        indent: int | None = None,
        separators: tuple[str, str] | None = None,
        sort_keys: bool = False,
    ) -> str:
        """The values as a JSON object."""
        return json.dumps(self.values(), indent=indent, separators=separators, sort_keys=sort_keys)

    def values(self) -> dict[str, Any]:
        """The values by name."""
        return {name: getattr(self, name) for name in self._hparam_types}

    def get(self, key: str, default: object = None) -> object:
        """A value, or `default` if there is none. The default must be of the value's type."""
        if key not in self:
            return default
        if default is not None:
            kind, is_list = self._hparam_types[key]
            if isinstance(default, list) != is_list:
                raise ValueError(f"The default {default!r} does not fit {key}.")
            for each in default if isinstance(default, list) else [default]:
                _as_kind(key, kind, each)
        return getattr(self, key)

    def set_model_structure(self, model_structure: object) -> None:
        """Keeps an object beside the values."""
        self._model_structure = model_structure

    def get_model_structure(self) -> object:
        """That object."""
        return self._model_structure

    def __contains__(self, key: object) -> bool:
        return key in self._hparam_types

    def __str__(self) -> str:
        return ",".join(f"{name}={value}" for name, value in self.values().items())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({sorted(self.values().items())})"
