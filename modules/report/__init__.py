"""Tables and drawings of what a module does with an input."""

from .drawing import to_dot
from .table import summary

__all__ = ["summary", "to_dot"]
