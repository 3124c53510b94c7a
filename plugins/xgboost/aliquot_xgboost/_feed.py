"""Handing a source to XGBoost, which reads it several times."""

import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from shutil import rmtree
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost as xgb

import aliquot
from aliquot.sources import Batch, Source
from aliquot_xgboost._features import Features


class _Feed(xgb.DataIter):
    def __init__(
        self, source: Source, features: Features, limit: int | str | None, cache: str | None
    ) -> None:
        super().__init__(cache_prefix=cache)
        self._source, self._features, self._limit = source, features, limit
        self._batches: Iterator[Batch] | None = None
        self._marks: list[object] = []
        self._at = 0
        self.interrupt: BaseException | None = None

    def reset(self) -> None:
        self._batches, self._at = None, 0

    def next(self, input_data: Callable[..., None]) -> bool:
        try:
            return self.interrupt is None and self._next(input_data)
        except KeyboardInterrupt as interrupt:  # XGBoost would drop it, and keep half a matrix
            self.interrupt = interrupt
            raise RuntimeError("interrupted") from interrupt

    def _next(self, input_data: Callable[..., None]) -> bool:
        if self._batches is None:
            self._batches = self._source.read(self._limit)
            self._features.unseen.clear()
        batch = next(self._batches, None)
        # XGBoost sizes its buffers in one pass and fills them in another, without a check.
        self._marks[self._at : self._at] = [_mark(batch)] * (self._at == len(self._marks))
        if self._marks[self._at] != _mark(batch):
            raise aliquot.InvalidValueError(
                "the source gave other rows when it was read again; it must give the same batches "
                "in the same order each time"
            )
        if batch is None:
            if self._at == 0:
                raise aliquot.InvalidValueError("the data has no rows")
            return False
        self._at += 1
        input_data(data=self._features.convert(batch), **self._features.options())
        return True


def _mark(batch: Batch) -> object:
    """Return a cheap fingerprint of a batch: its shape, and a few of its rows."""
    if batch is None:
        return None
    rows = np.linspace(0, batch.shape[0] - 1, 8).astype(int)
    if isinstance(batch, pa.RecordBatch):
        return batch.shape, repr(
            [[column[int(row)] for row in rows] for column in batch.columns[:16]]
        )
    picked = batch[rows]
    return batch.shape, zlib.crc32((picked.data if hasattr(batch, "nnz") else picked).tobytes())


def stream(
    source: Source,
    features: Features,
    memory_limit: int | str | None,
    external_memory: bool,
    **options: Any,
) -> xgb.DMatrix:
    """Bin the source on `ref`'s cuts, in memory, or in a folder that goes with the matrix."""
    folder = tempfile.mkdtemp(prefix="aliquot-") if external_memory else None
    feed = _Feed(source, features, memory_limit, folder and str(Path(folder, "pages")))
    try:
        kind = xgb.ExtMemQuantileDMatrix if external_memory else xgb.QuantileDMatrix
        matrix = kind(feed, enable_categorical=True, **options)
    except BaseException:
        if folder:
            rmtree(folder, ignore_errors=True)
        if feed.interrupt:
            raise feed.interrupt from None
        raise
    if folder:
        # The matrix removes its own files when it is freed; the feed, which it holds, goes after.
        vars(matrix)["_aliquot_feed"] = feed
        weakref.finalize(feed, rmtree, folder, ignore_errors=True)
    return matrix
