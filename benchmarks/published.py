"""A published language model against transformers and PEFT."""

import sys
import tempfile
from collections.abc import Iterator

import published_sides
from processes import TORCH_PYTHON, race_apart, started
from published_sides import NEW_TOKENS
from timing import OURS, Result, summarise


def language_model(seconds: float) -> Iterator[Result]:
    """Decodes with SmolLM2-135M, and trains a LoRA adapter for it, both in float32.

    It decodes 48 greedy tokens after a prompt of 16. A training step is Adam on an adapter of rank
    8 for the queries and values, with 2 sequences of 128 tokens. Sestet's side is compiled by XLA,
    and transformers and PEFT have their default settings.
    """
    if TORCH_PYTHON.value is None:
        print("Skipping the published models: they need --torch_python.", file=sys.stderr)
        return
    with (
        tempfile.TemporaryDirectory() as adapter,
        started(published_sides.sestet, adapter) as ours,
        started(published_sides.torch, adapter, python=TORCH_PYTHON.value) as theirs,
    ):
        times = race_apart("decode", {OURS: ours, "transformers": theirs}, 2.5 * seconds)
        times = {name: [each / NEW_TOKENS for each in rounds] for name, rounds in times.items()}
        yield summarise("SmolLM2-135M, decoding a token", times, ("transformers",), 0.55)
        times = race_apart("train", {OURS: ours, "PEFT": theirs}, 2.5 * seconds)
        yield summarise("SmolLM2-135M, LoRA training step", times, ("PEFT",), 1.0)
