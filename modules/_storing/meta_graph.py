"""Writes the `sonnet` collection into a meta graph, and reads it back.

The wire format is that of Sonnet 1.36, so that each library reads the other's files.
"""

import collections
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from .. import errors
from .._core import naming
from .._core.connections import SONNET_COLLECTION_NAME, ConnectedSubGraph, ModuleInfo
from .._core.private_tf import tf_graphs

# Fields in the order of their numbers; `*` marks a repeated one. On the wire a map is a list of
# entries, and reading it as one keeps the order of a named tuple's fields.
_MESSAGES = {
    "Module": "module_name:string scope_name:string subgraphs:*Subgraph class_name:string",
    "Subgraph": "name_scope:string inputs:Nest outputs:Nest",
    "Nest": "value:string list:Items tuple:Items dict:Map named_tuple:NamedMap special:Special",
    "Items": "items:*Nest",
    "Entry": "key:string value:Nest",
    "Map": "entries:*Entry",
    "NamedMap": "name:string entries:*Entry",
    "Special": "name:string object:Nest",
}
_Sparse = collections.namedtuple("_Sparse", ["indices", "values", "dense_shape"])


class Unserializable:
    """Stands, after an import, for an argument or result that was not a tensor of the graph."""


def _module_message() -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="modules.proto", package="sestet")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, spec in enumerate(fields.split(), start=1):
            name, kind = spec.split(":")
            label = field.LABEL_REPEATED if kind.startswith("*") else field.LABEL_OPTIONAL
            added = message.field.add(name=name, number=number, label=label)
            added.type = field.TYPE_STRING if kind == "string" else field.TYPE_MESSAGE
            if kind != "string":
                added.type_name = ".sestet." + kind.lstrip("*")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("sestet.Module"))


_ModuleMessage = _module_message()


def _write(value: Any, nest: Any, scope: str, open_ids: frozenset[int] = frozenset()) -> None:
    inside = open_ids | {id(value)}
    if id(value) in open_ids:  # A container that holds itself.
        nest.value = ""
    elif isinstance(value, tf.SparseTensor):
        nest.special.name = "SparseTensor"
        _write(_Sparse(value.indices, value.values, value.dense_shape), nest.special.object, scope)
    elif isinstance(value, Mapping) or (isinstance(value, tuple) and hasattr(value, "_fields")):
        target = nest.dict if isinstance(value, Mapping) else nest.named_tuple
        target.SetInParent()
        if not isinstance(value, Mapping):
            target.name, value = type(value).__name__, value._asdict()  # type: ignore[attr-defined]
        for key, item in value.items():
            _write(item, target.entries.add(key=str(key)).value, scope, inside)
    elif isinstance(value, (list, tuple)):
        target = nest.list if isinstance(value, list) else nest.tuple
        target.SetInParent()
        for item in value:
            _write(item, target.items.add(), scope, inside)
    elif tf.is_symbolic_tensor(value) and not value.graph.building_function:
        nest.value = naming.relative(value.name, scope) or value.name
    else:
        nest.value = ""


def _read(nest: Any, scope: str) -> Any:
    if nest.HasField("list") or nest.HasField("tuple"):
        items = [_read(item, scope) for item in (*nest.list.items, *nest.tuple.items)]
        return items if nest.HasField("list") else tuple(items)
    if nest.HasField("dict"):
        return {entry.key: _read(entry.value, scope) for entry in nest.dict.entries}
    if nest.HasField("named_tuple"):
        fields = {entry.key: _read(entry.value, scope) for entry in nest.named_tuple.entries}
        kind = collections.namedtuple(nest.named_tuple.name, fields)  # type: ignore[misc]
        return kind(**fields)
    if nest.HasField("special"):
        if nest.special.name != "SparseTensor":
            raise errors.ModuleInfoError(
                f"The meta graph describes a module's tensors as a {nest.special.name!r}, but the "
                "only special type is 'SparseTensor'."
            )
        parts = _read(nest.special.object, scope)._asdict()
        if all(map(tf.is_tensor, parts.values())):
            return tf.SparseTensor(**parts)
    elif nest.value:
        try:
            return tf.compat.v1.get_default_graph().as_graph_element(naming.join(scope, nest.value))
        except KeyError:  # The tensor was pruned from the graph.
            pass
    return Unserializable()


def _to_proto(info: ModuleInfo, export_scope: str | None = None) -> Any:
    scope = export_scope or ""
    scope_name = naming.relative(info.scope_name + "/", scope)
    if scope_name is None:
        return None
    message = _ModuleMessage(
        module_name=info.module_name, scope_name=scope_name[:-1], class_name=info.class_name
    )
    for subgraph in info.connected_subgraphs:
        name_scope = naming.relative(subgraph.name_scope, scope) or subgraph.name_scope
        written = message.subgraphs.add(name_scope=name_scope)
        _write(subgraph.inputs, written.inputs, scope)
        _write(subgraph.outputs, written.outputs, scope)
    return message


def _from_proto(message: Any, import_scope: str | None = None) -> ModuleInfo:
    scope = import_scope or ""
    scope_name = naming.join(scope, message.scope_name)
    info = ModuleInfo(message.module_name, scope_name, message.class_name, [])
    for subgraph in message.subgraphs:
        inputs, outputs = _read(subgraph.inputs, scope), _read(subgraph.outputs, scope)
        name_scope = naming.join(scope, subgraph.name_scope)
        info.connected_subgraphs.append(ConnectedSubGraph(info, name_scope, inputs, outputs))
    return info


def register() -> None:
    """Has TensorFlow export and import the collection. It affects no other."""
    tf_graphs.register_collection(SONNET_COLLECTION_NAME, _ModuleMessage, _to_proto, _from_proto)
