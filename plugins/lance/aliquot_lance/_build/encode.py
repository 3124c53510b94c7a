"""Giving every row its partition and its codes, and then having the segment written."""

from collections import Counter
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import lance
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import aliquot
from aliquot._plumbing import spilling
from aliquot.backends import Array, Backend
from aliquot.graphs import Hnsw
from aliquot_lance._build.memory import Budget
from aliquot_lance._build.stats import EncodeStats
from aliquot_lance._segments import by_lance, graph
from aliquot_lance._segments.spec import IndexSpec
from aliquot_lance._segments.spill import Spill
from aliquot_lance._segments.storage import Storage, storage_of
from aliquot_lance._segments.verify import RowDigest, verify
from aliquot_lance._segments.write import NODE, ROW_ID, SegmentWriter
from aliquot_lance._tables.column import values_in
from aliquot_lance._tables.reader import VectorReader, Vectors

Progress = Callable[[float], None]
Encoded = tuple[EncodeStats, Callable[[Progress], list[lance.Index]]]
"""What encoding found, and a call that writes the segments once the rows pass their checks."""

_IDS = {ROW_ID: np.dtype(np.uint64)}


@dataclass(frozen=True, repr=False)  # `for_lance` may hold credentials
class SegmentJob:
    """How to make a segment. A worker in another process can be given this."""

    spec: IndexSpec
    for_lance: dict[str, Any] | None
    """Lance's options, if Lance is to write the segment."""

    def encode(
        self, reader: VectorReader, segment_id: str, scratch: Path, progress: Progress
    ) -> Encoded:
        """Encode the reader's rows, spilling to `scratch` what memory cannot hold."""
        if self.for_lance is None:
            return _for_own_writer(reader, self.spec, segment_id, scratch, progress)
        options = self.for_lance | {"index_uuid": segment_id}
        return _for_lances_writer(reader, self.spec, options, scratch, progress)


def _for_own_writer(
    reader: VectorReader, spec: IndexSpec, segment_id: str, scratch: Path, progress: Progress
) -> Encoded:
    """Encode the rows for aliquot's own writer of segments."""
    column = reader.column
    budget = Budget(reader.memory_limit)
    digest = RowDigest()
    storage = storage_of(spec, reader.backend)
    cpu = aliquot.Registry.default().backend("cpu")
    hnsw = graph.builder_of(spec, cpu) if spec.has_graph else None
    columns = _IDS | storage.columns
    if hnsw:
        columns[NODE] = np.dtype((np.uint8, (hnsw.packed_bytes,)))
    rows = _spill(reader, columns, len(spec.centroids), scratch)
    stats = EncodeStats(rows.sizes)
    budget.release()
    reader = replace(reader, packed=column.binary)
    with closing(_encoded(reader, spec, storage, hnsw, stats, progress)) as batches:
        for labels, parts in batches:
            rows.add(labels, parts)
            digest.add(parts[0], labels)

    # A graph, and PQ's transposed codes, are made a whole partition at a time.
    if hnsw:
        row_bytes = hnsw.node_bytes
    elif storage.whole_partitions:
        row_bytes = 3 * rows.row_bytes
    else:
        row_bytes = 0
    largest = int(rows.sizes.max())
    budget.check_partition(largest, row_bytes, len(rows.sizes), "the largest partition")
    rows.finish(keep=budget.has_room_beside_held(largest * row_bytes))

    def write(progress: Progress) -> list[lance.Index]:
        writer = SegmentWriter(
            dataset=column.dataset,
            segment_id=segment_id,
            spec=spec,
            storage=storage,
            hnsw=hnsw,
            rows=rows,
            loss=stats.loss,
            piece_bytes=budget.piece,
            release=budget.release,
        )
        fragment_ids = [fragment.fragment_id for fragment in column.fragments]
        segment = writer.write(column.name, fragment_ids, progress)
        verify(column.dataset, segment_id, rows.sizes, digest)
        return [segment]

    return stats, write


def _for_lances_writer(
    reader: VectorReader,
    spec: IndexSpec,
    options: dict[str, Any],
    scratch: Path,
    progress: Progress,
) -> Encoded:
    """Hand Lance each row's partition, and with PQ its codes. Lance computes all the rest.

    Without codes Lance takes only one partition for each row, so it assigns multivectors itself.
    It assigns binary vectors too.
    """
    column = reader.column
    stats = EncodeStats(None)
    inputs = {}
    if column.binary or (column.multivector and spec.codebook is None):
        for batch in reader.tables(lambda table: _counted(reader, table)):
            progress(stats.count(batch) / column.n_rows)
    else:
        storage = None if spec.codebook is None else storage_of(spec, reader.backend)
        columns = _IDS | (storage.columns if storage else {})
        rows = _spill(reader, columns, len(spec.centroids), scratch)
        with closing(_encoded(reader, spec, storage, None, stats, progress)) as batches:
            for labels, parts in batches:
                rows.add(labels, parts)
        rows.finish()
        stats.sizes = rows.sizes
        with spilling():
            inputs = by_lance.precomputed(rows, scratch / "rows")

    def write(progress: Progress) -> list[lance.Index]:
        given = options | inputs
        return [by_lance.write_segment(column.dataset, column.name, column.fragments, spec, given)]

    return stats, write


