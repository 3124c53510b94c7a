"""Writing a segment's two files, which nothing can see until the segment is committed.

`auxiliary.idx` has the rows' ids and codes, and `index.idx` the centroids and any graphs. In each,
rows are grouped by partition, and a global buffer says where each partition starts.
"""

import datetime
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import lance
import numpy as np
import pyarrow as pa
from lance.file import LanceFileWriter
from numpy.typing import NDArray

from aliquot._plumbing import parallel_map, writing
from aliquot.graphs import Hnsw, Level
from aliquot_lance import _host
from aliquot_lance._segments import graph, messages
from aliquot_lance._segments.details import details_of, version_of
from aliquot_lance._segments.spec import IndexSpec, compact
from aliquot_lance._segments.spill import Spill
from aliquot_lance._segments.storage.base import BLOCK_ROWS, Storage
from aliquot_lance._segments.store import file_session, segment_path

ROW_ID = "_rowid"
"""The column of row ids, both in the spill and in `auxiliary.idx`."""

NODE = "node"
"""The spill's column of the packed vectors that graphs are built from. No file stores it."""

_SCHEMA_WITHOUT_GRAPH = pa.schema([pa.field("__flat_marker", pa.uint64(), nullable=False)])
_STORAGE_SHARE_BESIDE_GRAPH = 0.05  # The part of the progress that `auxiliary.idx` stands for.


class _RowRange(NamedTuple):
    """The rows `[start, stop)` of the segment, which are sorted by partition."""

    start: int
    stop: int


