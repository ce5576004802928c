"""Tuning a published language model, against PEFT."""

import sys
import tempfile
from collections.abc import Iterator

import published_sides
from processes import TORCH_PYTHON, race_apart, started
from timing import OURS, Result, summarise


def language_model(seconds: float) -> Iterator[Result]:
    """Trains a LoRA adapter for SmolLM2-135M, in float32.

    A training step is Adam on an adapter of rank 8 for the queries and values, with 2 sequences of
    128 tokens. Sestet's side is compiled by XLA, and PEFT has its default settings.
    """
    if TORCH_PYTHON.value is None:
        print("Skipping PEFT: it needs --torch_python.", file=sys.stderr)
        return
    with (
        tempfile.TemporaryDirectory() as adapter,
        started(published_sides.sestet, adapter) as ours,
        started(published_sides.torch, adapter, python=TORCH_PYTHON.value) as theirs,
    ):
        times = race_apart("train", {OURS: ours, "PEFT": theirs}, 2.5 * seconds)
        yield summarise("SmolLM2-135M, LoRA training step", times, ("PEFT",), 1.0)
