"""Feast's keys and protobuf values as bytes, encoded an Arrow column at a time. Tests compare them with Feast's."""

import struct
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coclick.online import feast_value

KEY_STRING = 2  # feast.ValueType.STRING

VARINT, FIXED64, DELIMITED = 0, 1, 2


def key_prefix(names: tuple[str, ...], *values: str) -> bytes:
    """A version 3 Feast key, up to these values: the number of names, the names in order, then the values."""
    return struct.pack("<I", len(names)) + b"".join(map(key_part, (*names, *values)))


def key_part(text: str) -> bytes:
    return struct.pack("<II", KEY_STRING, len(encoded := text.encode())) + encoded


def entity_id_of(key: bytes, names: bytes) -> str:
    """The entity id in a (generation, id) key. `names` is the encoded key names that the key starts with."""
    (generation_size,) = struct.unpack_from("<I", key, len(names) + 4)
    return key[len(names) + generation_size + 16 :].decode(errors="replace")


def encode_keys(prefix: bytes, *columns: pa.Array) -> pa.Array:
    """The keys that end with each row's values."""
    parts: list[pa.Array | bytes] = [prefix]
    for texts in columns:
        sizes = _fixed_width(pc.binary_length(texts).to_numpy().astype("<u4"))
        parts += [struct.pack("<I", KEY_STRING), sizes, texts.cast(pa.binary())]
    return concat_bytes(*parts)


def encode_values(column: pa.Array) -> pa.Array:
    """A serialised feast.types.Value for each cell. A null is the empty message."""
    kind = column.type
    if pa.types.is_string(kind):
        encoded = _delimited(feast_value.STRING, column.cast(pa.binary()))
    elif pa.types.is_integer(kind):
        encoded = concat_bytes(_tag(feast_value.INT64, VARINT), _varints(column.fill_null(0).to_numpy()))
    elif pa.types.is_floating(kind):
        encoded = concat_bytes(
            _tag(feast_value.DOUBLE, FIXED64), _fixed_width(column.fill_null(0).to_numpy().astype("<f8"))
        )
    elif pa.types.is_list(kind) or pa.types.is_map(kind):
        encoded = _encode_members(column)
    else:
        raise TypeError(f"A column of {kind} has no encoding for Feast.")
    return pc.if_else(column.is_valid(), encoded, b"") if column.null_count else encoded


def decode(value: bytes) -> Any:
    """A serialised feast.types.Value as plain Python."""
    return _to_python(feast_value.value_message().FromString(value))


def decode_entries(value: bytes, keys: Iterable[str]) -> dict[str, list[float]]:
    """Of a serialised map of number lists, only these keys. Converting a whole map would take longer than a ranking."""
    entries = feast_value.value_message().FromString(value).map_val.val
    return {key: entries[key].double_list_val.val[:] for key in keys if key in entries}


def _to_python(value: Any) -> Any:
    match kind := value.WhichOneof("val"):
        case None:
            return None
        case "list_val":
            return [member.string_list_val.val[:] or _to_python(member) for member in value.list_val.val]
        case "map_val":
            return {key: _to_python(member) for key, member in sorted(value.map_val.val.items())}
    return getattr(value, kind).val[:] if kind.endswith("_list_val") else getattr(value, kind)


def concat_bytes(*parts: pa.Array | bytes) -> pa.Array:
    return pc.binary_join_element_wise(*parts, b"")


def offsets_of(texts: pa.Array) -> np.ndarray:
    return np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)


def _encode_members(lists: pa.Array) -> pa.Array:
    bounds = lists.offsets.to_numpy()
    members = lists.values.slice(bounds[0], bounds[-1] - bounds[0])

    def by_list(parts: pa.Array) -> pa.Array:
        # A list's members are already contiguous, so joining them only needs new offsets.
        return _binary(offsets_of(parts)[bounds - bounds[0]], parts.buffers()[2])

    if pa.types.is_map(lists.type):
        keys, values = members.flatten()
        entries = concat_bytes(_delimited(1, keys.cast(pa.binary())), _delimited(2, encode_values(values)))
        return _delimited(feast_value.MAP, by_list(_delimited(1, entries)))
    if pa.types.is_string(members.type):
        return _delimited(feast_value.STRING_LIST, by_list(_delimited(1, members.cast(pa.binary()))))
    if pa.types.is_integer(members.type) or pa.types.is_floating(members.type):
        is_integer, numbers = pa.types.is_integer(members.type), members.to_numpy()
        packed = _delimited(1, by_list(_varints(numbers) if is_integer else _fixed_width(numbers.astype("<f8"))))
        return _delimited(
            feast_value.INT64_LIST if is_integer else feast_value.DOUBLE_LIST,
            pc.if_else(np.diff(bounds) > 0, packed, b""),
        )
    return _delimited(feast_value.LIST, by_list(_delimited(1, encode_values(members))))


def _delimited(field: int, payloads: pa.Array) -> pa.Array:
    return concat_bytes(_tag(field, DELIMITED), _varints(np.diff(offsets_of(payloads))), payloads)


def _tag(field: int, wire_type: int) -> bytes:
    return _varints(np.array([field << 3 | wire_type]))[0].as_py()


def _varints(numbers: np.ndarray) -> pa.Array:
    """Seven bits to a byte, lowest first, with the top bit set on all but the last."""
    if numbers.min(initial=0) >= 0 and numbers.max(initial=0) < 128:
        return _fixed_width(numbers.astype(np.uint8))
    unsigned = numbers.astype(np.int64).view(np.uint64)
    shifted = unsigned[:, None] >> np.arange(0, int(unsigned.max()).bit_length(), 7, dtype=np.uint64)
    used = shifted > 0
    used[:, 0] = True
    digits = shifted.astype(np.uint8) & 127 | (shifted > 127).astype(np.uint8) << 7
    return _binary(np.append(0, used.sum(1).cumsum()), pa.py_buffer(digits[used]))


def _fixed_width(numbers: np.ndarray) -> pa.Array:
    return _binary(np.arange(0, numbers.nbytes + 1, numbers.itemsize, dtype=np.int32), pa.py_buffer(numbers))


def _binary(offsets: np.ndarray, content: pa.Buffer) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets.astype(np.int32, copy=False)), content]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