@dataclass(frozen=True)
class SegmentWriter:
    """Writes the files of one segment, from rows that are already encoded."""

    dataset: lance.LanceDataset
    segment_id: str
    spec: IndexSpec
    storage: Storage
    hnsw: Hnsw | None
    """The builder of the graphs, or `None` if the index has none."""
    rows: Spill
    loss: float
    """The sum of the rows' distances to their centroids."""
    piece_bytes: int
    """How much of `rows` a thread takes at once."""
    release: Callable[[], None]
    """Returns freed memory to the system. It is called when much has been freed."""

    def write(
        self, column: str, fragment_ids: Sequence[int], progress: Callable[[float], None]
    ) -> lance.Index:
        """Write both files, and return the segment's entry for the commit."""
        share = _STORAGE_SHARE_BESIDE_GRAPH if self.hnsw else 1
        storage_file = self._write_storage(lambda done: progress(share * done))
        index_file = self._write_index(lambda done: progress(share + (1 - share) * done))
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
            files=[storage_file, index_file],
            index_details=details_of(self.spec, self.storage, self.rows.sizes),
        )

    def _write_storage(self, progress: Callable[[float], None]) -> Any:
        """Write `auxiliary.idx`, while other threads prepare its next batches."""
        schema = self._storage_schema()
        make_batch = partial(self._storage_batch, schema)
        n_written = 0
        with (
            self._open_file("auxiliary.idx", schema) as file,
            closing(parallel_map(make_batch, self._pieces())) as batches,
        ):
            for batch in batches:
                file.write_batch(batch)
                n_written += len(batch)
                progress(n_written / self.rows.edges[-1])
            _add_layout(file, messages.layout(self.rows.sizes))
            for buffer in self.storage.buffers:
                file.add_global_buffer(buffer)
            file.add_schema_metadata("distance_type", self.spec.metric)
            file.add_schema_metadata("storage_metadata", compact([compact(self.storage.metadata)]))
        return lance.IndexFile("auxiliary.idx", file.size_bytes or 0)

    def _storage_schema(self) -> pa.Schema:
        fields = [pa.field(ROW_ID, pa.uint64())]
        for name, dtype in self.storage.columns.items():
            arrow_type = _as_column(np.empty(0, dtype)).type
            fields.append(pa.field(name, arrow_type, nullable=self.storage.nullable))
        return pa.schema(fields)

    def _storage_batch(self, schema: pa.Schema, piece: _RowRange) -> pa.RecordBatch:
        """Read a piece of the rows, and arrange the codes of each partition in it."""
        columns = [self.rows.read(name, piece.start, piece.stop) for name in schema.names]
        codes = columns[1]  # The storage's first column follows the row ids.
        low, high = np.searchsorted(self.rows.edges, piece)
        partition_starts = self.rows.edges[low:high] - piece.start
        for partition_codes in np.split(codes, partition_starts):
            self.storage.arrange(partition_codes)
        return pa.record_batch([_as_column(column) for column in columns], schema=schema)

    def _pieces(self) -> Iterator[_RowRange]:
        """Cut the rows between partitions, and within a large one where the storage allows."""
        edges = self.rows.edges
        row_bytes = 8 + sum(dtype.itemsize for dtype in self.storage.columns.values())
        max_rows = (self.piece_bytes // row_bytes // BLOCK_ROWS + 1) * BLOCK_ROWS
        start = 0
        while start < edges[-1]:
            last_edge_in_reach = edges[np.searchsorted(edges, start + max_rows, "right") - 1]
            if last_edge_in_reach > start:
                stop = int(last_edge_in_reach)
            elif self.storage.whole_partitions:
                stop = int(edges[np.searchsorted(edges, start, "right")])
            else:
                stop = int(start + max_rows)
            yield _RowRange(start, stop)
            start = stop

    def _write_index(self, progress: Callable[[float], None]) -> Any:
        """Write `index.idx`. Without graphs it has no rows, only metadata."""
        spec = self.spec
        schema = graph.SCHEMA if self.hnsw else _SCHEMA_WITHOUT_GRAPH
        with self._open_file("index.idx", schema) as file:
            if self.hnsw:
                key = "lance:hnsw"
                lengths, descriptions = self._write_graphs(file, self.hnsw, progress)
            else:
                key = "lance:flat"
                lengths = np.zeros_like(self.rows.sizes)
                descriptions = [""] * len(lengths)
            # The loss is rounded, since its last digits depend on the size of the batches.
            loss = float(np.float32(self.loss))
            centroids = messages.tensor(spec.centroids)
            _add_layout(file, messages.layout(lengths, centroids=centroids, loss=loss))
            type_and_metric = {"type": spec.index_type, "distance_type": spec.metric}
            file.add_schema_metadata("lance:index", compact(type_and_metric))
            file.add_schema_metadata(key, compact(descriptions))
        return lance.IndexFile("index.idx", file.size_bytes or 0)

    def _write_graphs(
        self, file: LanceFileWriter, hnsw: Hnsw, progress: Callable[[float], None]
    ) -> tuple[NDArray[np.int64], list[str]]:
        """Write each partition's graph, and return its number of rows and its description."""
        edges = self.rows.edges
        lengths = np.zeros_like(self.rows.sizes)
        descriptions = []
        for partition, levels in enumerate(self._build_graphs(hnsw, progress)):
            for batch in graph.batches_of(levels):
                file.write_batch(batch)
                lengths[partition] += len(batch)
            descriptions.append(graph.describe(levels, self.spec))
            progress(edges[partition + 1] / max(edges[-1], 1))
            levels.clear()  # This frees the graph before the next one is built.
        return lengths, descriptions

    def _build_graphs(self, hnsw: Hnsw, progress: Callable[[float], None]) -> Iterator[list[Level]]:
        """Yield each partition's graph, in order.

        Small graphs are built side by side, and each large one on all the threads.
        """
        edges = self.rows.edges.tolist()
        piece_rows = self.piece_bytes // hnsw.node_bytes + 1

        def read_nodes(partition: _RowRange) -> Iterator[NDArray[Any]]:
            for start in range(partition.start, partition.stop, piece_rows):
                yield self.rows.read(NODE, start, min(start + piece_rows, partition.stop))

        def is_large(partition: _RowRange) -> bool:
            return partition.stop - partition.start > piece_rows

        def build_small(partition: _RowRange) -> list[Level]:
            return hnsw.build(read_nodes(partition), partition.stop - partition.start)

        def build_large(partition: _RowRange) -> list[Level]:
            n_rows = partition.stop - partition.start

            def report(done: float) -> None:
                progress((partition.start + done * n_rows) / edges[-1])

            self.release()
            return hnsw.build(read_nodes(partition), n_rows, report)

        partitions = (_RowRange(start, stop) for start, stop in itertools.pairwise(edges))
        for are_large, neighbours in itertools.groupby(partitions, is_large):
            if are_large:
                yield from map(build_large, neighbours)
            else:
                yield from parallel_map(build_small, neighbours)

    @contextmanager
    def _open_file(self, name: str, schema: pa.Schema) -> Iterator[LanceFileWriter]:
        """Open one of the segment's files for writing, and close it even after an error."""
        folder = segment_path(self.dataset, self.segment_id)
        version = self.dataset.data_storage_version
        self.release()
        with writing(f"{folder} in the dataset"):
            file = file_session(self.dataset).open_writer(
                f"{folder}/{name}",
                schema=schema,
                version=version,
                data_cache_bytes=2 * self.piece_bytes,
            )
            try:
                yield file
            except BaseException:
                with suppress(OSError):  # A finished file can be deleted; half an upload cannot.
                    file.close()
                raise
            file.close()
        self.release()


def _add_layout(file: LanceFileWriter, layout: bytes) -> None:
    """Store an `Ivf` message in a global buffer, and that buffer's number in the metadata."""
    buffer_number = file.add_global_buffer(layout)
    file.add_schema_metadata("lance:ivf", str(buffer_number))


def _as_column(values: Any) -> pa.Array:
    return _host.as_lists(values) if values.ndim == 2 else pa.array(values)