def _spill(reader: VectorReader, columns: dict[str, Any], n_parts: int, scratch: Path) -> Spill:
    """Return the store that sorts encoded rows by partition."""
    expected = reader.column.n_rows * (2 * reader.column.vectors_per_row - 1)
    return Spill(columns, n_parts, Budget(reader.memory_limit).held, int(expected), scratch)


def _encoded(
    reader: VectorReader,
    spec: IndexSpec,
    storage: Storage | None,
    hnsw: Hnsw | None,
    stats: EncodeStats,
    progress: Progress,
) -> Generator[tuple[NDArray[Any], list[NDArray[Any]]], None, None]:
    """Yield each batch's partitions, and its row ids, codes and nodes. Count them in `stats`."""
    backend = reader.backend
    centroids = reader.on_device(spec.centroids)
    origins = backend.to_host(centroids)

    def encode(batch: Vectors) -> _EncodedBatch:
        labels, loss = _assigned(reader, batch, centroids)
        parts: list[Any] = [batch.row_ids]
        if storage:
            parts += storage.encode(batch.values, batch.stored, labels)
        labels = backend.to_host(labels)
        if hnsw:
            parts.append(hnsw.pack(backend.to_host(batch.values), (origins, labels)))
        spans = []
        extremes = []
        if spec.codes == "SQ" and len(batch.values):
            extremes = _extreme_rows(backend, batch.values)
            low, high = spec.bounds or (float(extremes[0].min()), float(extremes[1].max()))
            spans.append((low, high, _usual_spread(backend, batch.values)))
        counts = batch._replace(values=None, stored=None)
        return _EncodedBatch(counts, labels, parts, spans, extremes, loss)

    with closing(reader.scan(encode)) as batches:
        for batch in batches:
            stats.spans += batch.spans
            stats.keep_extremes(batch.extremes)
            stats.loss += batch.loss
            yield batch.labels, batch.parts
            progress(stats.count(batch.counts) / reader.column.n_rows)
    memory = backend.memory()
    stats.device_peak = memory.peak if memory else 0


def _extreme_rows(backend: Backend, rows: Array) -> list[NDArray[np.float32]]:
    """Return the row that has the least value, and the row that has the greatest."""
    places = backend.xp.stack([rows.argmin(), rows.argmax()])
    return list(backend.to_host(rows[places // rows.shape[1]]))


def _usual_spread(backend: Backend, rows: Array) -> float:
    """Return the median, over a few rows, of the gap from a row's least value to its greatest."""
    sample = backend.to_host(rows[:: len(rows) // 16 + 1])
    return float(np.median(np.ptp(sample, axis=1)))


class _EncodedBatch(NamedTuple):
    counts: Vectors
    """The batch, without its vectors."""
    labels: NDArray[Any]
    parts: list[NDArray[Any]]
    """The columns of the spill: row ids, codes and graph nodes."""
    spans: list[Any]
    """Under SQ, one entry: the two ends of the range, and the usual spread of a row."""
    extremes: list[NDArray[np.float32]]
    loss: float


def _assigned(reader: VectorReader, batch: Vectors, centroids: Array) -> tuple[Array, float]:
    """Return each row's partition, and the sum of the rows' distances to their centroids."""
    backend = reader.backend
    if reader.packed:
        labels = backend.nearest_bits(batch.values, centroids)
        differing = backend.to_host(batch.values ^ centroids[labels])
        return labels, float(np.bitwise_count(differing).sum())
    labels = backend.nearest(batch.values, centroids, dot=reader.metric == "dot")[:, 0]
    squares = backend._squared_errors(batch.values, labels, centroids)
    if reader.metric != "dot":
        return labels, float(squares.sum())
    lengths = backend.squared_lengths(batch.values) + backend.squared_lengths(centroids)[labels]
    return labels, float((1 - (lengths - squares) / 2).sum())


def _counted(reader: VectorReader, table: pa.Table) -> Vectors:
    """Return a batch's counts, without its vectors. Bits can only be null, and need no decoding."""
    if not reader.column.binary or reader.column.multivector:
        return reader.decode(table)._replace(values=None, stored=None)
    nulls = +Counter(null=values_in(table).null_count)
    return Vectors(None, np.empty(0, np.uint64), nulls, 0, len(table))
