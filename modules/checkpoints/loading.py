"""Loading a module's weights by name."""

import contextlib
import os
import warnings
from collections.abc import Mapping
from typing import Literal

import numpy as np
import tensorflow as tf
from absl import logging

from .._core.hints import TensorLike
from ..base import AbstractModule
from . import files, layouts, progress, storage
from .assigning import Shelf, Transfer
from .keys import session_for, whole_variables
from .matching import NameFn
from .planning import Convert, Plan
from .sources import DictSource, WeightFile, size_in_bytes


def load_weights(
    module: AbstractModule,
    path: storage.PathLike | Mapping[str, TensorLike],
    name_fn: NameFn | None = None,
    strict: bool = True,
    *,
    layout: Literal["torch", "tensorflow"] | None = None,
    convert: Convert | None = None,
    check_getters: bool = True,
) -> list[str]:
    """Loads weights by name into a connected module, eagerly or in the default session.

    Keys are those of `variables_by_path`, or the variables' names as in Sonnet 1. The file may
    have them under a prefix, if only one fits, and may hold more, such as optimizer slots. Tensors
    are read one at a time. On an error no variable changes.

    Args:
        module: The module.
        path: A dict of arrays or tensors; a `.safetensors` or `.npz` file; an index of shards; a
            checkpoint's prefix or one of its files; or a folder with one of these. It may be any
            address of `tf.io.gfile`.
        name_fn: Turns a key into the file's, or into None to leave that variable as it is.
        strict: Whether a missing key is an error. A wrong shape always is. An adapter's variables
            may always be absent together, as may what `select` left out of the file.
        layout: `"torch"` turns each kernel from PyTorch's order of axes, and `"tensorflow"` says
            that none needs it. With either, `norm/gamma` is also found as `norm.weight`, and so on.
        convert: Is called with each key and the file, as a mapping of arrays. It returns the
            variable's final value, which is not turned, or None to leave it to the other arguments.
        check_getters: Whether to refuse a file that was saved with other getters than the module
            has, such as a LoRA with another `alpha`.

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

    with _opened(path) as file, contextlib.closing(Shelf()) as shelf:
        plan = Plan(variables, file, layout)
        if layout == "torch" and plan.record is not None:
            raise ValueError(f'{file.path} was written by save_weights. Leave out layout="torch".')
        if convert is not None:
            _convert_all(plan, convert, shelf)
        if name_fn is None and layout != "torch":
            plan.join_parts(shelf)
        plan.match(name_fn)
        plan.compare_getters(check_getters, strict)
        plan.require(strict, name_fn is not None)
        required = plan.missing if strict or not plan.assignments else {}
        if plan.faults or required:
            raise plan.error(module.scope_name, required)
        # Warnings come first, since a filter may turn them into errors.
        for message in [*plan.warnings, *(_kept_adapters(plan, session) if check_getters else ())]:
            warnings.warn(message, stacklevel=2)
        plan.faults = Transfer(file, list(plan.assignments.values()), session).run(shelf)
        if plan.faults:
            raise plan.error(module.scope_name, {})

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


def _opened(source: object) -> contextlib.AbstractContextManager[WeightFile]:
    if isinstance(source, WeightFile):
        return contextlib.nullcontext(source)
    if isinstance(source, Mapping):
        return DictSource(source)
    if isinstance(source, str | os.PathLike):
        return files.open_weights(source)
    raise TypeError(f"Weights are loaded from a path or a dict of arrays, but got {source!r:.80}.")


def _convert_all(plan: Plan, convert: Convert, shelf: Shelf) -> None:
    sizes, done = [size_in_bytes(each.shape, each.dtype) for each in plan.variables], 0
    with progress.shown("Converting", sum(sizes), lambda: done / max(sum(sizes), 1)):
        for variable, size in zip(plan.variables, sizes, strict=True):
            plan.convert(convert, variable, shelf)
            done += size


def _kept_adapters(plan: Plan, session: tf.compat.v1.Session | None) -> list[str]:
    """A warning if a whole model without adapters is loaded beneath ones that were trained."""

    def is_nonzero(variable: tf.Variable) -> bool:
        with contextlib.suppress(tf.errors.FailedPreconditionError):  # It has no value yet.
            return bool(np.any(session.run(variable) if session else variable.numpy()))
        return False

    trained = [
        weight.path
        for weight, getters in plan.added_getters.items()
        for getter in getters
        if weight in plan.assignments and getter.zero_when_idle is not None
        if any(map(is_nonzero, getter.zero_when_idle.parts))
    ]
    if not trained or (plan.record and plan.record.is_partial):
        return []
    message = (
        f"{plan.file.path} has no adapter for {trained[:3]}, so the module keeps its trained one, "
        "and its outputs differ from the saved model's. If that is meant, pass check_getters=False."
    )
    return [message]
