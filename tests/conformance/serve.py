"""Loads SavedModels where Sestet cannot be imported, and pickles what they predict."""

import pickle
import sys
import traceback
from pathlib import Path


def main(requests, destination):
    sys.modules["sestet"] = None
    import tensorflow as tf

    outcomes = {}
    for name, (folder, inputs) in pickle.loads(Path(requests).read_bytes()).items():
        try:
            loaded = tf.saved_model.load(folder)
            outputs = loaded.predict(tf.nest.map_structure(tf.constant, inputs))
            outcomes[name] = [output.numpy() for output in outputs]
        except Exception:
            outcomes[name] = RuntimeError(traceback.format_exc())
    Path(destination).write_bytes(pickle.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
