"""The built-in types. Each file describes those that one architecture serves.

The defaults are those that transformers assumes for a setting that `config.json` leaves out.
"""

from . import bert, gpt2, llama, resnet, t5, vit

BUILT_IN = [
    *bert.TYPES,
    *gpt2.TYPES,
    *llama.TYPES,
    *resnet.TYPES,
    *t5.TYPES,
    *vit.TYPES,
]
