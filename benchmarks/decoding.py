"""Decoding with SmolLM2-135M, against transformers and llama.cpp, and in 8 bits and as a stream."""

import contextlib
import sys
from collections.abc import Iterator, Mapping

import numpy as np

import llama_cpp
import memory
import published_sides
import sestet as snt
from processes import TORCH_PYTHON, Contender, started, time_apart
from published_sides import MODEL, NEW_TOKENS, PROMPT
from timing import OURS, Result, summarise

EIGHT_BITS, STREAM, LLAMA, LLAMA_Q8 = "8 bits", "stream", "llama.cpp", "llama.cpp, Q8_0"
# The row's name, our contender, its rival, the rival's name in the table, and the target.
ROWS = [
    ("decoding a token, against transformers", OURS, "transformers", "transformers", 0.45),
    ("decoding a token, against llama.cpp", OURS, LLAMA, LLAMA, None),
    ("a token in 8 bits, against float32", EIGHT_BITS, OURS, "float32", 0.8),
    ("a token in 8 bits, against llama.cpp", EIGHT_BITS, LLAMA_Q8, LLAMA_Q8, None),
    ("streaming a token", STREAM, OURS, "`generate`", 1.2),
]
# How far a token's logit may be below the highest. llama.cpp keeps its cache in float16.
TOLERANCES = {EIGHT_BITS: 0.5, LLAMA_Q8: 0.5, LLAMA: 0.05}


def tokens(budget: float) -> Iterator[Result]:
    """The time of a token, and then the memory that generating in 8 bits takes.

    Each contender has a process of its own, reads a prompt of 16 tokens and adds 48 greedy ones.
    The time of a token is that of the whole call, divided by 48. All rows share their rounds.
    """
    try:
        model = snt.nets.from_pretrained(MODEL)
    except OSError as error:
        print(f"Skipping decoding: {error}", file=sys.stderr)
        return
    with contextlib.ExitStack() as stack:
        contenders = _contenders(stack)
        _check(contenders, model)
        times = time_apart("decode", contenders, 2.5 * budget)
    times = {name: [each / NEW_TOKENS for each in rounds] for name, rounds in times.items()}
    for work, ours, theirs, rival, target in ROWS:
        if theirs in times:
            pair = {OURS: times[ours], rival: times[theirs]}
            yield summarise(f"SmolLM2-135M, {work}", pair, (rival,), target)
    yield from memory.quantized_generation(model)


def _contenders(stack: contextlib.ExitStack) -> dict[str, Contender]:
    sides = {
        OURS: started(published_sides.generating),
        EIGHT_BITS: started(published_sides.generating, "8"),
        STREAM: started(published_sides.streaming),
    }
    if TORCH_PYTHON.value:
        sides["transformers"] = started(published_sides.torch_generating, python=TORCH_PYTHON.value)
    else:
        print("Skipping transformers: it needs --torch_python.", file=sys.stderr)
    contenders = {name: stack.enter_context(side) for name, side in sides.items()}
    if folder := llama_cpp.FOLDER.value:
        contenders[LLAMA], contenders[LLAMA_Q8] = stack.enter_context(llama_cpp.started(folder))
    else:
        print("Skipping llama.cpp: it needs --llama_cpp.", file=sys.stderr)
    return contenders


def _check(contenders: Mapping[str, Contender], model: snt.AbstractModule) -> None:
    """Runs each contender once, and raises unless the float32 model finds its tokens likeliest.

    The texts themselves may differ, since rounded weights can tip a close choice.
    """
    new = np.array([ask("decode", 1)[1] for ask in contenders.values()], np.int64)
    texts = np.hstack([PROMPT.repeat(len(new), 0), new[:, :-1]])
    logits = model(texts).numpy()[:, -NEW_TOKENS:]
    gaps = logits.max(-1) - np.take_along_axis(logits, new[..., None], -1)[..., 0]
    for name, gap in zip(contenders, gaps, strict=True):
        np.testing.assert_array_less(gap, TOLERANCES.get(name, 1e-3), err_msg=f"decode: {name}")
