"""Loading a module's weights by name."""

import contextlib
import os
from collections.abc import Mapping
from typing import Literal

import tensorflow as tf
from absl import logging

from .._core import meshes
from .._core.hints import TensorLike
from .._core.private_tf import tf_graphs
from ..base import AbstractModule
from ..custom_getters.restarting import restart
from . import files, initial_memories, layouts, storage
from .assigning import SpillFile, Transfer
from .keys import WholeVariable, session_for, whole_variables
from .matching import NameFn
from .planning import Convert, Plan
from .sources import DictSource, WeightFile, size_in_bytes

Layout = Literal["torch", "tensorflow"]


def load_weights(
    module: AbstractModule,
    path: storage.PathLike | Mapping[str, TensorLike],
    name_fn: NameFn | None = None,
    strict: bool = True,
    *,
    layout: Layout | None = None,
    convert: Convert | None = None,
    check_getters: bool = True,
) -> list[str]:
    """Loads weights by name into a connected module, eagerly or in the default session.

    If the file does not fit, no variable changes. The error lists the causes, with the nearest keys
    and their shapes.

    **Keys** are those of `variables_by_path`, or the variables' names, as in the files of Sonnet 1
    and of Sestet's earliest versions. The parameters of `transform(f)` load into `Module(f)`. The
    file may have the keys under a prefix, which is found if only one fits best.

    A variable's name differs from its path if its module was constructed outside `module`. Then
    `name_fn` is tried on both, and the kind of key that finds more in the file is used. Write
    `name_fn` for paths.

    **Extra tensors.** Other layers in the file are ignored, and so are optimizer slots and
    counters. But with `strict`, an extra tensor in a layer that is loaded is an error, such as a
    bias for `use_bias=False`. Keys belong to one layer if they agree up to their last `/` or `.`.
    A layer is not checked if `name_fn` skips one of its variables. In the files of other programs,
    integers, scalars and PyTorch's buffers are ignored, unless they have a parameter's name such as
    `b`, `bias` or `running_mean`. In a file that was saved with `select`, every tensor must find a
    variable, unless you pass `strict=False` or a `name_fn`.

    **Types.** Floats are cast to the variable's type, and a number that would overflow it is
    refused. So an adapter's float32 factors load exactly on a half-precision model, and can also be
    loaded from a half-precision file. A tensor of a type that cannot be read, such as float8, is
    only an error if a variable needs it.

    **Getters.** `save_weights` records the getters, and they are compared with the module's:

    | saved with | loaded into | result |
    |---|---|---|
    | a getter | a module without it, or with other settings or another order | refused |
    | a LoRA that was merged, or is still zero | a module without it | loads |
    | no adapter | a module whose adapter is still zero | loads, and keeps the adapter |
    | no adapter | a module with a trained adapter | refused, unless saved with `select` |
    | floats | a quantized module | each tensor is quantized as it is read |
    | an adapter alone | the same adapter on a float or quantized base | loads |
    | no weight norm or spectral norm | a module with one | refused |

    Dicts, other programs' files and Sestet's earliest files have no record. They are refused if the
    variables of a LoRA, weight norm or spectral norm would be left over, but a different `alpha`
    goes unnoticed.

    **PyTorch's layout.** `layout="torch"` transposes each kernel according to its role, so square
    kernels come out right too. Embeddings, biases, scales and state are not transposed.

    | kernel | PyTorch | Sestet |
    |---|---|---|
    | dense | `[out, in]` | `[in, out]` |
    | convolution | `[out, in / groups, *window]` | `[*window, in / groups, out]` |
    | transposed convolution | `[in, out, *window]` | `[*window, out, in]` |
    | depthwise convolution | `[in * multiplier, 1, *window]` | `[*window, in, multiplier]` |

    The layer axes of a `LayerStack` stay first. A variable that declares no role is transposed if
    it is called `w`, `w_*` or `kernel`. Any other is transposed only if its shape requires that,
    and is refused if it fits both ways. With either `layout`, keys are also looked up in PyTorch's
    spelling:

    | Sestet | PyTorch |
    |---|---|
    | `block/fc/` | `block.fc.` |
    | `layers/0/` | `layers.0.` or `0.` |
    | `w`, `kernel`, `embeddings`, `gamma`, `scale` | `weight`, or the same name |
    | `b`, `beta`, `offset` | `bias`, or the same name |
    | `moving_mean`, `moving_variance` | `running_mean`, `running_var` |

    **Memory and time.** Tensors are read one at a time, so the extra memory is that of one or two
    of the largest. Everything that can fail is checked before the first assignment, so a file with
    checksums is read twice. The results of `convert`, and tensors from an address that is not
    local, are kept in a temporary file instead. Only an interruption, such as Ctrl-C, can leave a
    module half loaded. A load that takes over a second shows its progress on a terminal.

    **On a mesh** each process reads one whole tensor at a time, and keeps its own parts of it. All
    processes must call this function, and be able to read the file.

    Args:
        module: The module.
        path: A `.safetensors` or `.npz` file, a checkpoint or a folder: see
            `checkpoints.open_weights`. It may also be a dict of arrays, lists, variables, or
            tensors of TensorFlow or PyTorch. The keys of nested dicts are joined with `/`.
        name_fn: Turns a key into the file's, or into None to leave that variable as it is.
        strict: Whether a missing key is an error, and so is a part of a loaded layer that has no
            variable, such as a bias. A wrong shape always is. An adapter's variables may always be
            absent together, as may what `select` left out of the file.
        layout: `"torch"` transposes each kernel from PyTorch's order of axes. `"tensorflow"` says
            that none needs it, as in GPT-2's files, which only have PyTorch's spelling. It is
            required if a kernel fits both ways and the file's metadata or keys look like PyTorch's.
        convert: Is called once for each variable, with its key and the file as a mapping of arrays.
            It returns the variable's final value, which `layout` does not transpose, or None to
            leave the variable to `name_fn` and `layout`.
        check_getters: Whether to refuse a file that was saved with other getters than the module
            has, such as a LoRA with another `alpha`, or without the module's trained adapter.

    Returns:
        The keys of the variables that were left as they were.

    Raises:
        ValueError: The file is damaged or does not fit. The message lists the causes.
        FileNotFoundError: There is no such file.

    >>> linear = snt.Linear(2)
    >>> _ = linear(tf.ones([1, 2]))
    >>> state = {"weight": [[1.0, 2.0], [3.0, 4.0]], "bias": [0.0, 0.0]}
    >>> snt.load_weights(linear, state, layout="torch")
    []
    >>> linear(tf.constant([[1.0, 0.0]])).numpy()
    array([[1., 3.]], dtype=float32)

    `convert` can split one fused kernel between several layers:

    >>> project = snt.Module(lambda x: [snt.Linear(4, False, name=name)(x) for name in "qkv"])
    >>> _ = project(tf.ones([1, 4]))
    >>> def split_fused(key, file):  # The keys are "q/w", "k/w" and "v/w".
    ...     return np.split(file["qkv.weight"], 3)["qkv".index(key[0])].T
    >>> snt.load_weights(project, {"qkv.weight": np.ones([12, 4])}, convert=split_fused)
    []
    """
    variables, session = whole_variables(module), session_for(module)
    if layout not in layouts.LAYOUTS:
        raise ValueError(f"layout must be one of {layouts.LAYOUTS}, but got {layout!r}.")
    for name, function in {"name_fn": name_fn, "convert": convert}.items():
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be a function, but got a {type(function).__name__}.")

    with meshes.only_on(None), _opened(path) as file, contextlib.closing(SpillFile()) as spill:
        plan = _checked_plan(
            module, variables, file, spill, name_fn, layout, strict, convert, check_getters, session
        )
        plan.faults = Transfer(file, list(plan.assignments.values()), session).run(spill)
        if plan.faults:
            raise plan.error(module.scope_name, {})

    # A mask or an average follows the weight as the getters beneath it give it.
    added = [getter for each in plan.assignments.values() for getter in each.getters]
    # So does spectral norm's vector, if its weight was loaded without it.
    added += [
        getter
        for weight in plan.assignments
        for getter in weight.getters
        if getter.applied.kind == "spectral_norm"
        and plan.assignments.keys().isdisjoint(getter.companions)
    ]
    if added and not (session and session.graph.finalized):
        mesh = meshes.under(each.parts[0] for each in variables)
        stale = [each.stored for getter in added for each in getter.companions if each.stored]
        with tf_graphs.inside(module.graph), meshes.only_on(mesh):
            ops = restart(module._initialized_scope().record, stale)
        if session:
            session.run(ops)

    if plan.missing:
        missing = [each.path for each in plan.missing]
        logging.warning("%s has no %s for %s", file.path, missing, module.scope_name)
    derived = {
        companion
        for assignment in plan.assignments.values()
        for getter in assignment.getters
        if getter.applied.plain_shape is not None
        for companion in getter.companions
    }
    return [each.path for each in variables if each not in plan.assignments and each not in derived]


