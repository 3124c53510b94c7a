"""Writing UBJSON, the binary form of XGBoost's models.

XGBoost reads a typed array many times faster than text. No library for UBJSON writes those.
"""

import struct
from typing import Any

import numpy as np

_MARKERS = {"float32": b"d", "uint8": b"U", "int32": b"l", "int64": b"L"}


def encode(value: Any) -> bytes:
    """Return what JSON can hold, or a NumPy vector, as UBJSON. Bytes are encoded already."""
    match value:
        case bytes():
            return value
        case None | bool():
            return {None: b"Z", True: b"T", False: b"F"}[value]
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
