"""UBJSON, the binary form of XGBoost's models.

Its typed arrays are many times faster than text, and libraries for UBJSON turn them into lists.
"""

import struct
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CONSTANTS = {b"Z": None, b"T": True, b"F": False}
_TYPES = {b"i": "i1", b"U": "u1", b"I": "i2", b"l": "i4", b"L": "i8", b"d": "f4", b"D": "f8"}
_MARKERS = {np.dtype(kind).name: marker for marker, kind in _TYPES.items()}


def encode(value: Any) -> bytes:
    """Return what JSON can hold, or a NumPy vector, as UBJSON. Bytes are encoded already."""
    match value:
        case bytes():
            return value
        case None | bool():
            return next(marker for marker, each in _CONSTANTS.items() if each is value)
        case int():
            return b"L" + struct.pack(">q", value)
        case float():
            return b"d" + struct.pack(">f", value)
        case str():
            return b"S" + encode(len(text := value.encode())) + text
        case dict():
            return b"".join([b"{", *map(member, value, value.values()), b"}"])
        case np.ndarray():
            return _array_start(value) + encode(len(value)) + _big_endian(value)
    return b"".join([b"[", *map(encode, value), b"]"])


def member(key: str, value: Any) -> bytes:
    """Return one key of an object with its value."""
    return encode(key)[1:] + encode(value)


def array_members(key: str, values: NDArray[Any], counts: NDArray[Any]) -> list[bytes]:
    """Return `member(key, part)` for each of the parts of `values` that have these lengths."""
    start = encode(key)[1:] + _array_start(values) + b"L"
    numbers = _big_endian(values)
    edges = np.append(0, np.cumsum(counts) * values.itemsize).tolist()
    parts = zip(counts.tolist(), edges, edges[1:], strict=False)
    return [start + count.to_bytes(8) + numbers[first:last] for count, first, last in parts]


def _array_start(values: NDArray[Any]) -> bytes:
    return b"[$" + _MARKERS[values.dtype.name] + b"#"


def _big_endian(values: NDArray[Any]) -> bytes:
    return values.astype(values.dtype.newbyteorder(">")).tobytes()


def decode(file: BytesIO, marker: bytes = b"") -> Any:
    """Return the next value that XGBoost wrote. It gives every array's length beforehand."""
    match marker := marker or file.read(1):
        case b"S":
            return file.read(decode(file)).decode()
        case b"{":
            found = {}
            while (marker := file.read(1)) != b"}":
                key = file.read(decode(file, marker)).decode()
                found[key] = decode(file)
            return found
        case b"[" if file.read(1) == b"#":
            return [decode(file) for _ in range(decode(file))]
        case b"[":
            kind = np.dtype(">" + _TYPES[file.read(2)[:1]])
            return np.frombuffer(file.read(decode(file) * kind.itemsize), kind)
        case b"Z" | b"T" | b"F":
            return _CONSTANTS[marker]
    kind = np.dtype(">" + _TYPES[marker])
    return np.frombuffer(file.read(kind.itemsize), kind).item()
