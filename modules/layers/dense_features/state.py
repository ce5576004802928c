"""Where columns keep their variables and look-up tables."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ..._core.hints import Argument, DTypeLike, Initializer, Weight
from ..._core.pickling import Picklable
from ..._core.private_tf import tf_graphs, tf_variables
from ..._core.store import Members, ScopeNode
from . import _tf_columns
from .columns import Columns, scope_name

_RESOURCES_KEY = "resources:"  # No column's scope can have this name.


class _Resources(Picklable, Members, kind="look-up tables"):
    """Look-up tables by graph, column and name, where SavedModel finds them.

    A copy of the module shares them. A pickle cannot hold them, and the columns make them again.
    """

    def __init__(self) -> None:
        super().__init__()
        self.by_key: dict[tuple[Any, Any, str], Any] = {}

    def __deepcopy__(self, memo: dict[int, object]) -> "_Resources":
        return self

    def __getstate__(self) -> dict[str, object]:
        return {}

    def _set_fields(self, fields: dict[str, object]) -> None:
        _Resources.__init__(self)


class State(_tf_columns.StateManager):
    """What the columns see of their module during one call.

    Args:
        columns: The module's columns.
        add_variable: Gets a variable through the module's getters.
        node: The module's part of its store. Tables are kept there, beside the variables, so that
            a module that is constructed anew in each call of its parent finds them again.
    """

    def __init__(
        self, columns: Columns, add_variable: Callable[..., Weight], node: ScopeNode
    ) -> None:
        self._requests = columns.requests
        self._add_variable = add_variable
        self._node = node
        self._graph = tf_graphs.outermost_graph()
        self._read: dict[str, Weight] = {}

    def read(self, owner_name: str, name: str, **options: Argument) -> Weight:
        """A variable in the scope of `owner_name`. The getters run once in a call."""
        path = f"{scope_name(owner_name)}/{name}"
        if path not in self._read:
            self._read[path] = self._add_variable(path, **options)
        return self._read[path]

    def create_variable(
        self,
        feature_column: _tf_columns.FeatureColumn,
        name: str,
        shape: Sequence[int],
        dtype: DTypeLike | None = None,
        trainable: bool = True,
        use_resource: bool = True,
        initializer: Initializer | None = None,
    ) -> Weight:
        """Makes a column's variable, and notes how for later calls."""
        request = {"shape": shape, "dtype": dtype, "initializer": initializer}
        self._requests[feature_column.name, name] = {**request, "trainable": trainable}
        return self.get_variable(feature_column, name)

    def get_variable(self, feature_column: _tf_columns.FeatureColumn, name: str) -> Weight:
        """A variable that the column has created."""
        request = self._requests.get((feature_column.name, name))
        if request is None:
            raise ValueError(
                f"The column {feature_column.name!r} has no variable {name!r}. Make it in the "
                "column's create_state, with state_manager.create_variable."
            )
        return self.read(feature_column.name, name, **request)

    def add_resource(
        self, feature_column: _tf_columns.FeatureColumn, name: str, resource: object
    ) -> None:
        """Keeps a column's table, or other object, for later calls."""
        if _RESOURCES_KEY not in self._node.members:
            self._node.add(_RESOURCES_KEY, _Resources())
        resources = self._node.members[_RESOURCES_KEY]
        resources.by_key[self._graph, feature_column, name] = resource
        saved = _tf_columns.part_to_save(resource)
        if isinstance(saved, tf_variables.Trackable):
            with tf.init_scope():
                resources.add(scope_name(f"{feature_column.name}.{name}"), saved)

    def has_resource(self, feature_column: _tf_columns.FeatureColumn, name: str) -> bool:
        """Whether the column has added a resource of this name."""
        resources = self._node.members.get(_RESOURCES_KEY)
        return resources is not None and (self._graph, feature_column, name) in resources.by_key

    def get_resource(self, feature_column: _tf_columns.FeatureColumn, name: str) -> object:
        """A resource that the column has added."""
        if not self.has_resource(feature_column, name):
            raise ValueError(f"The column {feature_column.name!r} has no resource {name!r}.")
        return self._node.members[_RESOURCES_KEY].by_key[self._graph, feature_column, name]
