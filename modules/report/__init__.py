"""Tables and drawings of what a module does with an input."""

from .. import _on_demand
from .drawing import to_dot
from .table import summary

_on_demand.offer_files(__name__)

__all__ = ["summary", "to_dot"]
