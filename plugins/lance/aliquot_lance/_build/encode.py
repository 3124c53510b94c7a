"""Giving every row its partition and its codes, in a scratch dataset for Lance to read."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa

from aliquot.hosts import spilling
from aliquot_lance._build.model import Model
from aliquot_lance._build.request import IndexRequest
from aliquot_lance._build.stats import EncodeStats
from aliquot_lance._segments import precomputed
from aliquot_lance._segments.write import write_segment
from aliquot_lance._tables.column import values_in
from aliquot_lance._tables.reader import VectorReader, Vectors

Progress = Callable[[float], None]
Encoded = tuple[EncodeStats, Callable[[], list[lance.Index]]]
"""With the call that gives the index's segments, once the rows have passed their checks."""


class ThisMachine:
    """Encodes all the rows, for one segment."""

    def __init__(self, request: IndexRequest) -> None:
        self.reader = request.options.reader(request.column)
        self.segment_ids = [request.for_lance["index_uuid"]]

    def encode(
        self, model: Model, arguments: dict[str, Any], scratch: Path, progress: Progress
    ) -> Encoded:
        column, (inputs, stats) = self.reader.column, encode(self.reader, model, scratch, progress)
        where = column.dataset, column.name, column.fragments
        return stats, lambda: [write_segment(*where, **arguments | inputs)]


@spilling()
def encode(
    reader: VectorReader, model: Model, scratch: Path, progress: Progress = lambda done: None
) -> tuple[dict[str, Any], EncodeStats]:
    """Write each usable vector's row id, partition and codes to a new dataset under `scratch`.

    Return the options that hand it to Lance. Without codes Lance takes one partition for each row,
    so it assigns multivectors itself. It assigns bits too, since it counts them faster than they
    can be multiplied.
    """
    column, backend, has_codes = reader.column, reader.backend, model.codebook is not None
    stats = EncodeStats(None)

    def counting(batches: Iterator[tuple[Vectors, Any]]) -> Generator[Any, None, None]:
        rows_read = 0
        for batch, result in batches:
            stats.left_out += batch.left_out
            stats.dropped += batch.dropped
            yield result
            progress((rows_read := rows_read + batch.rows_read) / column.n_rows)
        stats.device_peak = memory.peak if (memory := backend.memory()) else 0

    if column.binary or (column.multivector and not has_codes):
        for _ in counting(reader.tables(lambda table: (_counted(reader, table), None))):
            pass
        return {}, stats

    # Rows are spilled to a file of our own, since Lance swallows an error raised as it reads.
    stats.sizes, spill = np.zeros(len(model.centroids), np.int64), scratch / "rows.arrow"
    with ExitStack() as stack:
        writer, sink = None, stack.enter_context(pa.OSFile(str(spill), "w"))
        batches = counting(reader.scan(_batch_encoder(reader, model)))
        for rows, spans in stack.enter_context(closing(batches)):
            stats.spans += spans
            writer = writer or stack.enter_context(pa.ipc.new_stream(sink, rows.schema))
            writer.write(rows)
            np.add.at(stats.sizes, rows.column(1).to_numpy(), 1)
    if not stats.sizes.any():  # there is nothing to hand over
        return {}, stats
    with pa.OSFile(str(spill)) as file:
        inputs = precomputed.write_precomputed(
            pa.ipc.open_stream(file), scratch / "rows", has_codes
        )
    spill.unlink()
    return inputs, stats


def _batch_encoder(reader: VectorReader, model: Model) -> Callable[[Vectors], tuple[Vectors, Any]]:
    """Return the function that assigns and encodes a batch, and lets its vectors go."""
    backend, dot = reader.backend, model.metric == "dot"
    centroids = backend.to_device(model.centroids, np.float32)
    codebook = None if model.codebook is None else backend.to_device(model.codebook, np.float32)

    def encode_batch(batch: Vectors) -> tuple[Vectors, Any]:
        labels, codes, spans = backend.nearest(batch.values, centroids, dot=dot)[:, 0], None, []
        if codebook is not None:
            codes = backend.codes(batch.values, codebook, None if dot else (centroids, labels))
            codes = backend.to_host(precomputed.pack_codes(codes, codebook.shape[1]))
        if model.index_type.endswith("SQ") and len(values := batch.values):
            some = backend.to_host(values[:: len(values) // 16 + 1])
            usual = float(np.median(np.ptp(some, axis=1)))
            spans.append((float(values.min()), float(values.max()), usual))
        rows = precomputed.precomputed_rows(batch.row_ids, backend.to_host(labels), codes)
        return batch._replace(values=None), (rows, spans)

    return encode_batch


def _counted(reader: VectorReader, table: pa.Table) -> Vectors:
    """Return a batch's counts, without its vectors. Bits can only be null, and need no decoding."""
    if not reader.column.binary or reader.column.multivector:
        return reader.decode(table)._replace(values=None)
    nulls = +Counter(null=values_in(table).null_count)
    return Vectors(None, np.empty(0, np.uint64), nulls, 0, len(table))