def _checked_plan(
    module: AbstractModule,
    variables: list[WholeVariable],
    file: WeightFile,
    spill: SpillFile,
    name_fn: NameFn | None,
    layout: Layout | None,
    strict: bool,
    convert: Convert | None,
    check_getters: bool,
    session: tf.compat.v1.Session | None,
) -> Plan:
    """What `load_weights` will assign, or an error if the file does not fit the module."""
    plan = Plan(variables, file, layout)
    if layout == "torch" and plan.record is not None:
        raise ValueError(f'{file.path} was written by save_weights. Leave out layout="torch".')
    if convert is not None:
        _convert_all(plan, convert, spill)
    if name_fn is None and layout != "torch":
        plan.join_parts(spill)
    plan.match(name_fn)
    plan.compare_getters(check_getters)
    if check_getters:
        plan.refuse_trained_adapters(session)
    plan.refuse_unknown_layout()
    plan.refuse_scrambled_tables()
    initial_memories.fill_in(plan, module)
    plan.require(strict, name_fn is not None)
    required = plan.missing if strict or not plan.assignments else {}
    if plan.faults or required:
        raise plan.error(module.scope_name, required)
    return plan


def _opened(source: object) -> contextlib.AbstractContextManager[WeightFile]:
    if isinstance(source, WeightFile):
        return contextlib.nullcontext(source)
    if isinstance(source, Mapping):
        return DictSource(source)
    if isinstance(source, str | os.PathLike):
        return files.open_weights(source)
    raise TypeError(f"Weights are loaded from a path or a dict of arrays, but got {source!r:.80}.")


def _convert_all(plan: Plan, convert: Convert, spill: SpillFile) -> None:
    sizes = [size_in_bytes(each.shape, each.dtype) for each in plan.variables]
    with files.ProgressBar("Converting", sum(sizes)) as bar:
        for variable, size in zip(plan.variables, sizes, strict=True):
            plan.convert(convert, variable, spill)
            bar.update(size)
