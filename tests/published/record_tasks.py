"""Has transformers write a tiny random model for every type and task, with its answers.

Run it as record.py is run. It adds the folders that recorded/tasks/ lacks.
"""

import numpy as np
import torch
import transformers as hf
from record import PICTURES, RECORDED, RESNET, SIZES, randomise

LENGTHS, END = [7, 4, 2], 2
TEXT = SIZES | {"num_hidden_layers": 1, "vocab_size": 31, "bos_token_id": None, "eos_token_id": END}
ENCODER = TEXT | {"max_position_embeddings": 11}
DECODER = TEXT | {"num_key_value_heads": 1, "pad_token_id": 0}
T5 = {"d_model": 8, "d_kv": 3, "d_ff": 12, "num_layers": 1, "num_heads": 2, "vocab_size": 31}
SHARED = {"hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size"}

# The start of the classes' names, the end of the one that is read without a task, and the settings.
TYPES = {
    "bert": ("Bert", "Model", ENCODER),
    "distilbert": (
        "DistilBert",
        "Model",
        {x: TEXT[x] for x in SHARED} | {"hidden_dim": 12, "max_position_embeddings": 11},
    ),
    "roberta": ("Roberta", "Model", ENCODER | {"type_vocab_size": 1, "hidden_act": "relu"}),
    "xlm-roberta": ("XLMRoberta", "Model", ENCODER | {"tie_word_embeddings": False}),
    "gpt2": (
        "GPT2",
        "LMHeadModel",
        {x: TEXT[x] for x in TEXT if x != "intermediate_size"}
        | {"n_positions": 24, "pad_token_id": 0},
    ),
    "llama": ("Llama", "ForCausalLM", DECODER),
    "mistral": ("Mistral", "ForCausalLM", DECODER | {"sliding_window": 3}),
    "qwen2": ("Qwen2", "ForCausalLM", DECODER | {"tie_word_embeddings": True}),
    "qwen3": ("Qwen3", "ForCausalLM", DECODER | {"head_dim": 6}),
    "t5": (
        "T5",
        "ForConditionalGeneration",
        T5 | {"eos_token_id": END, "decoder_start_token_id": 0},
    ),
    "vit": ("ViT", "Model", SIZES | {"num_hidden_layers": 1, "image_size": 8, "patch_size": 4}),
    "resnet": (
        "ResNet",
        "Model",
        {x: RESNET[x] for x in ("embedding_size", "hidden_sizes", "depths")},
    ),
}
ENDINGS = {
    "classification": ["ForSequenceClassification", "ForImageClassification"],
    "token-classification": ["ForTokenClassification"],
    "question-answering": ["ForQuestionAnswering"],
    "masked-lm": ["ForMaskedLM"],
}
LABELS = {"id2label": {0: "no", 1: "maybe", 2: "yes"}, "label2id": {"no": 0, "maybe": 1, "yes": 2}}


def inputs_for(config, task):
    """Under our names. Texts end with the end token, and are padded on the right."""
    if config.model_type in ("vit", "resnet"):
        return {"images": np.concatenate([PICTURES, PICTURES[:, ::-1] ** 2])}
    random = np.random.default_rng(1)
    columns, lengths = np.arange(7), np.array(LENGTHS)[:, None]
    ids = np.where(columns == lengths - 1, END, random.integers(3, 31, (3, 7)))
    mask = np.int64(columns < lengths)
    found = {"ids": np.where(mask, ids, config.pad_token_id), "mask": mask}
    if config.is_encoder_decoder and task == "default":
        found["decoder_ids"] = random.integers(3, 31, (3, 5))
    return found


@torch.no_grad()
def outputs_of(model, inputs):
    """What transformers' model gives, in our shapes."""
    if "images" in inputs:
        result = model(torch.tensor(inputs["images"]).permute(0, 3, 1, 2))
        return result.pooler_output[..., 0, 0] if type(model) is hf.ResNetModel else result[0]
    names = {"ids": "input_ids", "mask": "attention_mask", "decoder_ids": "decoder_input_ids"}
    result = model(**{names[x]: torch.tensor(inputs[x]) for x in names if x in inputs})
    return torch.stack([result[0], result[1]], -1) if "start_logits" in result else result[0]


def record(folder, cls, settings):
    torch.manual_seed(0)
    labels = LABELS if "classification" in folder.name else {}
    model = cls(cls.config_class(**settings, **labels))
    randomise(model.state_dict().items())
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink(missing_ok=True)
    inputs = inputs_for(cls.config_class(**settings), folder.name)
    outputs = outputs_of(cls.from_pretrained(folder).eval(), inputs)
    np.savez_compressed(folder / "answers.npz", **inputs, outputs=outputs)


if __name__ == "__main__":
    for model_type, (start, default, settings) in TYPES.items():
        for task, endings in {"default": [default], **ENDINGS}.items():
            folder = RECORDED / "tasks" / model_type / task
            classes = [getattr(hf, start + x) for x in endings if hasattr(hf, start + x)]
            if classes and not (folder / "answers.npz").exists():
                record(folder, classes[0], settings)
