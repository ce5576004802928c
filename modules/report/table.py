"""A table of the calls that a module makes."""

import html
from collections.abc import Iterator
from typing import NamedTuple

from .._core import naming
from .._core.hints import Argument
from .._core.private_tf import tf_functions
from ..base import AbstractModule
from .calls import ModuleCall, Weight, describe, printable
from .recording import record, room_to_recurse
from .variable_tables import describe_layout, format_bytes


@tf_functions.hidden_from_autograph
def summary(module: AbstractModule, /, *example_inputs: Argument, **kwargs: Argument) -> "Summary":
    """The tree of module calls for these inputs, with shapes, weights and their sizes.

    Print the result, or let a notebook show it as HTML. It works eagerly, in a graph and inside a
    `tf.function`, before or after the module's first call.

    A module's row includes its children, and a shared weight counts once in each row and total. A
    shape shows its type unless that is float32. The last column has these notes:

    | note | meaning |
    |---|---|
    | `shared` | More than one call reads the weight. |
    | `frozen` | The weight is not trainable. |
    | `state` | The variable is state, such as a moving statistic or spectral norm's vector. |
    | `getter: a + b` | The weight is read through these getters; `a` is nearest to the variable. |
    | `20 calls` | The row stands for a call that repeats 4 times or more, as in `static_unroll`. |
    | `in a loop` | The row stands for the steps of a `tf.while_loop`, as in `dynamic_unroll`. |

    A model on a mesh has two more columns: the bytes that each device holds, and each weight's
    layout. That is `replicated`, or the dimension of the mesh that splits each axis.

    The call is traced and not run, so no weight or statistic changes, and no update op joins a
    collection. A module that has not been called yet makes its variables. Some cases are special:

    - A module that only works eagerly, for example because it uses `.numpy()`, is run. Its
      variables then get their old values back.
    - If `_build` caches a tensor in an attribute, list or dict, the tensor is removed afterwards.
      A constant, such as a mask, stays there as its value.
    - If the module has TensorFlow 1's reference variables, its graph gains some ops under
      `report/`. Nothing depends on them.
    - The modules inside a `tf.function` of yours are not shown if that function was traced before.
      Their weights count towards the module that calls the function.
    - The weights of a Keras layer or `tf.Module` count towards the module that holds it.

    Args:
        module: The module.
        *example_inputs: The arguments of a call. A `tf.TensorSpec` can stand for a tensor.
        **kwargs: Its keyword arguments.

    >>> snt.summary(snt.nets.MLP([8, 2]), tf.zeros([1, 3])).num_parameters
    50
    """
    with room_to_recurse():
        return Summary(record("summary", module, example_inputs, kwargs, or_run=True).root)


class _Row(NamedTuple):
    name: str
    inputs: str
    outputs: str
    parameters: str
    size: str
    size_per_device: str
    layout: str
    notes: str


_HEADINGS = _Row(
    "Module", "Inputs", "Outputs", "Parameters", "Bytes", "Per device", "Layout", "Notes"
)
_ALIGNMENTS = _Row("left", "left", "left", "right", "right", "right", "left", "left")
_ONLY_ON_A_MESH = "size_per_device", "layout"


class Summary:
    """What `snt.summary` returns. Its `str` is a table, which a notebook shows as HTML.

    Attributes:
        num_parameters: The elements of all variables. A shared one counts once.
        num_trainable: Those of the trainable variables.
        num_bytes: The memory that all variables take.
        num_bytes_per_device: What they take on each device of a mesh. Off a mesh, `num_bytes`.
    """

    def __init__(self, root: ModuleCall) -> None:
        weights = root.all_weights()
        self.num_parameters, self.num_bytes = _count(weights)
        self.num_bytes_per_device = _bytes_per_device(weights)
        self.num_trainable, _ = _count([weight for weight in weights if weight.is_trainable])
        self._rows = [_Row(*map(printable, row)) for row in _rows(root, None, "", "")]
        groups = {
            "Trainable": [weight for weight in weights if weight.is_trainable],
            "Not trainable": [weight for weight in weights if not weight.is_trainable],
            "Total": weights,
        }
        self._totals = [_Row(name, "", "", *_sizes(x), "", "") for name, x in groups.items()]
        self._is_on_mesh = any(row.layout for row in self._rows)

    def _shown(self, row: _Row) -> list[str]:
        cells = row._asdict().items()
        return [cell for key, cell in cells if self._is_on_mesh or key not in _ONLY_ON_A_MESH]

    def __repr__(self) -> str:
        rows = [self._shown(row) for row in (_HEADINGS, *self._rows, *self._totals)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        pads = [str.ljust if side == "left" else str.rjust for side in self._shown(_ALIGNMENTS)]
        lines = [
            "  ".join(pad(cell, n) for pad, cell, n in zip(pads, row, widths, strict=True)).rstrip()
            for row in rows
        ]
        rule, end = "─" * max(map(len, lines)), 1 + len(self._rows)
        return "\n".join([lines[0], rule, *lines[1:end], rule, *lines[end:]])

    def _repr_html_(self) -> str:
        def section(tag: str, cell_tag: str, rows: list[_Row]) -> str:
            lines = (
                "".join(
                    f'<{cell_tag} style="text-align: {side}; white-space: pre; padding: 0 0.7em">'
                    f"{html.escape(cell)}</{cell_tag}>"
                    for cell, side in zip(self._shown(row), self._shown(_ALIGNMENTS), strict=True)
                )
                for row in rows
            )
            return "\n".join([f"<{tag}>", *(f"<tr>{line}</tr>" for line in lines), f"</{tag}>"])

        return "\n".join(
            [
                '<table style="font-family: monospace; border-collapse: collapse">',
                section("thead", "th", [_HEADINGS]),
                section("tbody", "td", self._rows),
                section("tfoot", "th", self._totals),
                "</table>",
            ]
        )


def _rows(call: ModuleCall, parent: ModuleCall | None, branch: str, indent: str) -> Iterator[_Row]:
    """The rows of `call`. The first starts with `branch`, and the others with `indent`."""
    module = call.module
    name = f"{branch}{module.module_name} ({type(module).__name__})"
    shapes = describe(call.inputs), describe(call.outputs)
    yield _Row(name, *shapes, *_sizes(call.all_weights()), "", call.how_often(parent))
    members: list[Weight | ModuleCall] = [*call.weights, *call.children]
    for member in members:
        fork, below = ("└─ ", "   ") if member is members[-1] else ("├─ ", "│  ")
        if isinstance(member, ModuleCall):
            yield from _rows(member, call, indent + fork, indent + below)
        else:
            key = naming.relative(member.name, module.scope_name) or member.name
            name = f"{indent}{fork}{key} {describe([member])}"
            layout = describe_layout(member.variables[0])
            yield _Row(name, "", "", *_sizes([member]), layout, ", ".join(member.marks))


def _count(weights: list[Weight]) -> tuple[int, int]:
    return sum(w.size for w in weights), sum(w.size * w.dtype.size for w in weights)


def _bytes_per_device(weights: list[Weight]) -> int:
    return sum(w.size_per_device * w.dtype.size for w in weights)


def _sizes(weights: list[Weight]) -> tuple[str, str, str]:
    parameters, size = _count(weights)
    return f"{parameters:,}", format_bytes(size), format_bytes(_bytes_per_device(weights))
