"""Deciding what a load will assign, and collecting the reasons why it cannot."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import tensorflow as tf

from .._core import naming
from .._core.hints import TensorLike
from . import getter_check, layouts, matching
from .assigning import Assignment, SpillFile
from .keys import WholeVariable
from .record import Record
from .sources import WeightFile, as_array, listing, nearest, number_type

Convert = Callable[[str, Mapping[str, np.ndarray]], TensorLike | None]

_MOST_CAUSES, _MOST_UNUSED = 20, 8


class _Watched(Mapping[str, np.ndarray]):
    """The file as `convert` sees it. It notes which arrays are read."""

    def __init__(self, file: WeightFile) -> None:
        self._file = file
        self.keys_read: list[str] = []

    def __getitem__(self, key: str) -> np.ndarray:
        array = self._file[key]
        self.keys_read.append(key)
        return array

    def __contains__(self, key: object) -> bool:
        return key in self._file

    def __iter__(self) -> Iterator[str]:
        return iter(self._file)

    def __len__(self) -> int:
        return len(self._file)


class Plan:
    """What one load will do. Call `convert`, `match` and `compare_getters`, then the checks.

    Attributes:
        assignments: For the variables that get a value.
        missing: The variables that should get one and do not, with the keys that were tried.
        faults: What else is wrong.
    """

    def __init__(
        self, variables: list[WholeVariable], file: WeightFile, layout: str | None
    ) -> None:
        self.variables, self.file, self.layout = variables, file, layout
        self.record = Record.of(file)
        self.assignments: dict[WholeVariable, Assignment] = {}
        self.missing: dict[WholeVariable, str] = {}
        self.faults: list[str] = []
        self._getters = getter_check.Comparison()
        self._keys: dict[WholeVariable, list[str]] = {}
        self._match = matching.Match()
        self._advice = ["name_fn can rename a key, or skip it by returning None."]
        own_keys = {key for each in variables for key in (each.path, each.name)}
        self._torch_evidence = None if layout else layouts.torch_evidence(file, own_keys)
        if self._torch_evidence:
            self._advice.append(
                f"{file.path} looks like PyTorch's ({self._torch_evidence}), whose kernels have "
                'their axes in another order. Pass layout="torch" to turn them, or '
                'layout="tensorflow" if they need no turning.'
            )

    def convert(self, convert: Convert, variable: WholeVariable, spill: SpillFile) -> None:
        """Asks the user's function for a variable's value."""
        watched = _Watched(self.file)
        result = convert(variable.path, watched)
        if result is None:
            return
        array = as_array(result)
        self._keys[variable], dtype = watched.keys_read, number_type(array.dtype)
        if isinstance(dtype, str):
            raise TypeError(
                f"convert must return an array or None, but gave {type(result).__name__} for "
                f"{variable.path!r}. To rename a key, use name_fn."
            )
        turn = matching.fit(variable, array.shape, dtype, None, "the result of convert")
        if isinstance(turn, str):
            self.faults.append(turn)
        else:
            self.assignments[variable] = Assignment(variable, spill.put(array), dtype, turn)

    def join_parts(self, spill: SpillFile) -> None:
        """Joins a partitioned variable that the file has as `path/part_0`, `path/part_1`, ..."""
        for variable in self.variables:
            keys = [f"{variable.path}/part_{number}" for number in range(len(variable.parts))]
            is_open = variable not in self._keys and variable.path not in self.file
            if is_open and all(key in self.file for key in keys):
                self.convert(functools.partial(_joined, variable, keys), variable, spill)

    def match(self, name_fn: matching.NameFn | None) -> None:
        """Looks for the other variables in the file."""
        rest = [each for each in self.variables if each not in self._keys]
        self._match = found = matching.match(rest, self.file, name_fn, self.layout)
        self._keys.update({variable: [key] for variable, key in found.keys.items()})
        self.missing = {variable: found.keys[variable] for variable in found.missing}
        self.faults += found.faults
        for variable, turn in found.turns.items():
            key = found.keys[variable]
            read = functools.partial(self.file.read, key)
            self.assignments[variable] = Assignment(
                variable, read, self.file.dtypes[key], turn, key
            )

    def compare_getters(self, must_agree: bool) -> None:
        """Notes the getters that only one side has, or that have other settings."""

        def is_given(variable: WholeVariable) -> bool:
            return variable in self._keys and variable not in self.missing

        found = getter_check.compare(self.variables, self.file, self.record, self._keys, is_given)
        self._getters = found
        for weight, getters in found.added.items():
            if weight in self.assignments:
                self.assignments[weight].getters = getters
            for companion in (each for getter in getters for each in getter.companions):
                self.missing.pop(companion, None)
        if must_agree and found.faults:
            self.faults[:0] = found.faults
            self._advice.append(
                "Give the module the getters that the file was saved with, or save "
                "effective_weights(module) instead. check_getters=False loads the numbers anyway"
                + (", with strict=False for the missing ones." if self.missing else ".")
            )

    def refuse_trained_adapters(self, session: tf.compat.v1.Session | None) -> None:
        """Refuses to load a whole model beneath a trained adapter, which would change outputs."""
        if self.record and self.record.is_partial:
            return
        faults = [
            f"{weight.path!r} has a trained adapter, and the file has none"
            for weight, getters in self._getters.added.items()
            if weight in self.assignments
            and any(getter_check.is_trained_adapter(each, session) for each in getters)
        ]
        if faults:
            self.faults += faults
            self._advice.append(
                "The outputs would differ from the saved model's. Load into a module without that "
                "adapter, or pass check_getters=False to keep it on top of these weights."
            )

    def refuse_unknown_layout(self) -> None:
        """Refuses a square kernel from PyTorch, whose shape cannot show whether to transpose it."""
        for each in self._match.turns if self._torch_evidence else ():
            shape, key = self._match.turns[each].ours, self._match.keys[each]
            if layouts.depends_on_layout(each.path, shape, each.role, len(each.layers)):
                self.faults.append(f"{key!r} {shape} fits {each.path!r} both turned and as it is")

    def refuse_scrambled_tables(self) -> None:
        """Refuses a table saved with another "mod" partitioning, which orders rows differently."""
        if self.record is None or self.record.dealt is None:
            return
        faults = [
            f"{key!r} was saved with its ids dealt to {saved} part(s), but {each.path!r} deals "
            f"them to {each.dealt_parts}, so the ids would get each other's vectors"
            for each, key in self._match.keys.items()
            if each in self.assignments
            and (saved := self.record.dealt.get(key, 1)) != each.dealt_parts
        ]
        if faults:
            self.faults += faults
            self._advice.append(
                "Give the Embed the partitioner and partition_strategy that it was saved with. "
                "embed(tf.range(embed.vocab_size)) is then its table in the order of the ids."
            )

    def require(self, strict: bool, has_name_fn: bool) -> None:
        """Decides which missing variables and unused keys are errors."""
        if self.record and self.record.is_partial and self.assignments:
            self.missing = {}
            unused = [key for key in self._unused() if key.startswith(tuple(self._match.prefixes))]
            if strict and unused and not has_name_fn and not self.faults:
                self.faults += [self._unused_key_fault(key) for key in unused[:_MOST_CAUSES]]
                self._advice.append("strict=False loads the others.")
        if strict and not self.faults and not self.missing:
            self._require_whole_layers()

    def _require_whole_layers(self) -> None:
        """Refuses to load a layer and drop the bias or scale that the file has for it."""
        # Where the caller skips a variable or makes up its value, the file's may be left over.
        by_hand = {layouts.layer_of(x.path) for x in self.variables if not self._keys.get(x)}
        loaded = {
            layouts.layer_of(key)
            for variable in self.assignments
            if layouts.layer_of(variable.path) not in by_hand
            for key in self._keys[variable]
            # A flat key such as `fc1_w` does not show which others belong to its layer.
            if layouts.layer_of(key) or key in layouts.torch_spellings(naming.leaf(variable.path))
        }
        dropped = [
            key
            for key in self._unused()
            if layouts.layer_of(key) in loaded
            and key not in self._getters.companions
            and layouts.is_part_of_a_layer(key, self.file)
        ]
        self.faults += [self._unused_key_fault(key) for key in dropped[:_MOST_CAUSES]]
        if dropped:
            self._advice.append(
                "The rest of that layer is loaded, so it would give other outputs. Construct it as "
                "the saved one was, such as with use_bias=True or scale=True. strict=False loads "
                "the rest anyway."
            )

    def _unused(self) -> list[str]:
        used = {key for keys in self._keys.values() for key in keys}
        return [key for key in self.file if key not in used]

    def _unused_key_fault(self, key: str) -> str:
        shapes = {each.path: each.shape for each in self.variables}
        return (
            f"{key!r} {self.file.shapes[key]} in the file has no variable; in the module "
            f"{nearest(key, shapes)}"
        )

    def error(self, owner: str, missing: Mapping[WholeVariable, str]) -> ValueError:
        """The error that lists the faults and the missing keys."""
        causes = self.faults[:_MOST_CAUSES]
        for variable, key in itertools.islice(missing.items(), _MOST_CAUSES - len(causes)):
            causes.append(
                f"{variable.path!r} is missing: there is no {key!r}; "
                f"{nearest(key, self.file.shapes)}, and the variable has shape {variable.shape}"
            )
        if rest := len(self.faults) + len(missing) - len(causes):
            causes.append(f"and {rest} more")
        advice, unused = self._advice, sorted(self._unused())
        if "_CHECKPOINTABLE_OBJECT_GRAPH" in self.file:
            advice = ["The file is object-based: restore it with tf.train.Checkpoint."]
        elif missing and unused:
            more = f" and {len(unused) - _MOST_UNUSED} more" if len(unused) > _MOST_UNUSED else ""
            shown = listing(unused[:_MOST_UNUSED], self.file.shapes)
            advice = [f"No variable took {shown}{more}.", *advice]
        heading = f"Cannot load {self.file.path} into {owner}; no variable was changed:"
        return ValueError("\n".join(["\n  ".join([heading, *causes]), *advice]))


def _joined(
    variable: WholeVariable, keys: list[str], path: str, file: Mapping[str, np.ndarray]
) -> np.ndarray:
    part_sizes = zip(variable.parts[0].shape, variable.shape, strict=True)
    axis = next((axis for axis, (part, whole) in enumerate(part_sizes) if part != whole), 0)
    return np.concatenate([file[key] for key in keys], axis)
