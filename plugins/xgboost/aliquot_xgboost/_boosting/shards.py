"""Samples of a source, each made into a source of its own in one pass."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
from numpy.typing import NDArray

import aliquot
from aliquot.backends import Array, Backend, Stream
from aliquot.hosts import spilling, temporary_folder
from aliquot.rows import Block, Plan, Request, RowSampler, Sample
from aliquot.sources import Batch, Source
from aliquot_xgboost._data.rows import take


class Disjoint(RowSampler):
    """Steps take turns through random parts of one table, so that every row has its turn.

    A row is in each part with probability `rate`. Where that does not divide 1, the last part is
    filled up with rows of the first.
    """

    needs = ("rate",)

    def __init__(self) -> None:
        self._parts: list[Array] = []

    @staticmethod
    def count(rate: float) -> int:
        """Return the number of parts."""
        return math.ceil(1 / rate - 1e-9)

    def plan(self, request: Request) -> Plan:
        backend, xp, rate = request.backend, request.backend.xp, request.rate or 0.0

        def select(block: Block) -> Sample:
            if not self._parts:
                rows, count = xp.arange(block.start, block.stop), self.count(rate)
                words = backend.random_words(Stream(request.seed, "shards"), rows)[:, 0]
                turns = xp.minimum(words * (2.0**-32 / rate), count - 2.0**-20)
                self._parts = aliquot.partition(rows, turns.astype(xp.int32), count, device=backend)
                extra = rows[turns < count - 1 / rate]
                self._parts[-1] = xp.sort(xp.concatenate([self._parts[-1], extra]))
            part = self._parts[request.step % len(self._parts)]
            return Sample(part, xp.full(len(part), 1 / rate))

        return select


class _ShardSource(Source):
    """Batches, or the files that they were put in."""

    def __init__(self, whole: Source, n_rows: int) -> None:
        self.names, self.schema, self.n_rows = whole.names, whole.schema, n_rows
        self.pieces: list[Batch | Path] = []

    def batches(self, rows: int) -> Iterator[Batch]:
        return (_load(piece) if isinstance(piece, Path) else piece for piece in self.pieces)


@contextmanager
def sharded(
    source: Source, samples: Sequence[NDArray[np.int64]], memory_limit: int, backend: Backend
) -> Iterator[Sequence[Source]]:
    """Give a source of each sample's rows. What does not fit in memory waits in a folder."""
    shards = [_ShardSource(source, len(rows)) for rows in samples]
    start = held = 0
    with temporary_folder() as folder:
        for batch in source.read(memory_limit):
            for number, piece in enumerate(backend.map(partial(take, batch, start), samples)):
                if (held := held + _size(piece)) > memory_limit:
                    with spilling():
                        piece = _save(piece, folder / f"{number}-{start}")
                shards[number].pieces.append(piece)
            start += batch.shape[0]
        yield shards


def _size(batch: Any) -> int:
    return int(3 * batch.data.nbytes if scipy.sparse.issparse(batch) else batch.nbytes)


def _save(batch: Batch, path: Path) -> Batch | Path:
    if isinstance(batch, pa.RecordBatch):
        with pa.ipc.new_file(path := path.with_suffix(".arrow"), batch.schema) as file:
            file.write(batch)
    elif scipy.sparse.issparse(batch):
        scipy.sparse.save_npz(path := path.with_suffix(".npz"), batch, compressed=False)
    elif isinstance(batch, np.ndarray):
        with (path := path.with_suffix(".npy")).open("wb") as opened:
            np.save(SimpleNamespace(write=opened.write), batch)  # NumPy's own writes hide the cause
    else:
        return batch  # it stays on its device
    return path


def _load(path: Path) -> Batch:
    """Read it, since Windows cannot delete a file while it is mapped."""
    if path.suffix == ".arrow":
        with pa.OSFile(str(path)) as file:
            return pa.ipc.open_file(file).get_batch(0)
    return scipy.sparse.load_npz(path) if path.suffix == ".npz" else np.load(path)
