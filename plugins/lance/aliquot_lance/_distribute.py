"""The parts of a build that run on a cluster: reading the sample, and writing the segments."""

import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import aliquot
from aliquot.hosts import Engine
from aliquot_lance import _host
from aliquot_lance._column import VectorColumn
from aliquot_lance._commit import write
from aliquot_lance._encode import Tally, encode
from aliquot_lance._model import Model
from aliquot_lance._reader import Reader, Vectors

_TASK_BYTES = 32 << 20


@dataclass(frozen=True)
class Share:
    """The neighbouring fragments that one worker answers for."""

    fragment_ids: tuple[int, ...]
    first_row: int
    n_rows: int
    segment_ids: tuple[str, ...]
    """One for each attempt, so that a retry never meets the files of a worker that died."""


def share_out(column: VectorColumn, engine: Engine) -> list[Share]:
    """Cut the fragments into a run for each worker, with like numbers of rows."""
    ids = [fragment.fragment_id for fragment in column.fragments]
    edges = np.cumsum([0, *(fragment.count_rows() for fragment in column.fragments)])
    owners = (edges[:-1] + edges[1:]) * engine.workers // (2 * column.n_rows + 1)
    cuts = [0, *(np.flatnonzero(np.diff(owners)) + 1), len(ids)]
    return [
        Share(
            tuple(ids[low:high]),
            int(edges[low]),
            int(edges[high] - edges[low]),
            tuple(str(uuid.uuid4()) for _ in range(engine.attempts)),
        )
        for low, high in pairwise(cuts)
    ]


@dataclass(frozen=True, kw_only=True)
class RemoteReader(Reader):
    """Has workers fetch the rows that are taken, each task from the fragments of one share."""

    engine: Engine
    shares: list[Share]
    remote_reads: NDArray[np.int64] = field(default_factory=lambda: np.zeros(2, np.int64))

    def take(self, rows: NDArray[np.int64]) -> Iterator[Vectors]:
        column = self.column
        step = max(int(_TASK_BYTES / (4 * column.dim * column.vectors_per_row)), 1)
        runs = np.split(rows, np.searchsorted(rows, [share.first_row for share in self.shares[1:]]))
        tasks = (run[at : at + step] for run in runs for at in range(0, len(run), step))
        with closing(self.engine.map(partial(_fetch, column.dataset, column.name), tasks)) as found:
            for table, reads in found:
                self.remote_reads[:] += reads
                for at in range(0, len(table), self.batch_rows):
                    yield self.decode(table.slice(at, self.batch_rows))

    def reads_so_far(self) -> NDArray[np.int64]:
        return super().reads_so_far() + self.remote_reads


def _fetch(
    dataset: lance.LanceDataset, name: str, rows: NDArray[np.int64]
) -> tuple[pa.Table, NDArray[np.int64]]:
    before = _host.reads_so_far(dataset)
    return dataset.take(pa.array(rows), [name, "_rowid"]), _host.reads_so_far(dataset) - before


@dataclass(frozen=True, repr=False)  # `arguments` may hold credentials
class SegmentJob:
    """All that a worker needs to encode a share and write its segment."""

    column: VectorColumn
    model: Model
    arguments: Mapping[str, Any]
    device: str
    memory_limit: int | None

    def __call__(self, share: Share) -> tuple[lance.Index, Tally]:
        column, dataset = self.column.within(share.fragment_ids), self.column.dataset
        segment_id = next(id for id in share.segment_ids if not _host.segment_files(dataset, id))
        backend = aliquot.Registry.default().backend(self.device)
        reader = Reader(column, backend, self.model.metric, self.memory_limit)
        with backend.active(), tempfile.TemporaryDirectory(prefix="aliquot-") as scratch:
            inputs, tally = encode(reader, self.model, Path(scratch))
            return write(column, {**self.arguments, **inputs, "index_uuid": segment_id}), tally
