"""Models and adapters in the files that transformers and PEFT write."""

from .loading import from_pretrained
from .peft_loading import from_peft
from .peft_saving import save_peft

__all__ = ["from_pretrained", "from_peft", "save_peft"]
