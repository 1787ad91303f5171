"""The part of feast.types.Value that Coclick writes, so that a server can parse it without importing Feast."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from coclick.online import wire

Field = descriptor_pb2.FieldDescriptorProto


@cache
def value_message() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="value.proto", syntax="proto3")
    value = file.message_type.add(name="Value")
    value.oneof_decl.add(name="val")
    scalars = {
        "string": (Field.TYPE_STRING, wire.STRING, wire.STRING_LIST),
        "int64": (Field.TYPE_INT64, wire.INT64, wire.INT64_LIST),
        "double": (Field.TYPE_DOUBLE, wire.DOUBLE, wire.DOUBLE_LIST),
    }

    def add_repeated(name: str, number: int, **members: Any) -> Any:
        value.field.add(name=f"{name}_val", number=number, type_name=name, oneof_index=0)
        holder = file.message_type.add(name=name)
        holder.field.add(name="val", number=1, label=Field.LABEL_REPEATED, **members)
        return holder

    for name, (kind, number, of_list) in scalars.items():
        value.field.add(name=f"{name}_val", number=number, type=kind, oneof_index=0)
        add_repeated(f"{name}_list", of_list, type=kind)
    add_repeated("list", wire.LIST, type_name="Value")
    entry = add_repeated("map", wire.MAP, type_name="ValEntry").nested_type.add(name="ValEntry")
    entry.options.map_entry = True
    entry.field.add(name="key", number=1, type=Field.TYPE_STRING)
    entry.field.add(name="value", number=2, type_name="Value")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Value"))
