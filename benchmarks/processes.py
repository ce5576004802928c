"""Times contenders in turns, each in a process of its own, and so with its own Python."""

import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
from absl import flags

import worker
from timing import OURS, in_turns

TORCH_PYTHON = flags.DEFINE_string(
    "torch_python", None, "A Python that has PyTorch, transformers and PEFT, for their rows."
)
JAX_PYTHON = flags.DEFINE_string("jax_python", None, "A Python that has Haiku, for its rows.")

# Takes a work's name and how often to do it. Gives the mean seconds and the last result.
Contender = Callable[[str, int], tuple[float, list[float]]]


@contextlib.contextmanager
def started(
    side: Callable[..., worker.Works], *arguments: str, python: str = sys.executable
) -> Iterator[Contender]:
    """Runs `side(*arguments)` in a new process. Its file must import its libraries inside it."""
    command = [python, worker.__file__, Path(side.__code__.co_filename).stem, side.__name__]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, *arguments], text=True, **pipes) as process:

        def ask(work: str, repeats: int) -> tuple[float, list[float]]:
            print(json.dumps([work, repeats]), file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                raise RuntimeError(f"{' '.join(command)} ended without an answer.")
            return tuple(json.loads(line))

        yield ask  # Leaving closes the process's input, which ends it.


def race_apart(
    work: str, contenders: Mapping[str, Contender], budget: float, tolerance: float = 2e-3
) -> dict[str, list[float]]:
    """Checks that the contenders agree, and returns the seconds of each in each round."""
    for _ in range(2):  # In training, the second loss shows that the updates agree too.
        answers = {name: ask(work, 1) for name, ask in contenders.items()}
        seconds, ours = answers[OURS]
        for name, (_, theirs) in answers.items():
            message = f"{work}: {name}"
            np.testing.assert_allclose(theirs, ours, rtol=0, atol=tolerance, err_msg=message)
    return time_apart(work, contenders, budget, repeats=max(1, round(0.2 / seconds)))


def time_apart(
    work: str, contenders: Mapping[str, Contender], budget: float, repeats: int = 1
) -> dict[str, list[float]]:
    """The seconds of each contender in each round. Each must have done the work once before."""

    def turn(name: str) -> float:
        time.sleep(0.2)  # The last contender's threads spin for a moment after their work.
        return contenders[name](work, repeats)[0]

    return in_turns(turn, list(contenders), budget, least_rounds=5)
