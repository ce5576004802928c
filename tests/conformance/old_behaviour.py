"""Runs every entry with v2 behaviour off, which cannot be undone, and pickles what came of it."""

import pickle
import sys
import traceback
from pathlib import Path

import tensorflow as tf


def main(destination):
    tf.compat.v1.disable_v2_behavior()
    from tests.conformance import catalogue, results

    outcomes = {}
    for name, entry in catalogue.CATALOGUE.items():
        try:
            outcomes[name] = results.in_session(entry, batch_size=None)
        except Exception:
            outcomes[name] = RuntimeError(traceback.format_exc())
    Path(destination).write_bytes(pickle.dumps(outcomes))


if __name__ == "__main__":
    main(sys.argv[1])
