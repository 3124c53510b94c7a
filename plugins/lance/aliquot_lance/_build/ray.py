"""The parts of a build that run on a cluster: reading the sample, and writing the segments."""

import operator
import uuid
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import pairwise
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import aliquot
from aliquot._plumbing import Engine, temporary_folder
from aliquot_lance import _host
from aliquot_lance._build.encode import Encoded, Progress, SegmentJob
from aliquot_lance._build.request import IndexRequest
from aliquot_lance._build.stats import EncodeStats
from aliquot_lance._segments.store import segment_files
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.reader import VectorReader, Vectors

_TASK_BYTES = 32 << 20  # About this much of the sample is fetched by one task.


class RayWorkers:
    """The workers of a cluster, each with a shard of the fragments.

    A worker reads its shard's part of the sample, and later encodes and writes its own segment.
    """

    def __init__(self, request: IndexRequest, engine_name: str, device: str) -> None:
        self._device = device
        engine = Engine(engine_name, gpus=device != "cpu")
        shards = shard_fragments(request.column, engine)
        local_reader = request.options.reader(request.column)
        self.reader = RayReader(**vars(local_reader), engine=engine, shards=shards)
        self.segment_ids = [segment_id for shard in shards for segment_id in shard.segment_ids]
        self.n_shards = len(shards)

    def encode(self, job: SegmentJob, scratch: Path, progress: Progress) -> Encoded:
        """Have the workers encode and also write, so the function that is returned does no work."""
        reader = self.reader
        write_shard = partial(_write_shard, job, reader.column, self._device, reader.memory_limit)
        segments = []
        stats_by_shard = []
        with closing(reader.engine.map(write_shard, reader.shards)) as results:
            for segment, stats in results:
                segments.append(segment)
                stats_by_shard.append(stats)
                progress(len(segments) / len(reader.shards))
        return reduce(operator.add, stats_by_shard), lambda _: segments


def device_for_workers(column: VectorColumn, options: dict[str, Any]) -> str:
    """Refuse what cannot be sent to another machine, and return the name of the device."""
    for name in "index_uuid", "progress_callback":
        if options.get(name) is not None:
            raise aliquot.InvalidValueError(f"{name} cannot go with engine=")
    device = options.get("accelerator") or options.get("device") or "auto"
    if isinstance(device, aliquot.backends.Backend):
        raise aliquot.InvalidValueError("a Backend cannot go with engine=")
    if _host.is_in_memory(column.dataset):
        raise aliquot.InvalidValueError("workers cannot open a dataset that is in memory")
    return str(device).partition(":")[0]  # A GPU's number is dropped: Ray chooses each worker's.


@dataclass(frozen=True)
class Shard:
    """The neighbouring fragments that one worker is responsible for."""

    fragment_ids: tuple[int, ...]
    first_row: int
    """The position of the shard's first row among the live rows."""
    n_rows: int
    segment_ids: tuple[str, ...]
    """An id for each attempt, so that a retry never meets the files of a worker that died."""


def shard_fragments(column: VectorColumn, engine: Engine) -> list[Shard]:
    """Cut the fragments into a run for each worker, with similar numbers of rows."""
    fragments = column.fragments
    edges = np.cumsum([0, *(fragment.count_rows() for fragment in fragments)])
    # A fragment goes to the worker whose equal share of the rows has the fragment's middle.
    twice_middles = edges[:-1] + edges[1:]
    workers = twice_middles * engine.workers // (2 * column.n_rows + 1)
    changes = np.flatnonzero(np.diff(workers)) + 1
    return [
        Shard(
            fragment_ids=tuple(fragment.fragment_id for fragment in fragments[low:high]),
            first_row=int(edges[low]),
            n_rows=int(edges[high] - edges[low]),
            segment_ids=tuple(str(uuid.uuid4()) for _ in range(engine.attempts)),
        )
        for low, high in pairwise([0, *changes, len(fragments)])
    ]


@dataclass(frozen=True, kw_only=True)
class RayReader(VectorReader):
    """A reader whose `take` has the workers fetch the rows."""

    engine: Engine
    shards: list[Shard]
    remote_reads: NDArray[np.int64] = field(default_factory=lambda: np.zeros(2, np.int64))
    """The number of reads that the workers have made, and their bytes."""

    def take(self, rows: NDArray[np.int64]) -> Iterator[Vectors]:
        fetch = partial(_fetch, self.column.dataset, self.column.name)
        with closing(self.engine.map(fetch, self._tasks(rows))) as results:
            for table, reads in results:
                self.remote_reads[:] += reads
                for start in range(0, len(table), self.batch_rows):
                    yield self.decode(table.slice(start, self.batch_rows))

    def reads_so_far(self) -> NDArray[np.int64]:
        return super().reads_so_far() + self.remote_reads

    def _tasks(self, rows: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
        """Cut ascending rows into tasks of a bounded size, each within one shard."""
        row_bytes = 4 * self.column.dim * self.column.vectors_per_row
        rows_per_task = max(int(_TASK_BYTES / row_bytes), 1)
        shard_starts = [shard.first_row for shard in self.shards[1:]]
        for shard_rows in np.split(rows, np.searchsorted(rows, shard_starts)):
            for start in range(0, len(shard_rows), rows_per_task):
                yield shard_rows[start : start + rows_per_task]


def _fetch(
    dataset: lance.LanceDataset, name: str, rows: NDArray[np.int64]
) -> tuple[pa.Table, NDArray[np.int64]]:
    """On a worker, return some rows of a column, and the reads that they took."""
    reads_before = _host.reads_so_far(dataset)
    table = dataset.take(pa.array(rows), [name, "_rowid"])
    return table, _host.reads_so_far(dataset) - reads_before


def _write_shard(
    job: SegmentJob, whole: VectorColumn, device: str, memory_limit: int | None, shard: Shard
) -> tuple[lance.Index, EncodeStats]:
    """On a worker, encode and write one shard's segment, under an id that no attempt has used."""
    unused_ids = (each for each in shard.segment_ids if not segment_files(whole.dataset, each))
    segment_id = next(unused_ids)
    column = whole.within(shard.fragment_ids)
    backend = aliquot.Registry.default().backend(device)
    reader = VectorReader(column, backend, job.spec.metric, memory_limit)
    with backend.active(), temporary_folder() as scratch:
        stats, write = job.encode(reader, segment_id, scratch, lambda done: None)
        (segment,) = write(lambda done: None)
    return segment, stats
