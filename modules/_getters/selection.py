"""The selector: choosing variables by name, role or module class, for routing and for files."""

import dataclasses
import difflib
import functools
import re
import types
import weakref
from collections.abc import Callable, Collection, Iterable
from typing import TypeAlias

import tensorflow as tf

from .._core import naming, roles, variables
from .._core.fingerprints import Comparable
from .._core.holdings import HasScope
from .._core.pickling import Picklable
from .._core.private_tf import tf_variables
from .._core.store import ModuleRecord, StoredVariable

_names_of_classes: weakref.WeakKeyDictionary[type, frozenset[str]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True, repr=False)
class Selector(Comparable, Picklable, kind="selector"):
    """Picks the variables that meet all of its conditions.

    Attributes:
        pattern: It has to match from the start of the name, but not to its end.
        relative_to: The scope whose name is left out of the variable's; or a function from the
            full name to the one to match.
        anywhere: Whether the match may start anywhere in the name.
        roles: If there are any, the variable has to have one of them.
        classes: If there are any, the variable has to lie in a module of one of them.
        whole_numbers: Whether a match may neither start nor end between two digits, so that
            `linear_1` does not take `linear_10`. Files of Sestet 0.1 lack the field.
    """

    pattern: re.Pattern[str]
    relative_to: str | Callable[[str], str] = ""
    anywhere: bool = False
    roles: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    whole_numbers: bool = False

    def _compared_fields(self) -> dict[str, object]:
        return {**vars(self), "relative_to": None}  # Each block of `use_getter` has its own.

    def shorten(self, name: str) -> str:
        """The part of a full name that the pattern is matched against."""
        if callable(self.relative_to):
            return self.relative_to(name)
        return naming.relative(name, self.relative_to) or name

    def picks(self, name: str, role: str = "", classes: Collection[str] = ()) -> bool:
        """Whether the variable of this full name is selected."""
        pattern = _with_whole_numbers(self.pattern) if self.whole_numbers else self.pattern
        match = pattern.search if self.anywhere else pattern.match
        return (
            (not self.roles or role in self.roles)
            and (not self.classes or any(each in classes for each in self.classes))
            and bool(match(self.shorten(name)))
        )

    def complaint(self, names: Iterable[str], what: str = "variable") -> str:
        """An error message: it picks none of `names`, and these are the nearest."""
        names = sorted(set(names))
        text = re.sub(r"\.[*+]|[\\^$]", "", self.pattern.pattern)
        further_in = [
            name for name in names if text and _with_whole_numbers(self.pattern).search(name)
        ]
        nearest = further_in[:5] or difflib.get_close_matches(text, names, n=5, cutoff=0)
        complaint = f"{self!r} matches no {what}; the nearest names are {nearest}."
        if further_in and not (self.anywhere or self.roles or self.classes):
            return f"{complaint} A pattern has to match from the start: begin it with '.*'."
        return complaint

    def __repr__(self) -> str:
        if not (self.roles or self.classes):
            return repr(self.pattern.pattern)
        parts = [repr(self.pattern.pattern)] if self.pattern.pattern else []
        parts += [f"role={role!r}" for role in self.roles]
        parts += [f"module={name.rpartition('.')[2]}" for name in self.classes]
        return f"select({', '.join(parts)})"


@functools.lru_cache(maxsize=512)
def _with_whole_numbers(pattern: re.Pattern[str]) -> re.Pattern[str]:
    """A pattern that matches what `pattern` does, unless that cuts a number in two."""
    not_between_digits = r"(?!(?<=\d)\d)"
    body = re.sub(r"^(\(\?[a-zA-Z]+\))+", "", pattern.pattern)  # These are in `flags` too.
    end_of_comment = "\n" if pattern.flags & re.VERBOSE else ""
    whole = f"{not_between_digits}(?:{body}{end_of_comment}){not_between_digits}"
    return re.compile(whole, pattern.flags)


Selection: TypeAlias = str | re.Pattern[str] | type | Selector
Key: TypeAlias = Selection | types.EllipsisType  # Of a dict of getters.


