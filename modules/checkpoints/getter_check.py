"""Comparing the getters that a file was saved with and those that the module has."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import tensorflow as tf

from .._core import naming
from .keys import Getter, WholeVariable
from .record import Record, SavedGetter, spelled
from .sources import WeightFile


@dataclasses.dataclass
class Comparison:
    """How the file's getters differ from the module's.

    Attributes:
        faults: Differences that would change the outputs.
        added: The module's getters that the file may do without, by weight.
        companions: The keys of the variables that the file's getters have.
    """

    faults: list[str] = dataclasses.field(default_factory=list)
    added: dict[WholeVariable, list[Getter]] = dataclasses.field(default_factory=dict)
    companions: set[str] = dataclasses.field(default_factory=set)


def compare(
    variables: Iterable[WholeVariable],
    file: WeightFile,
    record: Record | None,
    keys: Mapping[WholeVariable, list[str]],
    is_given: Callable[[WholeVariable], bool],
) -> Comparison:
    """Compares weight by weight.

    Args:
        variables: The module's variables.
        file: The open file.
        record: The file's record of getters, if it has one.
        keys: For each variable that is not skipped, the keys that it is or would be read from.
        is_given: Whether a variable has a value in the file or from `convert`.
    """
    result, saved = Comparison(), record.getters if record else {}
    weight_of = {c: key for key, getters in saved.items() for g in getters for c in g.companions}
    used = {key for each in keys.values() for key in each}
    companions = {each for weight in variables for each in weight.companions}
    for weight in variables:
        if weight in companions:
            continue
        own = (key for each in weight.companions for key in keys.get(each, ()))
        weight_keys = [*keys.get(weight, ()), *(weight_of[key] for key in own if key in weight_of)]
        theirs = next((saved[key] for key in weight_keys if key in saved), [])
        if not theirs and is_given(weight):
            theirs = [getter for key in weight_keys for getter in _unrecorded(key, file, used)]
        result.companions.update(key for getter in theirs for key in getter.companions)
        theirs = [g for g in theirs if not g.is_optional or any(c in file for c in g.companions)]

        pairs = _pairs(weight.getters, theirs, file, keys)
        extra = [g for g in weight.getters if g not in pairs and not _is_settled(g, keys, is_given)]
        optional = [g for g in extra if g.applied.is_optional]
        if optional := [g for g in optional if not any(map(is_given, g.companions))]:
            result.added[weight] = optional
        is_touched = any(map(is_given, [weight, *weight.companions]))
        is_lacking = is_touched and any(
            not getter.applied.is_optional and (record or getter.companions) for getter in extra
        )
        if is_lacking or _differ(pairs, theirs, file, keys, used):
            result.faults.append(
                f"{weight.path!r} was saved with {_list(theirs)}, but has {_list(weight.getters)}"
            )
    return result


def is_trained_adapter(getter: Getter, session: tf.compat.v1.Session | None) -> bool:
    """Whether a getter of the module is a LoRA or DoRA that changes its weight."""

    def is_nonzero(variable: tf.Variable) -> bool:
        with contextlib.suppress(tf.errors.FailedPreconditionError):  # It has no value yet.
            return bool(np.any(session.run(variable) if session else variable.numpy()))
        return False

    zero_at_first = (x for x in getter.companions if x.path.endswith(("_lora_b", "_lora_m")))
    return any(is_nonzero(part) for each in zero_at_first for part in each.parts)


def _pairs(
    ours: list[Getter],
    theirs: list[SavedGetter],
    file: WeightFile,
    keys: Mapping[WholeVariable, list[str]],
) -> dict[Getter, int]:
    """Maps each of the module's getters to its index among the file's, if the file has it."""
    pairs: dict[Getter, int] = {}
    for getter in ours:
        own = {key for each in getter.companions for key in keys.get(each, ())}
        for index, saved in enumerate(theirs):
            stored = {key for key in saved.companions if key in file}
            is_same = saved.kind == getter.applied.kind and (not stored or not own or own & stored)
            if is_same and index not in pairs.values():
                pairs[getter] = index
                break
    return pairs


def _differ(
    pairs: dict[Getter, int],
    theirs: list[SavedGetter],
    file: WeightFile,
    keys: Mapping[WholeVariable, list[str]],
    used: set[str],
) -> bool:
    ours = {index: getter for getter, index in pairs.items()}
    for index, saved in enumerate(theirs):
        if index in ours:
            settings = json.loads(json.dumps(ours[index].applied.settings))
            agrees = saved.settings == settings or _is_skipped(ours[index], keys)
        else:  # The module may do the getter's work itself, with variables of the same names.
            agrees = not saved.settings and bool(saved.companions) and used >= {*saved.companions}
        if not agrees and not _is_idle(saved, file):
            return True
    return list(ours) != sorted(ours)


def _is_skipped(getter: Getter, keys: Mapping[WholeVariable, list[str]]) -> bool:
    return bool(getter.companions) and not any(each in keys for each in getter.companions)


def _is_settled(
    getter: Getter,
    keys: Mapping[WholeVariable, list[str]],
    is_given: Callable[[WholeVariable], bool],
) -> bool:
    """Whether a getter that the file does not record gets its variables, or is meant not to."""
    is_skipped = _is_skipped(getter, keys) and not getter.applied.is_optional
    return is_skipped or (bool(getter.companions) and all(map(is_given, getter.companions)))


def _is_idle(saved: SavedGetter, file: WeightFile) -> bool:
    key = saved.zero_when_idle
    return key is not None and key in file and not np.any(file[key])


def _unrecorded(key: str, file: WeightFile, used: set[str]) -> list[SavedGetter]:
    """Getters whose variables lie unused beside a weight, in a dict or a file without a record."""
    scope, _, leaf = key.rpartition("/")
    vector = naming.join(scope, "u0" if leaf == "w" else f"{leaf}_u0")
    known = [
        SavedGetter("lora", {}, [f"{key}_lora_a", f"{key}_lora_b"], True, f"{key}_lora_b"),
        SavedGetter("weight_norm", {}, [f"{key}_length"], False, None),
        SavedGetter("spectral_norm", {}, [vector], False, None),
    ]
    is_matrix = len(file.shapes.get(key, ())) > 1
    return [
        g for g in known if is_matrix and all(c in file and c not in used for c in g.companions)
    ]


def _list(getters: Iterable[Getter | SavedGetter]) -> str:
    described = (g.applied if isinstance(g, Getter) else g for g in getters)
    return " then ".join(spelled(each.kind, each.settings) for each in described) or "no getter"
