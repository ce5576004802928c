"""Working out which of a file's keys belongs to each variable."""

import collections
import dataclasses
import re
from collections.abc import Callable, Sequence

import tensorflow as tf

from .._core import naming
from . import layouts
from .keys import WholeVariable
from .layouts import Turn
from .sources import RECORD, DictSource, Shape, WeightFile

NameFn = Callable[[str], str | None]

# `BatchNorm` and `BatchNormV2` store these variables as [C], [1, C] or [1, 1, 1, C] and so on.
_BATCH_NORM_NAMES = ("moving_mean", "moving_variance", "beta", "gamma")
_BAYESIAN = re.compile(r"/(posterior|prior)_[^/]+$")
_CONTROL_FLOW = re.compile(r"(^|/)(while|cond|case)(_\d+)?/")


def fit(
    variable: WholeVariable, shape: Shape, dtype: tf.DType, layout: str | None, source: str
) -> Turn | str:
    """How to transpose an array for the variable, or why it does not fit. `source` names it."""
    ours, name = variable.shape, variable.path
    # A quantized weight takes floats too, in the shape that it had before it was packed.
    plain = next((s for getter in variable.getters if (s := getter.applied.plain_shape)), None)
    if plain is not None and dtype.is_floating:
        ours = tuple(plain)
    elif dtype != variable.dtype and not (dtype.is_floating and variable.dtype.is_floating):
        return f"{name!r} is {variable.dtype.name}, but {source} is {dtype.name}"
    turn: Turn | str = layouts.unturned(ours)
    if layout == "torch":
        turn = layouts.from_torch(name, ours, variable.role, len(variable.layers), shape)
    if isinstance(turn, str):
        return f"{name!r} {ours} cannot be taken from {source}: {turn}"
    squeezed = [[size for size in each if size != 1] for each in (shape, ours)]
    is_statistic = naming.leaf(variable.name) in _BATCH_NORM_NAMES and squeezed[0] == squeezed[1]
    if shape == turn.theirs or is_statistic:
        return turn
    in_torch = f", which is {turn.theirs} in PyTorch" if turn.theirs != ours else ""
    return f"{name!r} has shape {ours}{in_torch}, but {source} has {shape}"


@dataclasses.dataclass
class _Wanted:
    """A variable, and the key that the file should have it under, after some prefix."""

    variable: WholeVariable
    key: str
    file: WeightFile
    layout: str | None

    def spellings(self) -> list[str]:
        return layouts.torch_spellings(self.key) if self.layout else [self.key]

    def key_under(self, prefix: str) -> str:
        """The key that the file has, or else the likeliest one that it lacks."""
        keys = [prefix + each for each in self.spellings()]
        if self.layout:  # A published model has its head beside the body's prefix.
            keys += self.spellings()
        found = next((key for key in keys if key in self.file), None)
        found = found or self._under_another_own_name(prefix) or self.under_control_flow()
        return found or keys[self.layout == "torch" and len(self.spellings()) > 1]

    def _under_another_own_name(self, prefix: str) -> str | None:
        """`VectorQuantizerEMA` has variables such as `vq/vq/ema_dw/biased`, as in Sonnet 1."""
        repeated = re.fullmatch(r"(.+)/\1(/[^/]+/(?:biased|local_step))", self.variable.full_name)
        if repeated is None or not self.key.endswith(repeated[1] + repeated[2]):
            return None
        head = prefix + self.key.removesuffix(repeated[1] + repeated[2])
        found = [key for key in self.file if key.startswith(head) and key.endswith(repeated[2])]
        return found[0] if len(found) == 1 else None

    def under_control_flow(self) -> str | None:
        """Some files have a Bayesian weight under the loop or branch that first used it."""
        name = self.variable.full_name
        if not _BAYESIAN.search(name):
            return None
        ends = (key for key in self.file if key.endswith("/" + name))
        found = [key for key in ends if _CONTROL_FLOW.search(key.removesuffix(name))]
        return found[0] if len(found) == 1 else None

    def fit(self, key: str) -> Turn | str:
        if isinstance(dtype := self.file.dtypes[key], str):
            return self.file.unreadable(key)
        source = f"{key!r} in the file"
        return fit(self.variable, self.file.shapes[key], dtype, self.layout, source)


@dataclasses.dataclass
class Match:
    """The outcome for all variables but those that `name_fn` skips.

    Attributes:
        keys: The file's key for each, or the one that it should have had.
        turns: The transposition for each variable that the file has, and that fits.
        missing: The variables that the file lacks.
        faults: What is wrong with the others.
        prefixes: The prefixes that the keys were found under.
    """

    keys: dict[WholeVariable, str] = dataclasses.field(default_factory=dict)
    turns: dict[WholeVariable, Turn] = dataclasses.field(default_factory=dict)
    missing: list[WholeVariable] = dataclasses.field(default_factory=list)
    faults: list[str] = dataclasses.field(default_factory=list)
    prefixes: list[str] = dataclasses.field(default_factory=list)

    def score(self) -> tuple[int, int]:
        """More keys that are there, and then fewer problems, make a better match."""
        return len(self.keys) - len(self.missing), -len(self.missing) - len(self.faults)


