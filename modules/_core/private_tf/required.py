"""Checks that the private names which the library relies on still exist.

Most private names fail by themselves when they are gone. These checks are for those that would not:
a function that is looked for on the stack, and an attribute that only some objects have. If one of
them were renamed, the library would take "not found" for an answer and compute something else.
"""

import functools
import inspect
import pkgutil
import sys
from types import CodeType
from typing import Any

import tensorflow as tf

from ... import errors

_TF, _KERAS = "tensorflow.python.", "keras.src."
_NEW_VARIABLE = _TF + "ops.resource_variable_ops:BaseResourceVariable.__init__"
_NEW_TRACKABLE = _TF + "trackable.base:Trackable._maybe_initialize_trackable"

# For each optional name, a function of TensorFlow or Keras that uses it.
USED_BY = {
    "_distribute_strategy": _NEW_VARIABLE,
    "_in_graph_mode": _NEW_VARIABLE,
    "_save_slice_info": _NEW_VARIABLE,
    "_self_name_based_restores": _NEW_TRACKABLE,
    "_self_unconditional_deferred_dependencies": _NEW_TRACKABLE,
    "_self_update_uid": _NEW_TRACKABLE,
    "coord": _TF + "distribute.mirrored_run:_MirroredReplicaThread.__init__",
    "is_control_flow_graph": _TF + "framework.func_graph:FuncGraph.__init__",
    "internal_grad_fn": _TF + "ops.custom_gradient:_graph_mode_decorator",
    "autograph_info__": _TF + "autograph.impl.api:is_autograph_artifact",
    "ag_source_map": _TF + "autograph.impl.api:_convert_actual",
    "__autograph_generated_file": _TF + "autograph.pyct.loader:load_source",
    "current_call_ctx": _KERAS + "layers.layer:Layer._get_call_context",
    "name_scope_stack": _KERAS + "backend.common.name_scope:name_scope.__enter__",
    "shared_objects/id_to_obj_map": _KERAS
    + "saving.serialization_lib:ObjectSharingScope.__enter__",
    "stateless_scope": _KERAS + "backend.common.stateless_scope:StatelessScope.__enter__",
    "symbolic_scope": _KERAS + "backend.common.symbolic_scope:SymbolicScope.__enter__",
}


def missing(what: str) -> errors.NotSupportedError:
    """The error for a private name that is gone."""
    installed = f"TensorFlow {tf.__version__}"
    if keras_version := getattr(sys.modules.get("keras"), "__version__", None):
        installed += f" with Keras {keras_version}"
    return errors.NotSupportedError(
        f"Sestet relies on {what}, and cannot find it in {installed}. Upgrade Sestet, or go back "
        "to an earlier release of TensorFlow and Keras."
    )


@functools.cache
def lookup(path: str) -> Any:
    """The object at a path of the form `package.module:Class.member`."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise missing(path) from error


@functools.cache
def code_of(path: str, *variables: str) -> CodeType:
    """The code of the function at `path`, which must have these local variables.

    A nested function is written as in its qualified name: `module:outer.<locals>.inner`.
    """
    outermost, *nested = path.split(".<locals>.")
    code = getattr(inspect.unwrap(lookup(outermost)), "__code__", None)
    for name in nested:
        constants = code.co_consts if code else ()
        code = next((x for x in constants if isinstance(x, CodeType) and x.co_name == name), None)
    if code is None:
        raise missing(path)
    for name in variables:
        if name not in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            raise missing(f"the variable {name!r} of {path}")
    return code


@functools.cache
def in_use(name: str) -> str:
    """Returns a key of `USED_BY`, after checking that the function given there still uses it."""
    code = code_of(USED_BY[name])
    if name not in (*code.co_names, *code.co_varnames, *code.co_consts):
        raise missing(f"the name {name!r} in {USED_BY[name]}")
    return name


def attribute(owner: object, name: str, default: Any) -> Any:
    """`getattr`, for a private attribute that only some objects have."""
    return getattr(owner, in_use(name), default)


def overwrite(owner: object, name: str, value: object) -> None:
    """`setattr`, for a private attribute. Setting one that was renamed would have no effect."""
    if not hasattr(owner, name):
        raise missing(f"the attribute {name!r} of {type(owner).__name__}")
    setattr(owner, name, value)