def select(
    pattern: str | re.Pattern[str] = "",
    *,
    role: str | Iterable[str] = (),
    module: type | Iterable[type] = (),
) -> Selector:
    """Picks variables, by path, role or module class.

    Use the result as a key in a dict of getters, or as the `select` of `variables_by_path`,
    `save_weights` or `collect_activations`. A variable has to meet all conditions that are given.
    In a dict of getters, the pattern is searched in the same name that a plain key is matched
    against.

    A variable that was created without a role, as by `get_variable`, gets the first of these that
    fits:

    - State, if it was asked for with `trainable=False` and is not called `w`, `b`, `w_*`, `b_*`,
      `beta`, `gamma` or `embeddings`.
    - Scale, if it is called `gamma`.
    - Bias, if it is a vector or a scalar, or is called `b`, `bias`, `beta` or `initial_state_N`.
    - Embedding, if it is called `embeddings`.
    - Kernel, otherwise.

    Args:
        pattern: A regular expression, which may match anywhere in the variable's path. A match
            does not count if it cuts a number in two: `linear_1` does not pick `linear_10/w`.
        role: One or more of `"kernel"`, `"embedding"`, `"bias"`, `"scale"` and `"state"`.
        module: One or more classes. The variable lies in a module of one, at any depth.

    >>> frozen_biases = {snt.select(role="bias"): snt.custom_getters.non_trainable}
    >>> mlp = snt.nets.MLP([4, 1], custom_getter=frozen_biases)
    >>> _ = mlp(tf.ones([1, 3]))
    >>> [v.name for v in mlp.trainable_variables]
    ['mlp/linear_0/w:0', 'mlp/linear_1/w:0']
    """
    kinds = (role,) if isinstance(role, str) else tuple(role)
    classes = tuple(module) if isinstance(module, list | tuple | set) else (module,)
    if unknown := [kind for kind in kinds if kind not in roles.KINDS]:
        raise ValueError(f"select: role must be among {roles.KINDS}, but got {unknown[0]!r}.")
    for cls in classes:
        if not (isinstance(cls, type) and issubclass(cls, HasScope)):
            raise TypeError(f"Variables are selected by a Sestet module's class, but got {cls!r}.")
    names = tuple(map(_class_name, classes))
    return Selector(_compiled(pattern), "", True, kinds, names, whole_numbers=True)


def as_selector(given: object, anywhere: bool = False) -> Selector:
    """The selector for a pattern, a class or a selector. `anywhere` is for a bare pattern."""
    if isinstance(given, Selector):
        return given
    if isinstance(given, type):
        return select(module=given)
    return Selector(_compiled(given), anywhere=anywhere, whole_numbers=True)


def from_argument(given: object, argument: str = "select") -> Selector:
    """The selector for an argument of a public function. A bare pattern may match anywhere."""
    if not isinstance(given, str | re.Pattern | type | Selector):
        raise TypeError(
            f"{argument} must be a regular expression, a module class or snt.select(...), but got "
            f"{given!r}."
        )
    try:
        return as_selector(given, anywhere=True)
    except re.error as error:
        raise ValueError(f"{argument}={given!r} is no regular expression: {error}.") from None


def selected(
    owner: HasScope, select: Selection, by_path: dict[str, tf.Variable]
) -> dict[str, tf.Variable]:
    """Those of a module's variables that `select` picks. It is an error if there are none.

    The parts of a partitioned variable go together, by the path of the whole.
    """
    selector, record = from_argument(select), owner._module_scope.record
    classes = _classes_by_variable(record)
    stored_by_part = {id(part): each for each in classes if each for part in each.parts}
    chosen = {}
    for path, variable in by_path.items():
        stored, is_part = stored_by_part.get(id(variable)), tf_variables.partitioned_name(variable)
        whole_path = re.sub(r"/part_\d+$", "", path) if is_part else path
        if selector.picks(whole_path, role_of(variable, stored), classes[stored]):
            chosen[path] = variable
    if not chosen:
        what = f"variable of {record.scope_name}"
        raise ValueError(f"select={selector.complaint(by_path, what)}")
    return chosen


def role_of(variable: tf.Variable, stored: StoredVariable | None) -> str:
    """The role by which a variable that exists is selected: the declared one, or else a guess."""
    if stored is not None and stored.role is not None:
        return stored.role.kind
    name = tf_variables.partitioned_name(variable) or naming.without_index(variable.name)
    rank = variable.shape.rank
    rank = rank - len(stored.layers) if rank and stored is not None else rank
    return roles.guess(name, True, rank).kind


def _compiled(pattern: object) -> re.Pattern[str]:
    if not isinstance(pattern, str | re.Pattern):
        raise TypeError(
            "Variables are selected by a regular expression, a module class or snt.select(...), "
            f"but got {pattern!r}."
        )
    return re.compile(pattern)


def _class_name(cls: type) -> str:
    cls = vars(cls).get("_original", cls)  # `sonnet1.Linear` selects what `sestet.Linear` does.
    return f"{cls.__module__}.{cls.__qualname__}"


def class_names(cls: type) -> frozenset[str]:
    """The names of a class and its bases. Unlike a local class, its name can be pickled."""
    if cls not in _names_of_classes:
        _names_of_classes[cls] = frozenset(map(_class_name, cls.__mro__))
    return _names_of_classes[cls]


def classes_around(root: ModuleRecord) -> dict[ModuleRecord, frozenset[str]]:
    """For each module that `root` uses, the classes of the modules on the ways to it."""
    found = {record: record.classes for record in variables.used_by(root)}
    pending = list(found)
    for caller in pending:
        for callee in caller.callees:
            if not found[caller] <= found[callee]:
                found[callee] |= found[caller]
                pending.append(callee)
    return found


def _classes_by_variable(root: ModuleRecord) -> dict[StoredVariable | None, frozenset[str]]:
    """The same for each variable that those modules use."""
    found: dict[StoredVariable | None, frozenset[str]] = {None: root.classes}
    for record, around in classes_around(root).items():
        for stored in record.variables.values():
            found[stored] = found.get(stored, around) | around
    return found
