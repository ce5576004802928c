"""One contender of processes.py, in a Python that need not have TensorFlow or Sestet.

Usage: worker.py MODULE FUNCTION [ARGUMENT...]. The function returns the contender's `Works`. Each
line of input names a work and how often to do it, and is answered with its seconds and its result.
"""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable, Sequence

# A work waits until it is done, and returns a few numbers that all contenders must agree on.
Works = dict[str, Callable[[], Sequence[float]]]


def serve(module: str, function: str, *arguments: str) -> None:
    """Answers requests until the input is closed."""
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as answers:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What a library prints is no answer.
        works: Works = getattr(importlib.import_module(module), function)(*arguments)
        for line in sys.stdin:
            work, repeats = json.loads(line)
            start = time.perf_counter()
            for _ in range(repeats):
                result = works[work]()
            seconds = (time.perf_counter() - start) / repeats
            print(json.dumps([seconds, list(map(float, result))]), file=answers, flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
