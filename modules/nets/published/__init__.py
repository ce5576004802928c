"""Models and adapters in the files that transformers and PEFT write."""

from .loading import from_pretrained
from .model_type import Head, ModelType
from .peft_loading import from_peft
from .peft_saving import save_peft
from .registry import register_model_type
from .saving import save_pretrained
from .settings import Settings

__all__ = [
    "Head",
    "ModelType",
    "Settings",
    "from_peft",
    "from_pretrained",
    "register_model_type",
    "save_peft",
    "save_pretrained",
]
