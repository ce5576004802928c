"""Has transformers write a tiny model of Flan-T5's kind, with its answers.

Run it as record.py is run. The texts are longer than the last bucket of distances.
"""

import numpy as np
import torch
import transformers as hf
from record import RECORDED, randomise
from transformers.models.t5.modeling_t5 import T5Attention

FOLDER = RECORDED / "t5" / "gated"
SETTINGS = {
    "vocab_size": 31,
    "d_model": 8,
    "d_kv": 3,
    "d_ff": 6,
    "num_heads": 2,
    "num_layers": 1,
    "num_decoder_layers": 2,
    "feed_forward_proj": "gated-gelu",
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 9,
    "tie_word_embeddings": False,
    "decoder_start_token_id": 5,
    "eos_token_id": 1,
}
BUCKETS = [(32, 128), (64, 256), (128, 1024), (8, 9), (7, 27), (4, 3), (20, 1000)]


def save_model():
    torch.manual_seed(0)
    model = hf.T5ForConditionalGeneration(hf.T5Config(**SETTINGS))
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    randomise(model.state_dict().items())
    for name, weight in model.state_dict().items():
        if name.endswith(".q.weight"):  # T5 does not scale its scores, so its queries are small.
            weight /= 3
    model.save_pretrained(FOLDER)
    (FOLDER / "generation_config.json").unlink()


def answers():
    random = np.random.default_rng(2)
    given = {
        "ids": random.integers(2, 31, (3, 12)),
        "mask": np.int64(np.arange(12) < [[12], [5], [1]]),
        "decoder_ids": random.integers(2, 31, (3, 11)),
    }
    ids, mask, decoder_ids = map(torch.tensor, given.values())
    model = hf.T5ForConditionalGeneration.from_pretrained(FOLDER).eval()
    logits = model(ids, mask, decoder_ids, use_cache=False).logits
    logits.square().mean().backward()
    bias = model.encoder.block[0].layer[0].SelfAttention.relative_attention_bias
    halved = hf.T5ForConditionalGeneration.from_pretrained(FOLDER, dtype=torch.bfloat16)
    with torch.no_grad():
        rounded = halved(ids, mask, decoder_ids, use_cache=False).logits
        new = model.generate(
            ids, attention_mask=mask, max_new_tokens=14, eos_token_id=None, use_cache=False
        )
        return given | {
            "outputs": logits.detach(),
            "encoded": hf.T5EncoderModel.from_pretrained(FOLDER).eval()(ids, mask)[0],
            "bfloat16_error": (rounded - logits).abs().mean(),
            "generated": new[:, 1:],
            "table_gradient": model.shared.weight.grad,
            "bias_gradient": bias.weight.grad,
        }


def buckets():
    return {
        f"buckets {count} {most} {kind}": T5Attention._relative_position_bucket(
            torch.arange(-most, most + 1), kind == "encoder", count, most
        )
        for count, most in BUCKETS
        for kind in ("encoder", "decoder")
    }


if __name__ == "__main__":
    save_model()
    np.savez_compressed(FOLDER / "answers.npz", **answers())
    np.savez_compressed(FOLDER / "buckets.npz", **buckets())
