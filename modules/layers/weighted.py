"""The base of modules that take dicts of initializers, partitioners and regularizers."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from .._core import fast_path
from .._core.hints import (
    Argument,
    CustomGetter,
    DTypeLike,
    Initializer,
    ShapeLike,
    TensorLike,
    Weight,
)
from .._core.roles import Role
from .._core.signatures import assignable
from ..base import AbstractModule
from . import checks, tied_weights

ByKey = Mapping[str, Any] | None


class WeightedModule(AbstractModule):
    """Checks the three dicts against `keys`, and applies them to the weights of those names."""

    _weight_attributes: ClassVar[Mapping[str, tied_weights.WeightAttribute]] = {}  # By key.

    def __init__(
        self,
        *,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        keys: Iterable[str] | None = None,
        custom_getter: CustomGetter = None,
        name: str | None = None,
    ) -> None:
        super().__init__(custom_getter=custom_getter, name=name)
        keys = set(self.get_possible_initializer_keys() if keys is None else keys)
        owner = self.scope_name
        self.possible_keys = keys
        self._initializers = checks.check_callables("initializers", initializers, keys, owner)
        self._partitioners = checks.check_callables("partitioners", partitioners, keys, owner)
        self._regularizers = checks.check_callables("regularizers", regularizers, keys, owner)

    def _weight(
        self,
        key: str,
        role: str | Role | None,
        shape: ShapeLike,
        dtype: DTypeLike,
        default_initializer: Initializer | TensorLike = None,
        **options: Argument,
    ) -> Weight:
        """The variable called `key`, made with what the user gave for that key."""
        weight = fast_path.known_variable(self._initialized_scope(), key, shape, dtype)
        if weight is None:
            weight = self.add_variable(
                key,
                shape,
                dtype,
                initializer=self._initializers.get(key, default_initializer),
                regularizer=self._regularizers.get(key),
                partitioner=self._partitioners.get(key),
                role=role,
                **options,
            )
        if attribute := self._weight_attributes.get(key):
            self.__dict__.pop(attribute.name, None)  # What a subclass assigned is out of date.
            tied_weights.remember(self, key, weight)
        return weight

    def _present_weight(self, key: str) -> Weight:
        """For a public property: the weight called `key`, as the getters give it now."""
        self._ensure_is_connected()
        weight = tied_weights.present_weight(self, key)
        if weight is None and (attribute := self._weight_attributes.get(key)):
            return attribute.assigned(self, key)  # A subclass has made it under another name.
        return weight

    def _weight_options(self) -> dict[str, Any]:
        """The three dicts as keyword arguments, for a child, clone or transpose."""
        return {
            "initializers": self._initializers,
            "partitioners": self._partitioners,
            "regularizers": self._regularizers,
        }

    @assignable
    def initializers(self) -> dict[str, Any]:
        """The initializers that the module was given."""
        return self._initializers

    @assignable
    def partitioners(self) -> dict[str, Any]:
        """The partitioners that the module was given."""
        return self._partitioners

    @assignable
    def regularizers(self) -> dict[str, Any]:
        """The regularizers that the module was given."""
        return self._regularizers
