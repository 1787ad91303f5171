"""The part of feast.types.Value that Coclick writes, so that a server can parse it without importing Feast."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# The fields of feast.types.Value. Its lists and maps keep their members in field 1.
STRING, INT64, DOUBLE, STRING_LIST, INT64_LIST, DOUBLE_LIST, MAP, LIST = 2, 4, 5, 12, 14, 15, 20, 42
Field = descriptor_pb2.FieldDescriptorProto


@cache
def value_message() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="value.proto", syntax="proto3")
    value = file.message_type.add(name="Value")
    value.oneof_decl.add(name="val")
    scalars = {
        "string": (Field.TYPE_STRING, STRING, STRING_LIST),
        "int64": (Field.TYPE_INT64, INT64, INT64_LIST),
        "double": (Field.TYPE_DOUBLE, DOUBLE, DOUBLE_LIST),
    }

    def add_repeated(name: str, number: int, **members: Any) -> Any:
        value.field.add(name=f"{name}_val", number=number, type_name=name, oneof_index=0)
        wrapper = file.message_type.add(name=name)
        wrapper.field.add(name="val", number=1, label=Field.LABEL_REPEATED, **members)
        return wrapper

    for name, (kind, number, list_number) in scalars.items():
        value.field.add(name=f"{name}_val", number=number, type=kind, oneof_index=0)
        add_repeated(f"{name}_list", list_number, type=kind)
    add_repeated("list", LIST, type_name="Value")
    entry = add_repeated("map", MAP, type_name="ValEntry").nested_type.add(name="ValEntry")
    entry.options.map_entry = True
    entry.field.add(name="key", number=1, type=Field.TYPE_STRING)
    entry.field.add(name="value", number=2, type_name="Value")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Value"))
