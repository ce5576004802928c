"""What real_model.py and the script that records its answers share."""

import numpy as np

CASES = {
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "classification",
    "dslim/bert-base-NER": "token-classification",
    "FacebookAI/xlm-roberta-base": "masked-lm",
    "google/vit-base-patch16-224": "classification",
    "google/flan-t5-small": None,
    "sentence-transformers/all-MiniLM-L6-v2": "embedding",
}


def picture():
    """Waves of another length in each colour, and the same picture upside down."""
    rows, columns, colours = np.ogrid[:224, :224, 1:4]
    waves = np.float32(np.sin(rows * colours / 20) * np.cos(columns / 9 + colours))
    return np.stack([waves, waves[::-1]])


def sample_of(outputs):
    """At most 400 or so entries of the last axis, which keeps the recorded files small."""
    return outputs[..., :: max(outputs.shape[-1] // 200, 1)]
