"""Records a few answers of real models for real_model.py. Run it as record.py is run."""

import numpy as np
import torch
import transformers as hf
from real_inputs import CASES, picture, sample_of
from record import RECORDED
from record_tasks import outputs_of
from sentence_transformers import SentenceTransformer

TEXTS = ["The lighthouse on Skye has guided ships into Portree since 1857.", "Fog again."]
READERS = {
    "bert": hf.AutoModelForTokenClassification,
    "distilbert": hf.AutoModelForSequenceClassification,
    "t5": hf.AutoModelForSeq2SeqLM,
    "vit": hf.AutoModelForImageClassification,
    "xlm-roberta": hf.AutoModelForMaskedLM,
}


def answers(name, task):
    model_type = hf.AutoConfig.from_pretrained(name).model_type
    inputs = {}
    if model_type != "vit":
        batch = hf.AutoTokenizer.from_pretrained(name)(TEXTS, padding=True, return_tensors="np")
        inputs = {"ids": batch.input_ids, "mask": batch.attention_mask}
    if model_type == "t5":
        inputs["decoder_ids"] = np.pad(inputs["ids"][:, :3], [(0, 0), (1, 0)])
    if task == "embedding":
        return inputs | {"outputs": SentenceTransformer(name).encode(TEXTS)}
    model = READERS[model_type].from_pretrained(name, dtype=torch.float32)
    outputs = outputs_of(model, inputs or {"images": picture()})
    return inputs | {"outputs": sample_of(outputs.numpy())}


if __name__ == "__main__":
    (RECORDED / "real").mkdir(exist_ok=True)
    for name, task in CASES.items():
        np.savez_compressed(RECORDED / "real" / name.partition("/")[2], **answers(name, task))
