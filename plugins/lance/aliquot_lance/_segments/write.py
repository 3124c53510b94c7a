"""Writing a segment's two files, which nothing can see until the segment is committed.

`auxiliary.idx` has the rows' ids and codes, and `index.idx` the centroids and any graphs. In each,
rows are grouped by partition, and a global buffer says where.
"""

import datetime
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import lance
import numpy as np
import pyarrow as pa
from lance.file import LanceFileWriter

from aliquot.graphs import Hnsw, Level
from aliquot.hosts import parallel_map, writing
from aliquot_lance import _host
from aliquot_lance._segments import graph, messages
from aliquot_lance._segments.details import details_of, version_of
from aliquot_lance._segments.spec import IndexSpec, compact
from aliquot_lance._segments.spill import Spill
from aliquot_lance._segments.storage.base import BLOCK_ROWS, Storage
from aliquot_lance._segments.store import file_session, segment_path

ROW_ID, NODE = "_rowid", "node"
"""The spill's columns beside the storage's. The second is what a graph is built of."""

_NO_GRAPH = pa.schema([pa.field("__flat_marker", pa.uint64(), False)])


@dataclass(frozen=True)
class SegmentWriter:
    dataset: lance.LanceDataset
    segment_id: str
    spec: IndexSpec
    storage: Storage
    hnsw: Hnsw | None
    rows: Spill
    loss: float
    """The sum of the rows' distances to their centroids."""
    piece_bytes: int
    """How much of `rows` a thread takes at once."""
    release: Callable[[], None]
    """Called when much memory has been freed."""

    def write(
        self, column: str, fragment_ids: Sequence[int], progress: Callable[[float], None]
    ) -> lance.Index:
        """Write both files, and return the segment's entry for the commit."""
        share = 0.05 if self.hnsw else 1
        files = [
            self._write_storage(lambda done: progress(share * done)),
            self._write_index(lambda done: progress(share + (1 - share) * done)),
        ]
        field = self.dataset.lance_schema.field(column)
        assert field is not None
        return lance.Index(
            uuid=self.segment_id,
            name=self.spec.name,
            fields=[field.id()],
            dataset_version=self.dataset.version,
            fragment_ids=set(fragment_ids),  # type: ignore[arg-type]
            index_version=version_of(self.spec),
            created_at=datetime.datetime.now(datetime.UTC),
            files=files,
            index_details=details_of(self.spec, self.storage, self.rows.sizes),
        )

    def _write_storage(self, progress: Callable[[float], None]) -> Any:
        storage, edges = self.storage, self.rows.edges
        schema = pa.schema(
            [
                (ROW_ID, pa.uint64()),
                *(
                    (name, _as_column(np.empty(0, kind)).type, storage.nullable)
                    for name, kind in storage.columns.items()
                ),
            ]
        )

        def piece(span: tuple[int, int]) -> tuple[pa.RecordBatch, int]:
            columns = [self.rows.read(name, *span) for name in schema.names]
            inner = edges[slice(*np.searchsorted(edges, span))]
            for codes in np.split(columns[1], inner - span[0]):
                storage.arrange(codes)
            return pa.record_batch(list(map(_as_column, columns)), schema=schema), span[1]

        with (
            self._file("auxiliary.idx", schema) as file,
            closing(parallel_map(piece, self._spans())) as pieces,
        ):
            for batch, stop in pieces:
                file.write_batch(batch)
                progress(stop / edges[-1])
            file.add_schema_metadata(
                "lance:ivf", str(file.add_global_buffer(messages.layout(self.rows.sizes)))
            )
            for buffer in storage.buffers:
                file.add_global_buffer(buffer)
            file.add_schema_metadata("distance_type", self.spec.metric)
            file.add_schema_metadata("storage_metadata", compact([compact(storage.metadata)]))
        return lance.IndexFile("auxiliary.idx", file.size_bytes or 0)

    def _spans(self) -> Iterator[tuple[int, int]]:
        """Cut the rows between partitions, and within a large one where the storage allows."""
        edges, start = self.rows.edges, 0
        row_bytes = 8 + sum(kind.itemsize for kind in self.storage.columns.values())
        most = (self.piece_bytes // row_bytes // BLOCK_ROWS + 1) * BLOCK_ROWS
        while start < edges[-1]:
            stop = edges[np.searchsorted(edges, start + most, "right") - 1]
            if stop <= start:
                whole = edges[np.searchsorted(edges, start, "right")]
                stop = whole if self.storage.whole_partitions else start + most
            yield start, (start := int(stop))

    def _write_index(self, progress: Callable[[float], None]) -> Any:
        spec, lengths, notes = self.spec, np.zeros_like(self.rows.sizes), list[str]()
        with self._file("index.idx", graph.SCHEMA if self.hnsw else _NO_GRAPH) as file:
            for part, levels in enumerate(self._graphs(self.hnsw, progress) if self.hnsw else ()):
                for batch in graph.batches_of(levels):
                    file.write_batch(batch)
                    lengths[part] += len(batch)
                notes.append(graph.describe(levels, spec))
                progress(self.rows.edges[part + 1] / max(self.rows.edges[-1], 1))
                levels.clear()  # before the next is built
            loss = float(np.float32(self.loss))  # its last digits depend on the size of the batches
            layout = messages.layout(lengths, centroids=messages.tensor(spec.centroids), loss=loss)
            file.add_schema_metadata("lance:ivf", str(file.add_global_buffer(layout)))
            kind = {"type": spec.index_type, "distance_type": spec.metric}
            file.add_schema_metadata("lance:index", compact(kind))
            key = "lance:hnsw" if self.hnsw else "lance:flat"
            file.add_schema_metadata(key, compact(notes or [""] * len(lengths)))
        return lance.IndexFile("index.idx", file.size_bytes or 0)

    def _graphs(self, hnsw: Hnsw, progress: Callable[[float], None]) -> Iterator[list[Level]]:
        """Build small graphs side by side, and each large one on all the threads."""
        edges, step = self.rows.edges.tolist(), self.piece_bytes // hnsw.node_bytes + 1

        def build(span: tuple[int, int], is_large: bool) -> list[Level]:
            start, stop = span
            parts = (self.rows.read(NODE, at, min(at + step, stop)) for at in range(*span, step))
            if not is_large:
                return hnsw.build(parts, stop - start)
            self.release()
            return hnsw.build(
                parts, stop - start, lambda d: progress((start + d * (stop - start)) / edges[-1])
            )

        spans = itertools.pairwise(edges)
        for is_large, run in itertools.groupby(spans, lambda span: span[1] - span[0] > step):
            in_turn: Any = map if is_large else parallel_map
            yield from in_turn(partial(build, is_large=is_large), run)

    @contextmanager
    def _file(self, name: str, schema: pa.Schema) -> Iterator[LanceFileWriter]:
        path, version = (
            segment_path(self.dataset, self.segment_id),
            self.dataset.data_storage_version,
        )
        self.release()
        with writing(f"{path} in the dataset"):
            file = file_session(self.dataset).open_writer(
                f"{path}/{name}",
                schema=schema,
                version=version,
                data_cache_bytes=2 * self.piece_bytes,
            )
            try:
                yield file
            except BaseException:
                with suppress(OSError):  # a finished file can be deleted, and half an upload cannot
                    file.close()
                raise
            file.close()
        self.release()


def _as_column(values: Any) -> pa.Array:
    return _host.as_lists(values) if values.ndim == 2 else pa.array(values)
