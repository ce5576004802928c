"""A module's variables as a file stores them: one key each, with partitions joined."""

import dataclasses
import re
from collections.abc import Hashable

import tensorflow as tf

from .. import errors
from .._core import naming, roles, variables
from .._core.private_tf import tf_variables
from .._core.store import StoredVariable
from ..base import AbstractModule
from ..custom_getters.applied import Applied, applied_to
from .sources import Shape


@dataclasses.dataclass(eq=False)
class WholeVariable:
    """A variable, with all its parts if it is partitioned.

    Attributes:
        path: Its key.
        full_name: Its name in TensorFlow.
        name: Its key in Sonnet 1's files and in early ones of ours: the name relative to the
            module, or the full name of a variable from elsewhere.
        getters: The getters that were applied to it, each with its own variables.
    """

    path: str
    full_name: str
    name: str
    parts: list[tf.Variable]
    stored: StoredVariable | None
    getters: list["Getter"] = dataclasses.field(default_factory=list)

    @property
    def shape(self) -> Shape:
        """The shape of the whole."""
        first = self.parts[0]
        if not first.shape.is_fully_defined() and hasattr(first, "numpy"):
            return tuple(first.numpy().shape)
        return tuple(tf_variables.slice_of(first)[0])

    @property
    def dtype(self) -> tf.DType:
        """The type that it is stored in."""
        return self.parts[0].dtype.base_dtype

    @property
    def role(self) -> roles.Role:
        """Its declared role, or a guess."""
        if self.stored is not None and self.stored.role is not None:
            return self.stored.role
        return roles.guess(self.full_name, True, len(self.shape) - len(self.layers))

    @property
    def companions(self) -> list["WholeVariable"]:
        """The variables of its getters."""
        return [each for getter in self.getters for each in getter.companions]

    @property
    def dealt_parts(self) -> int:
        """How many partitions a table with the "mod" strategy has. With 1, row `i` is id `i`."""
        return 1 if self.stored is None else self.stored.dealt_parts

    @property
    def layers(self) -> Shape:
        """In a `LayerStack`, the sizes of the leading axes that count the layers."""
        return () if self.stored is None else self.stored.layers


@dataclasses.dataclass(eq=False)
class Getter:
    """An applied getter, with those of its variables that the module has."""

    applied: Applied
    companions: list[WholeVariable]
    zero_when_idle: WholeVariable | None


def whole_variables(module: AbstractModule) -> list[WholeVariable]:
    """All the variables of a connected module but the local ones, in order of path."""
    if not isinstance(module, AbstractModule):
        raise TypeError(
            f"Weights are loaded into and saved from a module, but got {module!r}. "
            "Wrap a function in snt.Module, in place of a template."
        )
    local = {id(v) for v in module.get_all_variables(tf.compat.v1.GraphKeys.LOCAL_VARIABLES)}
    all_stored = variables.stored_variables(module._initialized_scope().record)
    stored_by_part = {id(part): stored for stored in all_stored for part in stored.parts}
    found: dict[Hashable, WholeVariable] = {}
    for path, variable in variables.by_path(module).items():
        if id(variable) in local:
            continue
        stored, whole_name = (
            stored_by_part.get(id(variable)),
            tf_variables.partitioned_name(variable),
        )
        identity = stored or whole_name or id(variable)
        if identity not in found:
            full_name = whole_name or naming.without_index(variable.name)
            name = naming.relative(full_name, module.scope_name) or full_name
            path = re.sub(r"/part_\d+$", "", path) if whole_name else path
            found[identity] = WholeVariable(path, full_name, name, [], stored)
        found[identity].parts.append(variable)
    for weight, getters in applied_to(module).items():
        for each in getters if weight in found else ():
            companions = [found[stored] for stored in each.companions if stored in found]
            found[weight].getters.append(Getter(each, companions, found.get(each.zero_when_idle)))
    return list(found.values())


def session_for(module: AbstractModule) -> tf.compat.v1.Session | None:
    """The session that has the module's variables, or None if they are eager."""
    if module.graph is None and tf.executing_eagerly():
        return None
    session = tf.compat.v1.get_default_session()
    if session is None or session.graph is not module.graph:
        raise errors.NotSupportedError(
            f"The weights of {module.scope_name} can be loaded and saved "
            + (
                "in a session on its graph. Do it inside `with session.as_default():`."
                if module.graph
                else "eagerly. Do it outside the function or graph."
            )
        )
    return session
