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
from aliquot.hosts import Engine, temporary_folder
from aliquot_lance import _host
from aliquot_lance._build.encode import Encoded, Progress, SegmentJob
from aliquot_lance._build.request import IndexRequest
from aliquot_lance._build.stats import EncodeStats
from aliquot_lance._segments.store import segment_files
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.reader import VectorReader, Vectors

_TASK_BYTES = 32 << 20


class RayWorkers:
    """Each reads its shard's part of the sample, and encodes and writes a segment of its own."""

    def __init__(self, request: IndexRequest, engine_name: str, device: str) -> None:
        self._device, engine = device, Engine(engine_name, gpus=device != "cpu")
        shards = shard_fragments(request.column, engine)
        local = request.options.reader(request.column)
        self.reader = RayReader(**vars(local), engine=engine, shards=shards)
        self.segment_ids = [id for shard in shards for id in shard.segment_ids]
        self.n_shards = len(shards)

    def encode(self, job: SegmentJob, scratch: Path, progress: Progress) -> Encoded:
        reader, segments, stats = self.reader, [], []
        work = partial(_write_shard, job, reader.column, self._device, reader.memory_limit)
        with closing(reader.engine.map(work, reader.shards)) as done:
            for segment, its_stats in done:
                segments.append(segment)
                stats.append(its_stats)
                progress(len(segments) / len(reader.shards))
        return reduce(operator.add, stats), lambda _: segments


def device_for_workers(column: VectorColumn, options: dict[str, Any]) -> str:
    """Refuse what cannot be sent to another machine, and return the name of the device."""
    device = options.get("accelerator") or options.get("device") or "auto"
    local = [name for name in ("index_uuid", "progress_callback") if options.get(name) is not None]
    if local or isinstance(device, aliquot.backends.Backend):
        raise aliquot.InvalidValueError(f"{[*local, 'a Backend'][0]} cannot go with engine=")
    if _host.is_in_memory(column.dataset):
        raise aliquot.InvalidValueError("workers cannot open a dataset that is in memory")
    return str(device).partition(":")[0]  # Ray chooses each worker's GPU


@dataclass(frozen=True)
class Shard:
    """The neighbouring fragments that one worker answers for."""

    fragment_ids: tuple[int, ...]
    first_row: int
    n_rows: int
    segment_ids: tuple[str, ...]
    """One for each attempt, so that a retry never meets the files of a worker that died."""


def shard_fragments(column: VectorColumn, engine: Engine) -> list[Shard]:
    """Cut the fragments into a run for each worker, with like numbers of rows."""
    ids = [fragment.fragment_id for fragment in column.fragments]
    edges = np.cumsum([0, *(fragment.count_rows() for fragment in column.fragments)])
    owners = (edges[:-1] + edges[1:]) * engine.workers // (2 * column.n_rows + 1)
    cuts = [0, *(np.flatnonzero(np.diff(owners)) + 1), len(ids)]
    return [
        Shard(
            tuple(ids[low:high]),
            int(edges[low]),
            int(edges[high] - edges[low]),
            tuple(str(uuid.uuid4()) for _ in range(engine.attempts)),
        )
        for low, high in pairwise(cuts)
    ]


@dataclass(frozen=True, kw_only=True)
class RayReader(VectorReader):
    """Has workers fetch the rows that are taken, each task from the fragments of one shard."""

    engine: Engine
    shards: list[Shard]
    remote_reads: NDArray[np.int64] = field(default_factory=lambda: np.zeros(2, np.int64))

    def take(self, rows: NDArray[np.int64]) -> Iterator[Vectors]:
        column = self.column
        step = max(int(_TASK_BYTES / (4 * column.dim * column.vectors_per_row)), 1)
        runs = np.split(rows, np.searchsorted(rows, [shard.first_row for shard in self.shards[1:]]))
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


def _write_shard(
    job: SegmentJob, whole: VectorColumn, device: str, memory_limit: int | None, shard: Shard
) -> tuple[lance.Index, EncodeStats]:
    segment_id = next(id for id in shard.segment_ids if not segment_files(whole.dataset, id))
    column, backend = whole.within(shard.fragment_ids), aliquot.Registry.default().backend(device)
    reader = VectorReader(column, backend, job.spec.metric, memory_limit)
    with backend.active(), temporary_folder() as scratch:
        stats, write = job.encode(reader, segment_id, scratch, lambda done: None)
        return write(lambda done: None)[0], stats
