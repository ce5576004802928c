"""Shows results as a Markdown table and as a plot."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import matplotlib.figure

from timing import OURS, Result

HEADER = "| work | Sestet | compared with | ratio | target |\n|---|---|---|---|---|"


def _versions(python: str, *packages: str) -> str:
    code = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
    found = subprocess.check_output([python, "-c", code, *packages], text=True).split()
    return ", ".join(map(" ".join, zip(packages, found, strict=True)))


def conditions(seconds: float, torch_python: str | None, llama_cpp: str | None) -> str:
    """A sentence that names the machine and the versions."""
    cpu_info = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else []
    versions = _versions(sys.executable, "tensorflow", "keras", "dm-sonnet")
    if torch_python:
        versions += ", " + _versions(torch_python, "torch", "transformers", "peft")
    if llama_cpp:
        command = [Path(llama_cpp, "llama-server"), "--version"]
        about = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
        versions += ", llama.cpp " + re.findall(r"version: (.*)", about)[0]
    return (
        f"One run with `--seconds={seconds:g}`, on {os.cpu_count()} cores "
        f"({models[0] if models else platform.machine()}).\n"
        f"Python {platform.python_version()}, {versions}."
    )


def row(result: Result) -> str:
    """One line of the table. It shows the best variant of each rival, and the best rival first."""

    def cost(name: str) -> str:
        value = result.costs[name]
        return f"{value:{',.0f' if value >= 100 else '.3g'}} {result.unit}"

    best: dict[str, str] = {}
    for name in sorted(result.costs.keys() - {OURS}, key=result.costs.__getitem__):
        best.setdefault(name.partition(",")[0], name)  # "Keras, XLA" is a variant of "Keras".
    rivals = "; ".join(f"{name}: {cost(name)}" for name in best.values())
    target = "none" if result.target is None else f"{result.target:g}"
    verdict = target if result.met else f"{target}, missed"
    return f"| {result.work} | {cost(OURS)} | {rivals} | {result.ratio:.2f} | {verdict} |"


def plot(results: Sequence[Result], path: str) -> None:
    """Draws each ratio as a bar that starts at 1, on a logarithmic axis."""
    figure = matplotlib.figure.Figure(figsize=(9, 0.3 * len(results) + 0.8), layout="constrained")
    axes, places = figure.subplots(), range(len(results))
    ratios = [max(result.ratio, 0.01) for result in results]  # The axis has no place for 0.
    colours = ["#4c8fbd" if ratio <= 1 else "#d1603d" for ratio in ratios]
    bars = axes.barh(places, [ratio - 1 for ratio in ratios], left=1, height=0.7, color=colours)
    axes.bar_label(bars, [f"{result.ratio:.2f}" for result in results], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)

    axes.set_xscale("log", base=2)
    axes.set_xlim(min(*ratios, 0.5) / 2.5, max(*ratios, 2) * 1.6)
    axes.xaxis.set_major_formatter("{x:.2g}")
    axes.set_xlabel("Sestet's cost divided by the rival's (lower is better)")
    axes.set_ylim(len(results) - 0.4, -0.6)
    works = [result.work.partition(", against ")[0] for result in results]
    axes.set_yticks(places, [work.replace("`", "") for work in works])
    rivals = axes.secondary_yaxis("right")
    rivals.set_yticks(places, [f"vs. {each.rival}".replace("`", "") for each in results])
    rivals.tick_params(length=0, labelcolor="#555555")
    axes.tick_params(axis="y", length=0)
    figure.savefig(path, dpi=90)
