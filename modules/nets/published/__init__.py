"""Models and adapters in the files that transformers and PEFT write."""

from typing import TYPE_CHECKING

from ... import _on_demand

if TYPE_CHECKING:
    from .loading import from_pretrained
    from .peft_loading import load_peft
    from .peft_saving import save_peft

_on_demand.defer_imports()

__all__ = ["from_pretrained", "load_peft", "save_peft"]
