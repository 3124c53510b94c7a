"""UBJSON, the binary form of XGBoost's models.

Its typed arrays are many times faster than text, and libraries for UBJSON turn them into lists.
"""

import struct
from collections.abc import Callable
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CONSTANTS = {b"Z": None, b"T": True, b"F": False}
_TYPES = {b"i": "i1", b"U": "u1", b"I": "i2", b"l": "i4", b"L": "i8", b"d": "f4", b"D": "f8"}
_DTYPES = {marker: np.dtype(">" + kind) for marker, kind in _TYPES.items()}
_MARKERS = {dtype: marker for marker, dtype in _DTYPES.items()}


def encode(value: Any) -> bytes:
    """Return a JSON value or a NumPy vector as UBJSON. Bytes are taken to be encoded already."""
    return _ENCODERS[type(value)](value)


def member(key: str, value: Any) -> bytes:
    """Return one key of an object with its value."""
    return _key(key) + encode(value)


def array_members(key: str, values: NDArray[Any], counts: NDArray[Any]) -> list[bytes]:
    """Return `member(key, part)` for each of the parts of `values` that have these lengths."""
    start = _key(key) + _array_start(values) + b"L"
    payload = _big_endian(values)
    edges = np.append(0, np.cumsum(counts) * values.itemsize).tolist()
    parts = zip(counts.tolist(), edges[:-1], edges[1:], strict=True)
    return [start + count.to_bytes(8) + payload[first:last] for count, first, last in parts]


def _array_start(values: NDArray[Any]) -> bytes:
    return b"[$" + _MARKERS[values.dtype.newbyteorder(">")] + b"#"


def _big_endian(values: NDArray[Any]) -> bytes:
    return values.astype(values.dtype.newbyteorder(">")).tobytes()


def _integer(value: int) -> bytes:
    return b"L" + value.to_bytes(8, signed=True)


def _key(text: str) -> bytes:
    encoded = text.encode()
    return _integer(len(encoded)) + encoded


_ENCODERS: dict[type, Callable[[Any], bytes]] = {
    bytes: bytes,
    type(None): lambda _: b"Z",
    bool: lambda flag: b"T" if flag else b"F",
    int: _integer,
    float: lambda number: b"d" + struct.pack(">f", number),
    str: lambda text: b"S" + _key(text),
    dict: lambda items: b"".join([b"{", *map(member, items, items.values()), b"}"]),
    list: lambda items: b"".join([b"[", *map(encode, items), b"]"]),
    np.ndarray: lambda values: _array_start(values) + _integer(len(values)) + _big_endian(values),
}


def decode(file: BytesIO, marker: bytes = b"") -> Any:
    """Return the next value that XGBoost wrote. `marker` is its first byte, if that is read."""
    marker = marker or file.read(1)
    match marker:
        case b"i" | b"U" | b"I" | b"l" | b"L":
            return int.from_bytes(file.read(_DTYPES[marker].itemsize), signed=marker != b"U")
        case b"S":
            return file.read(decode(file)).decode()
        case b"{":
            return _decode_object(file)
        case b"[":
            return _decode_array(file)
        case b"Z" | b"T" | b"F":
            return _CONSTANTS[marker]
    dtype = _DTYPES[marker]  # a float
    return np.frombuffer(file.read(dtype.itemsize), dtype).item()


def _decode_object(file: BytesIO) -> dict[str, Any]:
    members = {}
    while (marker := file.read(1)) != b"}":
        key_length = decode(file, marker)
        key = file.read(key_length).decode()
        members[key] = decode(file)
    return members


def _decode_array(file: BytesIO) -> Any:
    """XGBoost gives each array's length first, as `[#length`, or with a type as `[$type#length`."""
    if file.read(1) == b"#":
        return [decode(file) for _ in range(decode(file))]
    dtype = _DTYPES[file.read(1)]
    file.read(1)  # the "#"
    length = decode(file)
    return np.frombuffer(file.read(length * dtype.itemsize), dtype)
