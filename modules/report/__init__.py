"""Tables and drawings of what a module does with an input."""

from typing import TYPE_CHECKING

from .. import _on_demand

if TYPE_CHECKING:
    from .drawing import to_dot
    from .table import summary

_on_demand.defer_imports()

__all__ = ["summary", "to_dot"]
