"""Modules in other libraries."""

from .. import _on_demand

_on_demand.defer_imports()
