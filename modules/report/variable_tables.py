"""Tables and totals of variables, for reading in a terminal or a log."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf
from absl import logging

from .. import util
from .._core import dtensors, naming
from .._core.private_tf import tf_graphs, tf_variables

_KEYS = tf.compat.v1.GraphKeys
_HEADINGS = ("Variable", "Shape", "Type", "Collections", "Device")


def _given_or_all(variables: Iterable[tf.Variable] | None) -> list[tf.Variable]:
    if variables is not None:
        return list(variables)
    graph = tf_graphs.outermost_graph()
    if graph is None:
        raise ValueError(
            "Outside graph mode no collection lists all variables. Pass them: module.variables."
        )
    everything = [_KEYS.GLOBAL_VARIABLES, _KEYS.LOCAL_VARIABLES]
    return [variable for key in everything for variable in graph.get_collection(key)]


def _describe(variables: Sequence[tf.Variable]) -> Iterator[tuple[str, ...]]:
    """A row under `_HEADINGS` for each variable."""
    graphs = [tf_variables.graph_of(variable) for variable in variables]
    keys_by_id = collections.defaultdict(list)
    for graph in set(graphs) - {None}:
        for key in graph.get_all_collection_keys():  # type: ignore[union-attr]
            for member in graph.get_collection(key):  # type: ignore[union-attr]
                keys_by_id[id(member)].append(key)
    for variable, graph in zip(variables, graphs, strict=True):
        keys = keys_by_id[id(variable)]
        if graph is None and variable.trainable:
            keys = [_KEYS.TRAINABLE_VARIABLES]
        keys = ["global_variables" if key == _KEYS.GLOBAL_VARIABLES else key for key in keys]
        kind = "(resource)" if variable.dtype == variable.dtype.base_dtype else "(legacy)"
        known = variable.shape.is_fully_defined()
        yield (
            naming.without_index(variable.name),
            "x".join(map(str, variable.shape.as_list())) if known else "undefined",
            variable.dtype.base_dtype.name,
            ", ".join(sorted(keys)),
            f"{describe_layout(variable) or variable.device} {kind}".strip(),
        )


def layout_on_mesh(variable: Any) -> dtensors.Layout | None:
    """The layout of a variable of TensorFlow's or of Keras's, if it is on a mesh."""
    stored = variable if isinstance(variable, tf.Variable) else getattr(variable, "value", None)
    return stored.layout if isinstance(stored, dtensors.dtensor.DVariable) else None


def describe_layout(variable: tf.Variable) -> str:
    """Which dimension of the mesh splits each axis, as in `[None, model]`. Empty off a mesh."""
    if (found := layout_on_mesh(variable)) is None:
        return ""
    spec = ("None" if x == dtensors.dtensor.UNSHARDED else x for x in found.sharding_specs)
    return "replicated" if found.is_fully_replicated() else f"[{', '.join(spec)}]"


def layout(rows: Sequence[Sequence[str]], join_lines: bool = True) -> str | Iterator[str]:
    """Aligns rows in columns. Control characters in a name are shown, not obeyed."""
    rows = [[cell if cell.isprintable() else repr(cell)[1:-1] for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join(lines) if join_lines else lines


def format_variables(
    variables: Iterable[tf.Variable], join_lines: bool = True
) -> str | Iterator[str]:
    """A table of variables in order of name: one string, or its lines without `join_lines`.

    A variable on a mesh shows its layout in place of a device.

    >>> with tf.Graph().as_default():
    ...     linear = snt.Linear(2)
    ...     _ = linear(tf.ones([1, 3]))
    >>> print(snt.format_variables(linear.variables))
    Variable  Shape  Type     Collections                            Device
    linear/b  2      float32  global_variables, trainable_variables  (resource)
    linear/w  3x2    float32  global_variables, trainable_variables  (resource)
    """
    return layout([_HEADINGS, *sorted(_describe(list(variables)))], join_lines)


def format_variable_map(
    variable_map: Mapping[str, Any], join_lines: bool = True
) -> str | Iterator[str]:
    """A table of a variable map in order of key, as `format_variables` lays it out."""
    items = list(util.variable_map_items(variable_map))
    described = _describe([variable for _, variable in items])
    rows = sorted((key, *row) for (key, _), row in zip(items, described, strict=True))
    return layout([("Key", *_HEADINGS), *rows], join_lines)


def log_variables(variables: Iterable[tf.Variable] | None = None) -> None:
    """Logs the table of `variables`; by default the graph's global and local ones."""
    for line in format_variables(_given_or_all(variables), join_lines=False):
        logging.info("%s", line)


def count_variables_by_type(
    variables: Iterable[tf.Variable] | None = None,
) -> dict[tf.DType, dict[str, int]]:
    """Counts `variables` and their elements by dtype; by default the graph's global and local ones.

    >>> snt.count_variables_by_type([tf.Variable([1.0, 2.0]), tf.Variable(3.0)])
    {tf.float32: {'num_variables': 2, 'num_scalars': 3}}
    """
    counts: dict[tf.DType, dict[str, int]] = {}
    for variable in _given_or_all(variables):
        count = counts.setdefault(variable.dtype.base_dtype, {"num_variables": 0, "num_scalars": 0})
        count["num_variables"] += 1
        count["num_scalars"] += variable.shape.num_elements() or 0
    return counts


def format_bytes(count: float) -> str:
    """A size in the largest unit that keeps it at 1 or more."""
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} GiB"


def summarize_variables(variables: Iterable[tf.Variable] | None = None) -> None:
    """Logs what `count_variables_by_type` counts, with the bytes that it takes, and the total."""
    rows = {
        dtype.name: (each["num_variables"], each["num_scalars"], each["num_scalars"] * dtype.size)
        for dtype, each in count_variables_by_type(variables).items()
    }
    total = [sum(row[column] for row in rows.values()) for column in range(3)]
    for name, (number, scalars, size) in (*sorted(rows.items()), ("total", total)):
        logging.info("%s: %d variables, %d scalars, %s", name, number, scalars, format_bytes(size))