def match(
    variables: Sequence[WholeVariable], file: WeightFile, name_fn: NameFn | None, layout: str | None
) -> Match:
    """Finds the variables by their paths, or by their names if the file has more of those."""
    asked = _CachedNameFn(name_fn)
    ways: list[Callable[[], list[dict[WholeVariable, str | None]]]] = [
        lambda: [_by_path(variables, asked)]
    ]
    names = {each.name for each in variables}
    if len(names) == len(variables) and any(each.name != each.path for each in variables):
        # Variables outside the module's scope go by full names, so they need their own prefix.
        groups = [[v for v in variables if (v.name == v.full_name) == far] for far in (False, True)]
        has_paths = RECORD in file.metadata or isinstance(file, DictSource)
        ways.insert(has_paths, lambda: [{v: asked(v.name) for v in group} for group in groups])
    matches, errors = [], []
    for way in ways:
        try:
            keys = way()
        except Exception as error:  # A `name_fn` may know only one kind of key.
            errors.append(error)
        else:
            matches.append(_match(keys, file, layout))
    if errors and not any(each.turns and not each.faults for each in matches):
        raise errors[-1]
    return max(matches, key=Match.score)


class _CachedNameFn:
    """Calls `name_fn` at most once for each key."""

    def __init__(self, name_fn: NameFn | None) -> None:
        self._name_fn = name_fn
        self._known: dict[str, str | None] = {}

    def __call__(self, key: str) -> str | None:
        if key not in self._known:
            answer = key if self._name_fn is None else self._name_fn(key)
            if not isinstance(answer, str | None):
                raise TypeError(
                    f"name_fn must return a string or None, but gave {answer!r} for {key!r}."
                )
            self._known[key] = answer
        return self._known[key]

    def tells_apart(self, keys: list[str]) -> bool:
        """Whether it handles these keys: it does not raise, leave them all alone or skip all."""
        try:
            answers = [self(key) for key in keys]
        except Exception:
            return False
        return answers != keys and any(answers)


def _by_path(
    variables: Sequence[WholeVariable], asked: _CachedNameFn
) -> dict[WholeVariable, str | None]:
    """The keys in a file that has paths. A `name_fn` written for names still gets those."""
    differing = [each for each in variables if each.name != each.path]
    knows_names = asked.tells_apart([each.name for each in differing])
    if not knows_names or asked.tells_apart([each.path for each in differing]):
        return {each: asked(each.path) for each in variables}
    paths = {each.name: each.path for each in variables}
    return {each: paths.get(key := asked(each.name), key) for each in variables}  # type: ignore[arg-type]


def _match(
    groups: list[dict[WholeVariable, str | None]], file: WeightFile, layout: str | None
) -> Match:
    """All variables of a group share one key prefix."""
    result = Match()
    for keys in groups:
        group = [_Wanted(v, key, file, layout) for v, key in keys.items() if key is not None]
        if not group:
            continue
        usual = [each for each in group if each.under_control_flow() is None]
        prefix, *rivals = _best_prefixes(usual or group, file, "/." if layout else "/")
        result.prefixes.append(prefix)
        if rivals:
            result.faults.append(
                f"the prefixes {[prefix, *rivals][:10]} fit equally well; choose one with "
                f"name_fn=lambda key: {prefix!r} + key"
            )
        for wanted in group:
            key = result.keys[wanted.variable] = wanted.key_under(prefix)
            if key not in file:
                result.missing.append(wanted.variable)
            elif isinstance(turn := wanted.fit(key), str):
                result.faults.append(turn)
            else:
                result.turns[wanted.variable] = turn
    return result


def _best_prefixes(group: Sequence[_Wanted], file: WeightFile, separators: str) -> list[str]:
    """The prefixes with the most fitting variables, then the most present. `""` wins a tie."""
    if all(any(key in file for key in wanted.spellings()) for wanted in group):
        return [""]  # Exact keys are never passed over, even if their shapes are off.
    by_key = collections.defaultdict(list)
    for wanted in group:
        for key in wanted.spellings():
            by_key[key].append(wanted)
    fitting: collections.Counter[str] = collections.Counter()
    present: collections.Counter[str] = collections.Counter({"": 0})
    for key in file:
        for start in [0, *(index + 1 for index, letter in enumerate(key) if letter in separators)]:
            for wanted in by_key.get(key[start:], ()):
                present[key[:start]] += 1
                fitting[key[:start]] += not isinstance(wanted.fit(key), str)
    best = max((fitting[prefix], count) for prefix, count in present.items())
    found = sorted(prefix for prefix, count in present.items() if (fitting[prefix], count) == best)
    return [""] if "" in found else found
