"""Records the tokens that transformers generates with the tiny models, and what its filters keep.

Run it as record.py is run. Each prompt runs alone, since transformers penalises padding too. A
prompt is replaced if noise in the logits changes any of its answers, so none rests on a near tie.
"""

import collections
import itertools
import json

import numpy as np
import torch
import transformers as hf
from record import RECORDED

FOLDER = RECORDED / "generation"
MODELS = {
    "llama": hf.LlamaForCausalLM,
    "gpt2_untied": hf.GPT2LMHeadModel,
    "t5/gated": hf.T5ForConditionalGeneration,
    "tasks/t5/default": hf.T5ForConditionalGeneration,
}
LENGTHS, NEW_TOKENS = [7, 1, 4, 2], 12
SEARCHES = [
    {},
    {"repetition_penalty": 1.8},
    {"repetition_penalty": 0.6},
    {"num_beams": 2},
    {"num_beams": 3},
    {"num_beams": 5},
    {"num_beams": 3, "repetition_penalty": 1.8},
]
NOISE, NOISY_RUNS = 2e-4, 8  # Our logits are within 5e-5 of those of transformers.
FILTERS = {
    "temperature": [1.0, 0.5, 2.0],
    "top_k": [0, 5],
    "top_p": [1.0, 0.8],
    "min_p": [0.0, 0.2],
}


def generate(model, prompt, n, stop_token, copies=1, **options):
    """The new tokens of each copy of the prompt, up to and including the first stop token."""
    ids = torch.tensor([prompt] * copies)
    has_encoder = model.config.is_encoder_decoder
    texts = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=n,
        eos_token_id=stop_token or None,
        pad_token_id=0,
        use_cache=not has_encoder,
        **options,
    )
    rows = texts[:, 1 if has_encoder else len(prompt) :].tolist()
    return [row[: next((i + 1 for i, t in enumerate(row) if t in stop_token), n)] for row in rows]


def stable_answer(model, prompt, case):
    """The new tokens, or None if noise changes them."""
    (tokens,) = generate(model, prompt, **case)
    with model.lm_head.register_forward_hook(lambda _, __, x: x + NOISE * torch.randn_like(x)):
        noisy = generate(model, prompt, copies=NOISY_RUNS, **case)
    return tokens if noisy == [tokens] * NOISY_RUNS else None


def choose_stop_tokens(model, prompts):
    """Two tokens, of which each ends the prompts' beam searches at as many steps as possible."""

    def search(stop_token):
        return [generate(model, each, NEW_TOKENS, stop_token, num_beams=3)[0] for each in prompts]

    def variety(stop_token):
        rows = search(stop_token)
        return len({(len(row), row[-1]) for row in rows if 1 < len(row) < NEW_TOKENS})

    common = collections.Counter(token for row in search([]) for token in set(row))
    tokens = [token for token, _ in common.most_common(8)]
    first = max(tokens, key=lambda token: variety([token]))
    tokens.remove(first)
    return [first, max(tokens, key=lambda token: variety([first, token]))]


def record(name):
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    model = MODELS[name].from_pretrained(RECORDED / name, dtype=torch.float32).eval()

    def draw(length):
        return random.integers(2, model.config.vocab_size, length).tolist()

    def is_telling(prompt):
        """Whether beams and each penalty change the prompt's tokens."""
        rows = [generate(model, prompt, NEW_TOKENS, [], **each)[0] for each in SEARCHES]
        return len(set(map(tuple, rows))) >= 4

    def telling_prompt(length):
        return next(filter(is_telling, (draw(length) for _ in range(15))), draw(length))

    prompts = [telling_prompt(length) for length in LENGTHS]
    stops = choose_stop_tokens(model, prompts)
    cases = [{"n": NEW_TOKENS, "stop_token": stops[:i]} | s for s in SEARCHES for i in range(3)]
    cases += [{"n": 1, "stop_token": stops} | each for each in (SEARCHES[1], SEARCHES[-1])]
    answers = []
    for i, length in enumerate(LENGTHS):
        while None in (rows := [stable_answer(model, prompts[i], case) for case in cases]):
            prompts[i] = telling_prompt(length)
        answers.append(rows)
    return [
        {"model": name, "prompts": prompts, "options": case, "tokens": tokens}
        for case, tokens in zip(cases, zip(*answers, strict=True), strict=True)
    ]


def filters():
    """For each combination of filters, the tokens that `generate` may draw."""
    logits = np.random.default_rng(0).normal(size=(3, 31)) * [[0.7], [1.5], [3]]
    logits = torch.tensor(logits.round(2) + np.arange(31) / 4000, dtype=torch.float32)  # No ties.
    model = hf.LlamaForCausalLM.from_pretrained(RECORDED / "llama", dtype=torch.float32)

    def kept(logits, options):
        with model.lm_head.register_forward_hook(lambda *_: logits[:, None]):
            (scores,) = model.generate(
                torch.ones((len(logits), 1), dtype=torch.int64),
                max_new_tokens=1,
                do_sample=True,
                output_scores=True,
                return_dict_in_generate=True,
                **options,
            ).scores
        return [row.isfinite().nonzero()[:, 0].tolist() for row in scores]

    cases = []
    for values in itertools.product(*FILTERS.values()):
        options = dict(zip(FILTERS, values, strict=True))
        tokens = kept(logits, options)
        for _ in range(NOISY_RUNS):
            assert kept(logits + 2e-5 * torch.randn_like(logits), options) == tokens
        cases.append({"options": options, "kept": tokens})
    return [{"logits": logits.double().numpy().round(5).tolist()}, *cases]


def save(name, records):
    lines = (json.dumps(each, separators=(",", ":")) for each in records)
    (FOLDER / f"{name}.jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    save("filters", filters())
    save("tokens", [case for name in MODELS for case in record(name)])
