"""Working out which of a file's keys belongs to each variable."""

import collections
import dataclasses
import difflib
import re
from collections.abc import Sequence

import tensorflow as tf

from .files import WeightFile

# `BatchNorm` and `BatchNormV2` store these variables as [C], [1, C] or [1, 1, 1, C] and so on.
_BATCH_NORM_NAMES = ("moving_mean", "moving_variance", "beta", "gamma")
_BAYESIAN = re.compile(r"/(posterior|prior)_[^/]+$")
_CONTROL_FLOW = re.compile(r"(^|/)(while|cond|case)(_\d+)?/")


@dataclasses.dataclass
class Wanted:
    """A whole variable, and the key that the file should have it under, after some prefix."""

    name: str  # Relative to the module.
    full_name: str
    key: str
    shape: tuple[int, ...]
    dtype: tf.DType
    # What comes before and after the module's own name, in a key that repeats it.
    around_own_name: tuple[str, str] | None = None

    def key_in(self, file: WeightFile, prefix: str) -> str:
        """The key under `prefix`, with the name that the module had when the file was written."""
        if self.around_own_name is not None and prefix + self.key not in file.shapes:
            head, tail = self.around_own_name
            found = [k for k in file.shapes if k.startswith(prefix + head) and k.endswith(tail)]
            if len(found) == 1:
                return found[0]
        if prefix + self.key in file.shapes:
            return prefix + self.key
        return self.key_under_control_flow(file) or prefix + self.key

    def key_under_control_flow(self, file: WeightFile) -> str | None:
        """Some files have a Bayesian weight under the loop or branch that first used it."""
        if not _BAYESIAN.search(self.full_name):
            return None
        ends = (key for key in file.shapes if key.endswith("/" + self.full_name))
        found = [key for key in ends if _CONTROL_FLOW.search(key.removesuffix(self.full_name))]
        return found[0] if len(found) == 1 else None

    def misfit(self, file: WeightFile, key: str) -> str | None:
        """Says why the array at `key` will not do, if it will not."""
        shape, dtype = file.shapes[key], file.dtypes[key]
        squeezed = [[size for size in each if size != 1] for each in (shape, self.shape)]
        is_statistic = self.name.rpartition("/")[2] in _BATCH_NORM_NAMES
        if shape != self.shape and not (is_statistic and squeezed[0] == squeezed[1]):
            return f"{self.name!r} has shape {self.shape}, but {key!r} in the file has {shape}"
        if dtype != self.dtype and not (dtype.is_floating and self.dtype.is_floating):
            return f"{self.name!r} is {self.dtype.name}, but {key!r} in the file is {dtype.name}"
        return None


@dataclasses.dataclass
class Match:
    """The file's key for each name that has one, and what went wrong for the others."""

    keys: dict[str, str] = dataclasses.field(default_factory=dict)
    missing: dict[str, str] = dataclasses.field(default_factory=dict)  # The key that was tried.
    faults: list[str] = dataclasses.field(default_factory=list)


def match(groups: Sequence[Sequence[Wanted]], file: WeightFile) -> Match:
    """Finds the variables in `file`. All variables of a group share one key prefix."""
    result = Match()
    for group in filter(None, groups):
        usual = [each for each in group if each.key_under_control_flow(file) is None]
        prefix, *rivals = _best_prefixes(usual or group, file)
        if rivals:
            result.faults.append(
                f"the prefixes {[prefix, *rivals]} fit equally well; choose one with "
                f"name_fn=lambda key: {prefix!r} + key"
            )
        for wanted in group:
            key = wanted.key_in(file, prefix)
            if key not in file.shapes:
                result.missing[wanted.name] = key
            elif misfit := wanted.misfit(file, key):
                result.faults.append(misfit)
            else:
                result.keys[wanted.name] = key
    return result


def _best_prefixes(group: Sequence[Wanted], file: WeightFile) -> list[str]:
    """The prefixes with the most fitting variables, then the most present. `""` wins a tie."""
    by_key = collections.defaultdict(list)
    for wanted in group:
        by_key[wanted.key].append(wanted)
    fitting: collections.Counter[str] = collections.Counter()
    present: collections.Counter[str] = collections.Counter({"": 0})
    for key in file.shapes:
        for start in [0, *(index + 1 for index, letter in enumerate(key) if letter == "/")]:
            for wanted in by_key.get(key[start:], ()):
                present[key[:start]] += 1
                fitting[key[:start]] += wanted.misfit(file, key) is None
    if present[""] == len(group):  # Exact keys are never passed over, even if their shapes are off.
        return [""]
    best = max((fitting[prefix], count) for prefix, count in present.items())
    found = sorted(prefix for prefix, count in present.items() if (fitting[prefix], count) == best)
    return [""] if "" in found else found


def describe_missing(name: str, key: str, file: WeightFile) -> str:
    """A line for an error message."""
    nearest = difflib.get_close_matches(key, file.shapes, n=3, cutoff=0)
    return f"{name!r} is missing: there is no {key!r}; the nearest keys are {nearest}"
