"""Loading and saving a module's weights by name."""

import re
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from absl import logging

from .. import errors
from .._core import naming
from .._core.private_tf import tf_variables
from ..base import AbstractModule
from ..custom_getters.lora_getter import pairs_of_factors
from . import files, matching

_MOST_CAUSES = 20


def load_weights(
    module: AbstractModule,
    path: files.PathLike,
    name_fn: Callable[[str], str | None] | None = None,
    strict: bool = True,
) -> list[str]:
    """Loads a name-based checkpoint into a connected module, eagerly or in the default session.

    Keys are variable names relative to the module. The file may have them under a prefix, if only
    one fits, and may hold more, such as optimizer slots. On an error no variable changes.

    Args:
        module: The module.
        path: A checkpoint's prefix, one of its files or its folder, or a `.safetensors` file.
        name_fn: Turns a key into the file's, or into None to leave that variable as it is.
        strict: Whether a missing key is an error. A wrong shape always is, and the two LoRA
            factors of a weight may always be absent together.

    Returns:
        The keys of the variables that were left as they were.

    Raises:
        ValueError: The file is damaged or does not fit. The message lists the causes.
        FileNotFoundError: There is no such file.

    >>> import tempfile
    >>> trained, fresh, x = snt.Linear(2), snt.Linear(2), tf.ones([1, 3])
    >>> _ = trained(x), fresh(x)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     snt.load_weights(fresh, snt.save_weights(trained, f"{folder}/model"))
    []
    >>> bool(tf.reduce_all(trained(x) == fresh(x)))
    True
    """
    parts, outside = _variables_by_key(module)
    session, file = _session_for(module), files.open_weights(path)
    wanted = {}
    for name, (first, *_) in parts.items():
        key = name if name_fn is None else name_fn(name)
        if not isinstance(key, str | None):
            raise TypeError(f"name_fn must return a string or None, but gave {key!r} for {name!r}.")
        if key is not None:
            shape = tuple(tf_variables.slice_of(first)[0])
            around = _around_own_name(first.name, key)
            full_name, dtype = naming.without_index(first.name), first.dtype.base_dtype
            wanted[name] = matching.Wanted(name, full_name, key, shape, dtype, around)
    groups = [[w for w in wanted.values() if (w.name in outside) == far] for far in (False, True)]
    found = matching.match(groups, file)
    for name in pairs_of_factors(found.missing):
        del found.missing[name]
    _check(found, file, module.scope_name, strict)

    values = []
    for name, key in found.keys.items():
        whole = file.read(key).astype(wanted[name].dtype.as_numpy_dtype).reshape(wanted[name].shape)
        values += [(part, whole[tf_variables.slice_of(part)[1]]) for part in parts[name]]
    for variable, value in values:
        _assign(variable, value, session)
    if found.missing:
        logging.warning("%s has no %s for %s", file.path, list(found.missing), module.scope_name)
    return [name for name in parts if name not in found.keys]


def _around_own_name(variable_name: str, key: str) -> tuple[str, str] | None:
    """`VectorQuantizerEMA` has variables such as `vq/vq/ema_dw/biased`, as Sonnet 1 named them."""
    repeated = re.fullmatch(r"(.+)/\1(/[^/]+/(?:biased|local_step)):0", variable_name)
    if repeated is None or not key.endswith(repeated[1] + repeated[2]):
        return None
    return key.removesuffix(repeated[1] + repeated[2]), repeated[2]


def _check(found: matching.Match, file: files.WeightFile, owner: str, strict: bool) -> None:
    missing = found.missing if strict or not found.keys else {}
    total = len(found.faults) + len(missing)
    if not total:
        return
    causes = found.faults[:_MOST_CAUSES]
    for name, key in list(missing.items())[: _MOST_CAUSES - len(causes)]:
        causes.append(matching.describe_missing(name, key, file))
    if total > len(causes):
        causes.append(f"and {total - len(causes)} more")
    if "_CHECKPOINTABLE_OBJECT_GRAPH" in file.shapes:
        advice = "The file is object-based: restore it with tf.train.Checkpoint."
    else:
        advice = "name_fn can rename a key, or skip it by returning None."
    raise ValueError(
        "\n  ".join([f"Cannot load {file.path} into {owner}; no variable was changed:", *causes])
        + f"\n{advice}"
    )


def _assign(variable: tf.Variable, value: np.ndarray, session: tf.compat.v1.Session | None) -> None:
    if session is None:
        variable.assign(value)
        return
    start = variable.initializer.inputs[1]
    if session.graph.is_feedable(start):  # This adds no op, so the graph may be finalized.
        session.run(variable.initializer, {start: value})
    else:
        with session.graph.as_default():
            session.run(variable.assign(value).op)


def save_weights(module: AbstractModule, path: files.PathLike) -> str:
    """Writes the weights of a connected module for `load_weights`, and returns the path.

    It works eagerly or in the default session. A path that ends in `.safetensors` gets that
    format. Any other is the prefix of a checkpoint, which TensorFlow 1.15 reads too.
    """
    parts, _ = _variables_by_key(module)
    if not parts:
        raise ValueError(f"{module.scope_name} has no variables to save.")
    session = _session_for(module)
    values = session.run(parts) if session else tf.nest.map_structure(lambda v: v.numpy(), parts)
    arrays = {}
    for key, variables in parts.items():
        shape, dtype = tf_variables.slice_of(variables[0])[0], variables[0].dtype.as_numpy_dtype
        arrays[key] = np.empty(shape, dtype)
        for variable, value in zip(variables, values[key], strict=True):
            arrays[key][tf_variables.slice_of(variable)[1]] = value
    return files.write_weights(path, arrays)


def _variables_by_key(module: AbstractModule) -> tuple[dict[str, list[tf.Variable]], set[str]]:
    """The parts of each variable but the local ones, and the keys of those outside the scope."""
    if not isinstance(module, AbstractModule):
        raise TypeError(f"Weights are loaded into and saved from a module, but got {module!r}.")
    local = {id(v) for v in module.get_all_variables(tf.compat.v1.GraphKeys.LOCAL_VARIABLES)}
    parts: dict[str, list[tf.Variable]] = {}
    outside, places = set(), set()
    for variable in module.variables:
        if id(variable) in local:
            continue
        name = tf_variables.partitioned_name(variable) or naming.without_index(variable.name)
        key = naming.relative(name, module.scope_name) or name
        place = key, str(tf_variables.slice_of(variable)[1])
        if place in places:
            raise ValueError(
                f"{module.scope_name} uses two variables called {key!r}, which a file cannot tell "
                "apart. Name their modules differently, or use tf.train.Checkpoint."
            )
        places.add(place)
        parts.setdefault(key, []).append(variable)
        if key == name:
            outside.add(key)
    return parts, outside


def _session_for(module: AbstractModule) -> tf.compat.v1.Session | None:
    if module.graph is None and tf.executing_eagerly():
        return None
    session = tf.compat.v1.get_default_session()
    if session is None or session.graph is not module.graph:
        raise errors.NotSupportedError(
            f"The weights of {module.scope_name} can be loaded and saved "
            + (
                "in a session on its graph. Do it inside `with session.as_default():`."
                if module.graph
                else "eagerly. Do it outside the function or graph."
            )
        )
    return session
