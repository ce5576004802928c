"""Modules in other libraries."""

from .. import _on_demand

_on_demand.offer_files(__name__)
