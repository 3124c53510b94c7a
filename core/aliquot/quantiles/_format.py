"""The stored form of a sketch, which `docs/reference/formats.md` describes."""

import json
import struct
import zlib
from typing import Any, NamedTuple

import numpy as np

from aliquot._errors import InvalidValueError
from aliquot.backends import Summary
from aliquot.quantiles._inputs import MIN_WEIGHT
from aliquot.quantiles._levels import MAX_ROWS

MAGIC = b"\x89ALQSKT\n"
_VERSION = 1
_PREAMBLE = struct.Struct("<8sII")  # magic, version, and the length of the header
_CHECKSUM_BYTES = 4
_MAX_SUMMARIES = 64
_MAX_RANK = 1e300


class StoredSketch(NamedTuple):
    """A sketch's state, in main memory. The fields' names are the keys of the stored header."""

    eps: float
    missing: float
    n_rows: int
    n_columns: int | None
    """The number of columns, or `None` before the first update."""
    names: list[str] | None
    pending_rows: int
    summaries: list[Summary | None]
    """The exact summary of the pending rows, and then that of each level, or `None` if empty."""


def encode(stored: StoredSketch) -> bytes:
    """Return the bytes of a sketch, which depend on its content alone."""
    header: dict[str, Any] = stored._asdict()
    header["missing"] = repr(stored.missing)  # JSON has no NaN or infinity
    header["summaries"] = [summary is not None for summary in stored.summaries]
    text = json.dumps(header).encode()
    parts = [_PREAMBLE.pack(MAGIC, _VERSION, len(text)), text]
    for summary in stored.summaries:
        if summary is not None:
            parts += _encode_summary(summary)
    body = b"".join(parts)
    return body + _checksum(body)


def _encode_summary(summary: Summary) -> list[bytes]:
    """Return the bytes of each of a summary's arrays, without the gaps between its columns."""
    lengths = summary.stops - summary.starts
    packed_starts = np.cumsum(lengths) - lengths
    entries = np.repeat(summary.starts - packed_starts, lengths)
    entries += np.arange(len(entries))
    integers = [lengths, summary.count]
    floats = [summary.error, summary.minimum, summary.maximum]
    floats += [summary.values[entries], summary.ranks[entries]]
    return [
        *(array.astype("<i8").tobytes() for array in integers),
        *(array.astype("<f8").tobytes() for array in floats),
    ]


def decode(data: bytes) -> StoredSketch:
    """Return the state in `data`, checked so that no kernel can be led out of bounds."""
    if len(data) < _PREAMBLE.size or not data.startswith(MAGIC):
        raise InvalidValueError("these bytes are not a stored sketch")
    _, version, header_length = _PREAMBLE.unpack_from(data)
    if version > _VERSION:
        raise InvalidValueError(f"this sketch has format version {version}; upgrade aliquot")
    header_stop = _PREAMBLE.size + header_length
    body_stop = len(data) - _CHECKSUM_BYTES
    try:
        _require(_checksum(data[:body_stop]) == data[body_stop:], "its checksum is wrong")
        # In the header, `missing` is still text, and each of `summaries` says if one follows.
        header = StoredSketch(**json.loads(data[_PREAMBLE.size : header_stop]))
        _check_header(header)
        reader = _SummaryReader(data[header_stop:body_stop], header)
        summaries = [reader.read_summary() if follows else None for follows in header.summaries]
        _require(reader.is_done(), "it has bytes left over")
        return header._replace(missing=float(header.missing), summaries=summaries)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InvalidValueError(f"this stored sketch is damaged: {error}") from error


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES, "little")


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _check_header(header: StoredSketch) -> None:
    fault = "its header is not consistent"
    _require(type(header.n_rows) is int and type(header.pending_rows) is int, fault)
    _require(0 <= header.pending_rows <= header.n_rows <= MAX_ROWS, fault)
    _require(0 <= header.eps < 1, fault)
    _require(isinstance(header.summaries, list), fault)
    _require(0 < len(header.summaries) <= _MAX_SUMMARIES, fault)
    if header.n_columns is None:
        _require(header.n_rows == 0 and not any(header.summaries), fault)
    else:
        _require(type(header.n_columns) is int and header.n_columns > 0, fault)
        _require(header.summaries[0], fault)  # the pending rows always have a summary
    if header.names is not None:
        _require(all(type(name) is str for name in header.names), fault)
        _require(len(header.names) == header.n_columns, fault)


class _SummaryReader:
    """Reads and checks, one after another, the summaries that follow a header."""

    def __init__(self, data: bytes, header: StoredSketch) -> None:
        self._data = data
        self._offset = 0
        self._n_columns = header.n_columns or 0
        self._n_rows = header.n_rows

    def is_done(self) -> bool:
        return self._offset == len(self._data)

    def read_summary(self) -> Summary:
        lengths = self._read_array("i8", self._n_columns)
        count = self._read_array("i8", self._n_columns)
        error = self._read_array("f8", self._n_columns)
        minimum = self._read_array("f8", self._n_columns)
        maximum = self._read_array("f8", self._n_columns)
        max_lengths = np.minimum(count, len(self._data))
        _require(((lengths >= 0) & (lengths <= max_lengths)).all(), "its lengths are wrong")
        stops = np.cumsum(lengths)
        values = self._read_array("f8", int(stops[-1]))
        ranks = self._read_array("f8", int(stops[-1]))
        summary = Summary(values, ranks, stops - lengths, stops, error, count, minimum, maximum)
        self._check(summary)
        return summary

    def _read_array(self, dtype: str, length: int) -> Any:
        """Return the next little-endian array, as a copy in this machine's byte order."""
        array = np.frombuffer(self._data, f"<{dtype}", length, self._offset).astype(dtype)
        self._offset += array.nbytes
        return array

    def _check(self, summary: Summary) -> None:
        fault = "its values are out of order or out of range"
        values = summary.values
        ranks = summary.ranks
        columns = np.repeat(np.arange(self._n_columns), summary.stops - summary.starts)
        in_same_column = columns[1:] == columns[:-1]
        ascends = (values[1:] > values[:-1]) & (ranks[1:] >= ranks[:-1])
        _require(ascends[in_same_column].all(), fault)
        _require((values >= summary.minimum[columns]).all(), fault)
        _require((values <= summary.maximum[columns]).all(), fault)
        _require(((ranks >= MIN_WEIGHT) & (ranks < _MAX_RANK)).all(), fault)
        _require(((summary.error >= 0) & (summary.error < np.inf)).all(), fault)
        _require((summary.count <= self._n_rows).all(), fault)
