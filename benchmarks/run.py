"""Races Sestet against Sonnet 2, Keras and hand-written TensorFlow, and prints a Markdown table.

By default it measures the rows of docs/performance.md. `--only` and `--all` measure many more.
"""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf
from absl import app, flags, logging

import architectures
import building
import compiled
import decoding
import eager
import getters
import layers
import llama_cpp
import memory
import output
import published
import recurrent
import scaling
import sharding
import transforms
import weight_files
from processes import TORCH_PYTHON
from timing import Result

GROUPS = {
    "mlp": eager.mlp,
    "own": eager.own_modules,
    "habits": eager.sonnet_1_habits,
    "layers": layers.every_layer,
    "recurrent": recurrent.sequences,
    "frameworks": recurrent.other_frameworks,
    "compiled": compiled.training_steps,
    "transformer": architectures.transformer,
    "resnet": architectures.resnet,
    "getters": getters.adapted_models,
    "stack": transforms.layer_stack,
    "apply": transforms.pure_function,
    "memory": memory.recomputation,
    "files": weight_files.large_model,
    "graphs": building.graphs,
    "scaling": scaling.sizes,
    "decoding": decoding.tokens,
    "published": published.language_model,
    "loading": memory.quantized_load,
    "sharding": sharding.on_a_mesh,
}
ONLY = flags.DEFINE_multi_enum("only", [], list(GROUPS), "Run these groups instead.")
ALL = flags.DEFINE_bool("all", False, "Run all groups instead.")
SECONDS = flags.DEFINE_float("seconds", 8, "About how long to time each piece of work.")
TABLE = flags.DEFINE_string("table", None, "A file to write the table to.")
PLOT = flags.DEFINE_string("plot", None, "A file to draw the ratios in.")


def main_rows(budget: float) -> Iterator[Result]:
    """The rows of docs/performance.md. Each is also in one of `GROUPS`."""
    yield from eager.mlp(budget)
    yield eager.own_module(budget)
    yield eager.children_in_build(budget)
    yield from architectures.transformer(budget)
    yield compiled.convnet(budget, spectral_norm=True)
    yield getters.lora_step(128, budget)
    yield recurrent.sequence("LSTM", recurrent.SIZES[0], budget)
    yield from transforms.layer_stack(budget)
    yield memory.remat("tf.function")
    yield building.graph_of(2_000)
    yield from weight_files.save_and_load("safetensors", budget)
    yield from decoding.tokens(budget)
    yield from published.language_model(budget)
    yield from memory.quantized_load(budget)


def main(argv: list[str]) -> int:
    """Returns 1 if a target is missed."""
    # Its warning about retracing takes the contenders' functions for one.
    tf.get_logger().setLevel("ERROR")
    logging.set_verbosity(logging.WARNING)  # Each save would log a line into the table.
    groups = [GROUPS[name] for name in (GROUPS if ALL.value else ONLY.value)] or [main_rows]
    conditions = output.conditions(SECONDS.value, TORCH_PYTHON.value, llama_cpp.FOLDER.value)
    heading = f"{conditions}\n\n{output.HEADER}"
    print(heading)
    results = []
    for group in groups:
        for result in group(SECONDS.value):
            results.append(result)
            print(output.row(result), flush=True)
    if TABLE.value:
        Path(TABLE.value).write_text("\n".join([heading, *map(output.row, results), ""]), "utf-8")
    if PLOT.value and results:
        output.plot(results, PLOT.value)
    verdicts = [result.met for result in results if result.target is not None]
    print(f"\n{sum(verdicts)} of {len(verdicts)} targets met")
    return int(not all(verdicts))


if __name__ == "__main__":
    app.run(main)
