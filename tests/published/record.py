"""Has transformers and PEFT write tiny random models and adapters, with their answers.

Run it with a Python that has PyTorch, transformers and PEFT; it does not need Sestet. It adds the
folders that recorded/ lacks. `--real` records a few answers of the real model that CI downloads.
"""

import json
import sys
from pathlib import Path

import numpy as np
import peft
import torch
import transformers as hf

RECORDED = Path(__file__).parent / "recorded"
RNG = np.random.default_rng(0)
IDS = RNG.integers(1, 31, (3, 7))
MASK = np.array([[1] * 7, [1] * 4 + [0] * 3, [0] * 2 + [1] * 5])
TYPES = RNG.integers(0, 2, (3, 7))
IMAGES = RNG.normal(size=(2, 21, 18, 3)).astype(np.float32)
PICTURES = np.float32(RNG.integers(256, size=(1, 8, 8, 3)) / 127.5 - 1)
OF_IMAGES = ("resnet", "vit", "dinov2")
LENGTHS, NEW_TOKENS = [7, 4, 1], 12

SPECIAL = {"vocab_size": 31, "bos_token_id": None, "eos_token_id": None}
GPT2 = {"n_embd": 8, "n_layer": 2, "n_head": 2, "n_positions": 24, **SPECIAL}
SIZES = {
    "hidden_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 12,
}
LLAMA = SIZES | SPECIAL
BERT = SIZES | {"vocab_size": 31, "max_position_embeddings": 9}
RESNET = {"embedding_size": 4, "hidden_sizes": [8, 12], "depths": [2, 1], "num_labels": 5}
DINOV2 = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "mlp_ratio": 2}
DINOV2 |= {"image_size": 20, "patch_size": 4}
ONE_LAYER = {"num_hidden_layers": 1}
STRETCHED = {
    "rope_type": "llama3",
    "rope_theta": 50.0,
    "factor": 4.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}

# The class, its settings, the type of the stored weights, and the size of a shard.
MODELS = {
    "gpt2": (hf.GPT2LMHeadModel, GPT2),
    "gpt2_without_prefix": (hf.GPT2Model, GPT2 | {"n_layer": 1, "scale_attn_weights": False}),
    "gpt2_untied": (
        hf.GPT2LMHeadModel,
        GPT2
        | {"vocab_size": 32, "n_embd": 32, "n_inner": 6, "activation_function": "relu"}
        | {"tie_word_embeddings": False, "scale_attn_by_inverse_layer_idx": True},
        torch.float16,
    ),
    "llama": (
        hf.LlamaForCausalLM,
        LLAMA | {"num_key_value_heads": 1, "tie_word_embeddings": True, "rms_norm_eps": 0.01},
        torch.bfloat16,
        "2KB",
    ),
    "llama_stretched": (
        hf.LlamaForCausalLM,
        LLAMA
        | ONE_LAYER
        | {"head_dim": 8, "attention_bias": True, "mlp_bias": True, "rope_parameters": STRETCHED},
    ),
    "llama_linear": (
        hf.LlamaForCausalLM,
        LLAMA | ONE_LAYER | {"rope_parameters": {"rope_type": "linear", "factor": 3.0}},
    ),
    "bert": (hf.BertModel, BERT),
    "bert_with_heads": (hf.BertForPreTraining, BERT | ONE_LAYER | {"hidden_act": "gelu_new"}),
    "resnet": (hf.ResNetForImageClassification, RESNET),
    "resnet_basic": (
        hf.ResNetModel,
        RESNET | {"layer_type": "basic", "depths": [1, 1], "downsample_in_first_stage": True},
    ),
    "resnet_grey": (
        hf.ResNetForImageClassification,
        RESNET | {"depths": [1, 1], "num_channels": 1, "downsample_in_bottleneck": True},
    ),
    "vit": (
        hf.ViTForImageClassification,
        SIZES | {"image_size": 8, "patch_size": 4, "num_labels": 6},
    ),
    "vit_oblong": (
        hf.ViTModel,
        SIZES
        | ONE_LAYER
        | {"image_size": [21, 18], "patch_size": [4, 6], "num_channels": 1, "qkv_bias": False}
        | {"hidden_act": "relu", "layer_norm_eps": 0.01},
    ),
    "dinov2": (hf.Dinov2Model, DINOV2),
    "dinov2_classifier": (hf.Dinov2ForImageClassification, DINOV2 | ONE_LAYER | {"num_labels": 3}),
}

