"""Modules that compute one step of a network."""

from .. import _on_demand

_on_demand.defer_imports()
