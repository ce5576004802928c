"""Has PEFT write tiny random adapters that hold whole layers, with their answers.

Run it as record.py is run, after record_tasks.py. It adds the folders that recorded/adapters/
lacks. Each adapter is for the model without a task in recorded/tasks/, loaded with a new head.
"""

import json

import numpy as np
import peft
import torch
import transformers as hf
from record import RECORDED, randomise
from record_tasks import ENDINGS, TYPES, inputs_for, outputs_of

TASK_TYPES = {
    "classification": "SEQ_CLS",
    "token-classification": "TOKEN_CLS",
    "question-answering": "QUESTION_ANS",
}
# By "type/task", the settings of the adapter.
ADAPTERS = {
    "bert/classification": {"target_modules": ["query", "pooler.dense"], "bias": "all"},
    "bert/token-classification": {"target_modules": ["value"], "modules_to_save": ["LayerNorm"]},
    "bert/masked-lm": {"target_modules": ["key", "transform.dense"], "bias": "all"},
    "distilbert/classification": {"target_modules": ["q_lin"], "bias": "lora_only"},
    "roberta/classification": {"target_modules": ["dense"], "use_dora": True},
    "roberta/question-answering": {"target_modules": ["query"]},
    "gpt2/classification": {
        "target_modules": ["c_attn"],
        "modules_to_save": ["c_fc"],
        "fan_in_fan_out": True,
    },
    "llama/classification": {"target_modules": ["q_proj"]},
    "llama/default": {"target_modules": ["v_proj"], "modules_to_save": ["embed_tokens", "lm_head"]},
    "qwen2/default": {
        "target_modules": ["q_proj"],
        "modules_to_save": ["embed_tokens"],
        "ensure_weight_tying": True,
    },
    "vit/classification": {
        "target_modules": ["q_proj", "fc2"],
        "modules_to_save": ["classifier", "embeddings"],
        "task_type": None,
    },
    "resnet/classification": {
        "target_modules": ["embedder.convolution"],
        "modules_to_save": ["classifier"],
        "task_type": None,
    },
    "t5/classification": {
        "target_modules": ["q"],
        "modules_to_save": ["classification_head"],
    },
}


def base_for(name):
    """The base model. A masked-lm head cannot be made new, so it comes from that task's file."""
    model_type, task = name.split("/")
    start, default, _ = TYPES[model_type]
    endings = [x for x in ENDINGS.get(task, [default]) if hasattr(hf, start + x)]
    folder = RECORDED / "tasks" / model_type / (task if task == "masked-lm" else "default")
    labels = {"num_labels": 4} if "classification" in task else {}
    model = getattr(hf, start + endings[0]).from_pretrained(folder, **labels)
    model.name_or_path = model.config.name_or_path = ""
    return model


def record(folder, name, settings):
    torch.manual_seed(0)
    task = name.partition("/")[2]
    settings = {"r": 2, "lora_alpha": 3, "task_type": TASK_TYPES.get(task), **settings}
    model = peft.get_peft_model(base_for(name), peft.LoraConfig(**settings)).eval()
    randomise((key, x) for key, x in model.named_parameters() if x.requires_grad)
    model.save_pretrained(folder)
    (folder / "README.md").unlink()
    config = json.loads((folder / "adapter_config.json").read_text())
    (folder / "adapter_config.json").write_text(json.dumps(config) + "\n")
    inputs = inputs_for(model.config, task)
    outputs = outputs_of(model.get_base_model(), inputs)
    np.savez_compressed(folder / "answers.npz", **inputs, outputs=outputs)


if __name__ == "__main__":
    for name, settings in ADAPTERS.items():
        if not (RECORDED / "adapters" / name / "answers.npz").exists():
            record(RECORDED / "adapters" / name, name, settings)
