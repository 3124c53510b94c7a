"""Checking that every pass over a source gives the same rows."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import aliquot
from aliquot.sources import Batch, Source
from aliquot_xgboost._lazy import pa

_CHECKED_ROWS = 8
_CHECKED_COLUMNS = 16


class RepeatChecked(Source):
    """A source that raises an error if a pass differs from the first.

    Labels and features are read in different passes. And XGBoost sizes its buffers in one pass and
    fills them in another, without a check.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self.names = source.names
        self.schema = source.schema
        self.n_rows = source.n_rows
        self._fingerprints: dict[tuple[int, int], object] = {}
        """The first pass's fingerprints, by the batch size asked for and the batch's number."""

    @property
    def row_bytes(self) -> float:
        return self._source.row_bytes

    def narrow(self, columns: Sequence[str], filter: Any = None) -> Source:
        if type(self._source).narrow is Source.narrow:  # it reads everything, so all passes compare
            return super().narrow(columns, filter)
        return RepeatChecked(self._source.narrow(columns, filter))

    def batches(self, rows: int) -> Iterator[Batch]:
        number = 0
        for batch in self._source.batches(rows):
            if batch.shape[0]:
                self._check(rows, number, _fingerprint(batch))
                yield batch
                number += 1
        self._check(rows, number, "the end")  # so that a shorter or longer pass differs too

    def _check(self, rows: int, number: int, fingerprint: object) -> None:
        expected = self._fingerprints.setdefault((rows, number), fingerprint)
        if fingerprint != expected:
            raise aliquot.InvalidValueError(
                "the source gave other rows when it was read again; it must give the same "
                "batches in the same order each time"
            )


def _fingerprint(batch: Batch) -> object:
    """Return a cheap fingerprint of a batch: its shape, and a checksum of a few of its rows."""
    rows = np.linspace(0, batch.shape[0] - 1, _CHECKED_ROWS).astype(int)
    if isinstance(batch, pa.RecordBatch):
        columns = batch.columns[:_CHECKED_COLUMNS]
        cells = [column[int(row)] for column in columns for row in rows]
        contents = repr(cells).encode()
    elif hasattr(batch, "nnz"):
        contents = batch[rows].data.tobytes()
    else:
        contents = batch[rows].tobytes()
    return batch.shape, zlib.crc32(contents)
