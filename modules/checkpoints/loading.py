"""Loading a module's weights by name."""

import contextlib
import os
from collections.abc import Mapping
from typing import Literal

import tensorflow as tf
from absl import logging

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

    Keys are those of `variables_by_path`, or the variables' names as in Sonnet 1. The file may
    have them under a prefix, if only one fits, and may hold other layers and optimizer slots.
    Tensors are read one at a time. On an error no variable changes.

    Args:
        module: The module.
        path: A dict of arrays or tensors; a `.safetensors` or `.npz` file; an index of shards; a
            checkpoint's prefix or one of its files; or a folder with one of these. It may be any
            address of `tf.io.gfile`.
        name_fn: Turns a key into the file's, or into None to leave that variable as it is.
        strict: Whether a missing key is an error, and so is a part of a loaded layer that has no
            variable, such as a bias. A wrong shape always is. An adapter's variables may always be
            absent together, as may what `select` left out of the file.
        layout: `"torch"` turns each kernel from PyTorch's order of axes, and `"tensorflow"` says
            that none needs it. With either, `norm/gamma` is also found as `norm.weight`, and so on.
            It is required if the file looks like PyTorch's and a kernel fits both ways.
        convert: Is called with each key and the file, as a mapping of arrays. It returns the
            variable's final value, which is not turned, or None to leave it to the other arguments.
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
    """
    variables, session = whole_variables(module), session_for(module)
    if layout not in layouts.LAYOUTS:
        raise ValueError(f"layout must be one of {layouts.LAYOUTS}, but got {layout!r}.")
    for name, function in {"name_fn": name_fn, "convert": convert}.items():
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be a function, but got a {type(function).__name__}.")

    with _opened(path) as file, contextlib.closing(SpillFile()) as spill:
        plan = checked_plan(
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
        stale = [each.stored for getter in added for each in getter.companions if each.stored]
        with tf_graphs.inside(module.graph):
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


def checked_plan(
    module: AbstractModule,
    variables: list[WholeVariable],
    file: WeightFile,
    spill: SpillFile,
    name_fn: NameFn | None,
    layout: Layout | None,
    strict: bool = True,
    convert: Convert | None = None,
    check_getters: bool = True,
    session: tf.compat.v1.Session | None = None,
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
