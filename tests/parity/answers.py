"""What a case gives, how two such answers are compared, and how recorded/ stores them.

GROUP.json has one line an entry: a case's variables and initial sizes, or the name of the
exception that a misuse raised. GROUP.npz has the arrays, keyed `CASE|WHAT`.
"""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

RECORDED = Path(__file__).with_name("recorded")
COLLECTION = "collection: "  # Starts the keys of what only graph mode has.


class Answer(NamedTuple):
    variables: dict  # name: [shape, dtype, trainable]
    initial_rms: dict  # name: root mean square of the initial value; measured in graph mode only
    arrays: dict  # "output 0", "gradient NAME", "state NAME", "collection: penalties": value


def assert_agrees(got, recorded):
    for name in sorted({*got.variables, *recorded.variables}):
        _require_equal(f"variable {name}", got.variables.get(name), recorded.variables.get(name))
    for name, rms in got.initial_rms.items():
        expected = recorded.initial_rms[name]
        sampling_error = 0.1 + 0.6 / np.sqrt(np.prod(recorded.variables[name][0]))
        if not abs(rms - expected) <= sampling_error * expected + 1e-6:
            raise AssertionError(f"initial {name}: RMS {rms:.4g}, recorded {expected:.4g}")
    _require_equal("results", sorted(got.arrays), sorted(recorded.arrays))
    for key, expected in recorded.arrays.items():
        actual = np.asarray(got.arrays[key])
        _require_equal(key, (actual.dtype, actual.shape), (expected.dtype, expected.shape))
        expected = expected.astype(np.float64)
        error = np.max(np.abs(actual.astype(np.float64) - expected), initial=0.0)
        tolerance = 1e-2 if actual.dtype == np.float16 else 1e-4
        if not error <= tolerance * np.max(np.abs(expected), initial=1.0):
            raise AssertionError(f"{key}: off by {error:.3g}")


def _require_equal(what, got, recorded):
    if got != recorded:
        raise AssertionError(f"{what}: {got}, recorded {recorded}")


def read(group, folder=RECORDED):
    """Maps each recorded name of a group to its `Answer`, or to an exception's name."""
    index, archive = folder / f"{group}.json", folder / f"{group}.npz"
    entries = json.loads(index.read_text()) if index.exists() else {}
    answers = {
        name: entry if isinstance(entry, str) else Answer(*entry, arrays={})
        for name, entry in entries.items()
    }
    if archive.exists():
        with np.load(str(archive)) as arrays:
            for key in arrays:
                name, what = key.split("|")
                answers[name].arrays[what] = arrays[key]
    return answers


def write(group, answers, folder=RECORDED):
    lines, arrays = [], {}
    for name, answer in answers.items():
        entry = answer
        if isinstance(answer, Answer):
            entry = [answer.variables, answer.initial_rms]
            arrays.update((f"{name}|{what}", array) for what, array in answer.arrays.items())
        lines.append(f"{json.dumps(name)}: {json.dumps(entry)}")
    folder.mkdir(exist_ok=True)
    (folder / f"{group}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    archive = folder / f"{group}.npz"
    if arrays:
        np.savez_compressed(str(archive), **arrays)
    elif archive.exists():
        archive.unlink()
