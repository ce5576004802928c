"""Runs as each process of the tests starts. TensorFlow's objects keep the collector busy."""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
