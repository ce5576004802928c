"""What a file says about the module that it came from: its getters, and whether it is whole."""

import collections
import dataclasses
import json
import operator
from typing import NamedTuple

from .sources import RECORD, WeightFile

VERSION = 1


class SavedGetter(NamedTuple):
    """An `Applied` getter, with keys in place of its variables. The fields are a stored format."""

    kind: str
    settings: dict[str, object]
    companions: list[str]
    is_optional: bool
    zero_when_idle: str | None

    def __str__(self) -> str:
        return spelled(self.kind, self.settings)


def spelled(kind: str, settings: dict[str, object]) -> str:
    """A getter as a message shows it."""
    return f"{kind}({', '.join(f'{name}={value!r}' for name, value in settings.items())})"


@dataclasses.dataclass
class Record:
    """What `save_weights` records about the module, as JSON in the file.

    Attributes:
        getters: For each weight's key, the getters that acted on it, nearest first.
        is_partial: Whether `select` left variables out.
        dealt: By key, the number of partitions of each table with the "mod" strategy. It is None
            for an older file, which did not record this.
    """

    getters: dict[str, list[SavedGetter]]
    is_partial: bool
    dealt: dict[str, int] | None = None

    def as_metadata(self) -> dict[str, str]:
        """The record as file metadata, which `of` reads back."""
        getters = {key: [each._asdict() for each in saved] for key, saved in self.getters.items()}
        fields = {"version": VERSION, "is_partial": self.is_partial, "getters": getters}
        return {RECORD: json.dumps({**fields, "dealt": self.dealt}, separators=(",", ":"))}

    @classmethod
    def of(cls, file: WeightFile) -> "Record | None":
        """The record of a file, if it has one."""
        if RECORD not in file.metadata:
            return None
        try:
            fields = json.loads(file.metadata[RECORD])
            if fields["version"] <= VERSION:
                getters = {key: [*map(_getter, saved)] for key, saved in fields["getters"].items()}
                if (dealt := fields.get("dealt")) is not None:
                    dealt = {key: operator.index(count) for key, count in dealt.items()}
                return cls(getters, bool(fields["is_partial"]), dealt)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise file.damaged(f"its record of getters is not valid: {error!r}") from None
        raise ValueError(f"{file.path} is from a later release of Sestet. Upgrade to read it.")

    def notes(self) -> list[str]:
        """Lines for `sestet inspect`."""
        counts = collections.Counter(str(each) for saved in self.getters.values() for each in saved)
        lines = [f"{what} on {n} weight{'' if n == 1 else 's'}" for what, n in counts.items()]
        return [*lines, "Part of a model"] if self.is_partial else lines


def _getter(fields: dict[str, object]) -> SavedGetter:
    kind, settings, companions, is_optional, zero = (fields[name] for name in SavedGetter._fields)
    if not isinstance(settings, dict) or not isinstance(companions, list):
        raise TypeError("a getter has no settings or companions")
    zero_when_idle = None if zero is None else str(zero)
    return SavedGetter(
        str(kind), settings, [*map(str, companions)], bool(is_optional), zero_when_idle
    )
