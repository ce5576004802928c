"""Ways to change how any module runs."""

from .. import _on_demand

_on_demand.defer_imports()
