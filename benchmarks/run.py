"""Races Sestet against Sonnet 2, Keras and hand-written TensorFlow, and prints a Markdown table."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import importlib.metadata
import platform

import matplotlib.figure
import tensorflow as tf
from absl import app, flags, logging

import architectures
import building
import compiled
import eager
import getters
import layers
import memory
import published
import recurrent
import scaling
import transforms
import weight_files
from timing import OURS, Result

GROUPS = {
    "mlp": eager.mlp,
    "own": eager.own_module,
    "habits": eager.sonnet_1_habits,
    "layers": layers.every_layer,
    "recurrent": recurrent.sequences,
    "frameworks": recurrent.other_frameworks,
    "compiled": compiled.training_steps,
    "architectures": architectures.training_steps,
    "getters": getters.adapted_models,
    "stack": transforms.layer_stack,
    "apply": transforms.pure_function,
    "memory": memory.recomputation,
    "files": weight_files.large_model,
    "graphs": building.graphs,
    "scaling": scaling.sizes,
    "published": published.language_model,
}
ONLY = flags.DEFINE_multi_enum("only", list(GROUPS), list(GROUPS), "The groups to run.")
SECONDS = flags.DEFINE_float("seconds", 8, "About how long to time each piece of work.")
PLOT = flags.DEFINE_string("plot", None, "A file to draw the ratios in.")


def row(result: Result) -> str:
    """One line of the table."""
    shown = {name: f"{1000 * seconds:.3g}" for name, seconds in result.seconds.items()}
    others = "; ".join(f"{name} {ms}" for name, ms in shown.items() if name != OURS)
    target = "none" if result.target is None else f"{result.target:g}"
    cells = (
        result.work,
        shown.get(OURS, ""),
        others,
        f"{result.ratio:.2f} of {result.rival}",
        target if result.met else f"{target} MISSED",
    )
    return f"| {' | '.join(cells)} |"


def plot(results: list[Result], path: str) -> None:
    """Draws each ratio as a bar, with a tick at its target."""
    figure = matplotlib.figure.Figure(figsize=(9, 0.34 * len(results) + 1), layout="constrained")
    axes, works = figure.subplots(), [result.work for result in results]
    colours = ["#4c8fbd" if result.met else "#d1603d" for result in results]
    bars = axes.barh(works, [result.ratio for result in results], color=colours)
    axes.bar_label(bars, fmt="%.2f", label_type="center", color="white")
    axes.scatter([r.target for r in results], works, marker="|", s=200, c="black", label="target")
    axes.set_xlabel("Sestet's cost over the best rival's (less is better)")
    axes.invert_yaxis()
    axes.legend(loc="upper right")
    figure.savefig(path, dpi=90)


def main(argv: list[str]) -> int:
    """Returns 1 if a target is missed."""
    # Its warning about retracing takes the contenders' functions for one.
    tf.get_logger().setLevel("ERROR")
    logging.set_verbosity(logging.WARNING)  # Each save would log a line into the table.
    packages = ("tensorflow", "keras", "dm-sonnet")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    machine = f"{os.cpu_count()} cores, {platform.machine()}"
    print(f"{machine}, Python {platform.python_version()}, {versions}")
    print("\n| work | Sestet, ms | others, ms | ratio | target |\n|---|---|---|---|---|")
    results = []
    for group in ONLY.value:
        for result in GROUPS[group](SECONDS.value):
            results.append(result)
            print(row(result), flush=True)
    if PLOT.value:
        plot(results, PLOT.value)
    verdicts = [result.met for result in results if result.target is not None]
    print(f"\n{sum(verdicts)} of {len(verdicts)} targets met")
    return int(not all(verdicts))


if __name__ == "__main__":
    app.run(main)
