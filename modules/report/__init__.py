"""Tables and drawings of what a module does with an input."""

from .drawing import to_dot
from .table import summary
from .variable_tables import (
    count_variables_by_type,
    format_variable_map,
    format_variables,
    log_variables,
    summarize_variables,
)

__all__ = [
    "count_variables_by_type",
    "format_variable_map",
    "format_variables",
    "log_variables",
    "summarize_variables",
    "summary",
    "to_dot",
]
