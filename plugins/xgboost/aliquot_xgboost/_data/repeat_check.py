"""Holding a source to its word that every pass gives the same rows."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import aliquot
from aliquot.sources import Batch, Source
from aliquot_xgboost._lazy import pa


class RepeatChecked(Source):
    """A source that raises an error if a pass differs from the first.

    Labels and features are read in different passes. And XGBoost sizes its buffers in one pass and
    fills them in another, without a check.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self.names, self.schema, self.n_rows = source.names, source.schema, source.n_rows
        self._fingerprints: dict[tuple[int, int], object] = {}

    @property
    def row_bytes(self) -> float:
        return self._source.row_bytes

    def narrow(self, columns: Sequence[str], filter: Any = None) -> Source:
        if type(self._source).narrow is Source.narrow:  # it reads everything, so all passes compare
            return super().narrow(columns, filter)
        return RepeatChecked(self._source.narrow(columns, filter))

    def batches(self, rows: int) -> Iterator[Batch]:
        batches = (batch for batch in self._source.batches(rows) if batch.shape[0])
        for number, batch in enumerate(itertools.chain(batches, [None])):
            if (
                self._fingerprints.setdefault((rows, number), fingerprint := _fingerprint(batch))
                != fingerprint
            ):
                raise aliquot.InvalidValueError(
                    "the source gave other rows when it was read again; it must give the same "
                    "batches in the same order each time"
                )
            if batch is not None:
                yield batch


def _fingerprint(batch: Batch) -> object:
    """Return a cheap fingerprint of a batch: its shape, and a few of its rows."""
    if batch is None:
        return None
    rows = np.linspace(0, batch.shape[0] - 1, 8).astype(int)
    if isinstance(batch, pa.RecordBatch):
        cells = [column[int(row)] for column in batch.columns[:16] for row in rows]
        return batch.shape, zlib.crc32(repr(cells).encode())
    picked = batch[rows]
    return batch.shape, zlib.crc32((picked.data if hasattr(batch, "nnz") else picked).tobytes())
