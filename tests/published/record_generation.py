"""Records the tokens that transformers generates with the tiny models, and what its filters keep.

Run it as record.py is run. Each prompt runs alone, since transformers penalises padding too. A
prompt is replaced if noise in the logits changes any of its answers, so none rests on a near tie.
`--real` records a few answers of the real models that CI downloads.
"""

import collections
import itertools
import json
import sys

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
# Other rules for ranking and ending beams. For each, a prompt is sought that it gets wrong.
OTHER_RULES = [{"length_penalty": 0.0}, {"early_stopping": True}, {"early_stopping": "never"}]
NOISE, NOISY_RUNS = 2e-4, 8  # Our logits are within 5e-5 of those of transformers.
FILTERS = {
    "temperature": [1.0, 0.5, 2.0],
    "top_k": [0, 5],
    "top_p": [1.0, 0.8],
    "min_p": [0.0, 0.2],
}
REAL = {
    "HuggingFaceTB/SmolLM2-135M": ["The capital of France is", "def add(a, b):", "Once"],
    "google-t5/t5-small": [
        "translate English to German: The house is small, and the garden is small too.",
        "translate English to French: Thank you.",
        "summarize: The river rose all night. By morning the bridge was closed, and so was school.",
    ],
}


def generate(model, prompts, n, stop_token, **options):
    """The new tokens of prompts of one length, up to and including the first stop token."""
    ids = torch.tensor(prompts)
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
    rows = texts[:, 1 if has_encoder else ids.shape[1] :].tolist()
    return [row[: next((i + 1 for i, t in enumerate(row) if t in stop_token), n)] for row in rows]


def stable_answer(model, prompt, case, noisy_runs=NOISY_RUNS):
    """The new tokens, or None if noise changes them."""
    (tokens,) = generate(model, [prompt], **case)
    with model.lm_head.register_forward_hook(lambda _, __, x: x + NOISE * torch.randn_like(x)):
        noisy = generate(model, [prompt] * noisy_runs, **case)
    return tokens if noisy == [tokens] * noisy_runs else None


def choose_stop_tokens(model, prompts):
    """Two tokens, of which each ends the prompts' beam searches at as many steps as possible."""

    def search(stop_token):
        return [generate(model, [each], NEW_TOKENS, stop_token, num_beams=3)[0] for each in prompts]

    def variety(stop_token):
        rows = search(stop_token)
        return len({(len(row), row[-1]) for row in rows if 1 < len(row) < NEW_TOKENS})

    common = collections.Counter(token for row in search([]) for token in set(row))
    tokens = [token for token, _ in common.most_common(8)]
    first = max(tokens, key=lambda token: variety([token]))
    tokens.remove(first)
    return [first, max(tokens, key=lambda token: variety([first, token]))]


def prompts_that_tell_apart(model, rule, prompts, cases):
    """Those of the prompts whose beam search ends otherwise under the rule."""
    for case in cases:
        if "num_beams" in case and case["stop_token"]:
            usual, other = (generate(model, prompts, **case, **each) for each in ({}, rule))
            yield from (p for p, a, b in zip(prompts, usual, other, strict=True) if a != b)


def record(name):
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    model = MODELS[name].from_pretrained(RECORDED / name, dtype=torch.float32).eval()

    def draw(length):
        return random.integers(2, model.config.vocab_size, length).tolist()

    def is_telling(prompt):
        """Whether beams and each penalty change the prompt's tokens."""
        rows = [generate(model, [prompt], NEW_TOKENS, [], **each)[0] for each in SEARCHES]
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
    for length, rule in zip([3, 5, 6], OTHER_RULES, strict=True):
        for each in prompts_that_tell_apart(model, rule, [draw(length) for _ in range(60)], cases):
            if None not in (rows := [stable_answer(model, each, case) for case in cases]):
                prompts.append(each)
                answers.append(rows)
                break
        else:
            print(f"{name}: no prompt tells {rule} from the default")
    return [
        {"model": name, "prompts": prompts, "options": case, "tokens": tokens}
        for case, tokens in zip(cases, zip(*answers, strict=True), strict=True)
    ]


def record_real(name):
    torch.manual_seed(0)
    kind = hf.AutoModelForSeq2SeqLM if "t5" in name else hf.AutoModelForCausalLM
    model = kind.from_pretrained(name, dtype=torch.float32).eval()
    prompts = hf.AutoTokenizer.from_pretrained(name)(REAL[name]).input_ids
    for search in {}, {"repetition_penalty": 1.3}, {"num_beams": 4}:
        case = {"n": 20, "stop_token": [model.generation_config.eos_token_id]} | search
        tokens = [stable_answer(model, each, case, noisy_runs=2) for each in prompts]
        assert None not in tokens, "Choose another prompt."
        yield {"model": name, "prompts": prompts, "options": case, "tokens": tokens}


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
    if "--real" in sys.argv:
        save("real", [case for name in REAL for case in record_real(name)])
    else:
        save("filters", filters())
        save("tokens", [case for name in MODELS for case in record(name)])