# The base model, and the settings of the adapter.
ADAPTERS = {
    "gpt2_lora": ("gpt2", {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True}),
    "llama_lora": (
        "llama",
        {
            "target_modules": ["q_proj", "v_proj", "down_proj"],
            "rank_pattern": {"v_proj": 3},
            "alpha_pattern": {"layers.1.mlp.down_proj": 1},
            "use_rslora": True,
            "lora_dropout": 0.25,
        },
    ),
    "llama_dora": ("llama_stretched", {"target_modules": ["q_proj", "lm_head"], "use_dora": True}),
    "bert_lora": ("bert", {"target_modules": ["query", "dense", "word_embeddings"]}),
    "resnet_lora": ("resnet", {"target_modules": ["convolution", "classifier.1"]}),
    "resnet_norms": (
        "resnet_basic",
        {"target_modules": ["convolution"], "modules_to_save": ["normalization"]},
    ),
}


def randomise(tensors):
    """Initial values, such as zero biases, would hide mistakes."""
    for name, tensor in tensors:
        if "running_var" in name or "magnitude" in name:
            tensor.data.uniform_(0.5, 1.5)
        elif tensor.is_floating_point():
            is_scale = tensor.ndim == 1 and name.endswith("weight")
            tensor.data.normal_(float(is_scale), 0.15 if tensor.ndim == 4 else 0.4)


def reloaded(name):
    folder = RECORDED / name
    config = hf.AutoConfig.from_pretrained(folder)
    readers = {"bert": hf.AutoModel} | dict.fromkeys(OF_IMAGES, MODELS[name][0])
    reader = readers.get(config.model_type, hf.AutoModelForCausalLM)
    return reader.from_pretrained(folder, dtype=torch.float32).eval()


def image_answers(model):
    is_resnet = model.config.model_type == "resnet"

    def outputs(images, **options):
        result = model(torch.tensor(images).permute(0, 3, 1, 2), **options)
        return result.get("pooler_output", result[0]) if is_resnet else result[0]

    if is_resnet or model.config.image_size != PICTURES.shape[1]:
        images = IMAGES[..., : model.config.num_channels]
        return {"images": images, "outputs": outputs(images)}
    found = {"images": PICTURES, "outputs": outputs(PICTURES)}
    for name, images in {"larger": IMAGES, "narrower": IMAGES[:, :13, :5]}.items():
        found |= {name: images, f"{name}_outputs": outputs(images, interpolate_pos_encoding=True)}
    return found


@torch.no_grad()
def answers(model):
    kind, ids, mask = model.config.model_type, torch.tensor(IDS), torch.tensor(MASK)
    if kind in OF_IMAGES:
        return image_answers(model)
    found = {"ids": IDS, "mask": MASK, "outputs": model(ids)[0]}
    found["masked"] = model(ids, attention_mask=mask)[0]
    if kind == "bert":
        typed = model(ids, token_type_ids=torch.tensor(TYPES))[0]
        return found | {"token_types": TYPES, "typed": typed}
    rows = [
        model.generate(ids[None, row, :length], max_new_tokens=NEW_TOKENS)[0, length:]
        for row, length in enumerate(LENGTHS)
    ]
    return found | {"prompt_lengths": LENGTHS, "generated": torch.stack(rows)}


def record_model(name, cls, settings, dtype=torch.float32, shard="1GB"):
    model = cls(cls.config_class(**settings))
    randomise(model.state_dict().items())
    model.to(dtype).save_pretrained(RECORDED / name, max_shard_size=shard)
    (RECORDED / name / "generation_config.json").unlink(missing_ok=True)
    return answers(reloaded(name))


def record_adapter(name, base, settings):
    model = reloaded(base)
    model.name_or_path = model.config.name_or_path = ""
    model = peft.get_peft_model(model, peft.LoraConfig(r=2, lora_alpha=3, **settings)).eval()
    randomise((key, x) for key, x in model.named_parameters() if x.requires_grad)
    randomise((key, x) for key, x in model.named_buffers() if "modules_to_save" in key)
    model.save_pretrained(RECORDED / name)
    (RECORDED / name / "README.md").unlink()
    return answers(model)


@torch.no_grad()
def record_real(name="HuggingFaceTB/SmolLM2-135M-Instruct"):
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    ids = hf.AutoTokenizer.from_pretrained(name)("A lighthouse is", return_tensors="pt").input_ids
    new = model.generate(ids, max_new_tokens=30, eos_token_id=None)[0, ids.shape[1] :]
    logits = model(ids).logits[0, :, ::1000].double().numpy().round(5)
    found = {"name": name, "ids": ids, "every_1000th_logit": logits, "generated": new}
    lines = (f'  "{key}": {json.dumps(np.asarray(x).tolist())}' for key, x in found.items())
    (RECORDED / "real.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    for cases, record in [(MODELS, record_model), (ADAPTERS, record_adapter)]:
        for name, case in cases.items():
            if not (RECORDED / name / "answers.npz").exists():
                torch.manual_seed(0)
                np.savez(RECORDED / name / "answers.npz", **record(name, *case))
    if "--real" in sys.argv:
        record_real()
