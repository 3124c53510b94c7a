"""The stored form of a sketch. `docs/sketches.md` describes it."""

import json
import struct
import zlib
from typing import Any, NamedTuple

import numpy as np

from aliquot._errors import InvalidValueError
from aliquot.backends import Summary
from aliquot.quantiles._levels import MOST_ROWS

MAGIC = b"\x89ALQSKT\n"
_VERSION = 1
_START = struct.Struct("<8sII")  # magic, version, and the length of the header


class Stored(NamedTuple):
    """A sketch's state, on the host."""

    eps: float
    missing: float
    n_rows: int
    n_columns: int | None
    names: list[str] | None
    pending_rows: int
    summaries: list[Summary | None]
    """The exact summary of the pending rows, and then each level."""


def encode(stored: Stored) -> bytes:
    """Return the bytes of a sketch, which depend on its content alone."""
    header: dict[str, Any] = stored._asdict()
    header["missing"] = repr(stored.missing)  # JSON has no NaN or infinity
    header["summaries"] = [summary is not None for summary in stored.summaries]
    text = json.dumps(header).encode()
    parts = [_START.pack(MAGIC, _VERSION, len(text)), text]
    for s in filter(None, stored.summaries):
        lengths = s.stops - s.starts
        used = np.repeat(s.starts - (np.cumsum(lengths) - lengths), lengths)
        used += np.arange(len(used))
        parts += [field.astype("<i8").tobytes() for field in (lengths, s.count)]
        floats = s.error, s.minimum, s.maximum, s.values[used], s.ranks[used]
        parts += [field.astype("<f8").tobytes() for field in floats]
    body = b"".join(parts)
    return body + zlib.crc32(body).to_bytes(4, "little")


def decode(data: bytes) -> Stored:
    """Return the state in `data`, checked so that no kernel can be led out of bounds."""
    if len(data) < _START.size or not data.startswith(MAGIC):
        raise InvalidValueError("these bytes are not a stored sketch")
    _, version, length = _START.unpack_from(data)
    if version > _VERSION:
        raise InvalidValueError(f"this sketch has format version {version}; upgrade aliquot")
    try:
        _require(zlib.crc32(data[:-4]).to_bytes(4, "little") == data[-4:], "its checksum is wrong")
        stored = Stored(**json.loads(data[_START.size : _START.size + length]))
        _check_header(stored)
        reader = _Decoder(data[_START.size + length : -4], stored)
        summaries = [reader.summary() if held else None for held in stored.summaries]
        _require(reader.is_done(), "it has bytes left over")
        return stored._replace(missing=float(stored.missing), summaries=summaries)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InvalidValueError(f"this stored sketch is damaged: {error}") from error


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def _check_header(stored: Stored) -> None:
    columns, names = stored.n_columns, stored.names
    counts = stored.n_rows, stored.pending_rows, 1 if columns is None else columns
    _require(
        all(type(count) is int for count in counts)
        and 0 <= stored.pending_rows <= stored.n_rows <= MOST_ROWS
        and 0 <= stored.eps < 1
        and 0 < len(stored.summaries) <= 64
        and (columns is None) != bool(stored.summaries[0])
        and (stored.n_rows == 0 and not any(stored.summaries) if columns is None else columns > 0)
        and (names is None or [type(name) for name in names] == [str] * len(names))
        and (names is None or len(names) == columns),
        "its header is not consistent",
    )


class _Decoder:
    def __init__(self, data: bytes, stored: Stored) -> None:
        self._data, self._at, self._stored = data, 0, stored

    def is_done(self) -> bool:
        return self._at == len(self._data)

    def _array(self, kind: str, count: int) -> Any:
        array = np.frombuffer(self._data, f"<{kind}8", count, self._at).astype(f"{kind}8")
        self._at += array.nbytes
        return array

    def summary(self) -> Summary:
        columns = self._stored.n_columns or 0
        lengths, count, error, minimum, maximum = (self._array(k, columns) for k in "iifff")
        most = np.minimum(count, len(self._data))
        _require(((lengths >= 0) & (lengths <= most)).all(), "its lengths are wrong")
        stops = np.cumsum(lengths)
        values, ranks = (self._array("f", int(stops[-1])) for _ in range(2))
        owner = np.repeat(np.arange(columns), lengths)
        within = owner[1:] == owner[:-1]
        _require(
            ((values[1:] > values[:-1]) & (ranks[1:] >= ranks[:-1]))[within].all()
            and ((values >= minimum[owner]) & (values <= maximum[owner])).all()
            and ((ranks >= 1e-280) & (ranks < 1e300)).all()
            and ((error >= 0) & (error < np.inf) & (count <= self._stored.n_rows)).all(),
            "its values are out of order or of range",
        )
        return Summary(values, ranks, stops - lengths, stops, error, count, minimum, maximum)
