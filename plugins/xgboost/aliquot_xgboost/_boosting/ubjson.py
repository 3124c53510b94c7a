"""UBJSON, the binary form of XGBoost's models.

Its typed arrays are many times faster than text, and libraries for UBJSON turn them into lists.
"""

import struct
from io import BytesIO
from typing import Any

import numpy as np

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
            items = (encode(key)[1:] + encode(item) for key, item in value.items())
            return b"".join([b"{", *items, b"}"])
        case np.ndarray():
            numbers = value.astype(value.dtype.newbyteorder(">")).tobytes()
            return b"[$" + _MARKERS[value.dtype.name] + b"#" + encode(len(value)) + numbers
    return b"".join([b"[", *map(encode, value), b"]"])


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
