"""One file for each format, with its reader and its writer."""

from ... import _on_demand

_on_demand.defer_imports()
