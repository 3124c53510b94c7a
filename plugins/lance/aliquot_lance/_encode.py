"""Giving every row its partition and its codes, in a scratch dataset for Lance to read."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import aliquot
from aliquot_lance import _host
from aliquot_lance._column import VectorColumn, values_in
from aliquot_lance._model import Model
from aliquot_lance._reader import Reader, Vectors
from aliquot_lance._report import LOPSIDED, Journal, describe_left_out

_LOPSIDED_BY_DESIGN = 15  # times the mean size; training for recall has given up to 12
_FEW_LEVELS = 16


@dataclass
class Tally:
    """What became of the rows that were encoded."""

    sizes: NDArray[np.int64] | None
    """Of the partitions; `None` where Lance is left to assign the rows."""
    left_out: Counter[str] = field(default_factory=Counter)
    dropped: int = 0
    device_peak: int = 0
    spans: list[tuple[float, float, float]] = field(default_factory=list)
    """Under SQ, each batch's least and greatest value, and the range within a usual vector."""

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            None if self.sizes is None or other.sizes is None else self.sizes + other.sizes,
            self.left_out + other.left_out,
            self.dropped + other.dropped,
            max(self.device_peak, other.device_peak),
            self.spans + other.spans,
        )

    def check(self, column: VectorColumn, metric: str, journal: Journal) -> None:
        """Refuse an index of nothing, and note what else was wrong with the rows."""
        summary = describe_left_out(self.left_out)
        if self.left_out.total() == column.n_rows:
            raise aliquot.InvalidValueError(f"{column.name!r} has no usable vector: {summary}")
        if self.left_out.keys() - {"null"}:  # a null says that there is no vector; these are faults
            journal.warnings.append(
                f"some rows of {column.name!r} have no vector that {metric} can measure, and no "
                f"search will find them: {summary}"
            )
        if self.dropped:
            journal.warnings.append(
                f"{self.dropped:,} vectors of {column.name!r} are null, zero or not finite; "
                "their rows are indexed by their other vectors"
            )
        if self.spans:
            self._check_spans(column, journal)
        if self.sizes is not None:
            check_balance(self.sizes, journal)

    def _check_spans(self, column: VectorColumn, journal: Journal) -> None:
        """SQ spreads 256 levels over the least and greatest of any rows that Lance samples."""
        least, greatest, usual = np.array(self.spans).T
        advice = "remove the outliers, or use PQ, RQ or FLAT"
        if self.left_out["too long"]:
            raise aliquot.InvalidValueError(
                f"{self.left_out['too long']:,} vectors of {column.name!r} are so long that they "
                f"would leave SQ no levels for the rest; {advice}"
            )
        if 0 < (levels := 256 * np.median(usual) / (np.ptp([least, greatest]) or 1)) < _FEW_LEVELS:
            journal.warnings.append(
                f"{column.name!r} has values from {least.min():g} to {greatest.max():g}, so SQ may "
                f"give a usual vector only {levels:.0f} of its 256 levels; {advice}"
            )


def encode(
    reader: Reader,
    model: Model,
    scratch: Path,
    progress: Callable[[float], None] = lambda done: None,
) -> tuple[dict[str, Any], Tally]:
    """Write each usable vector's row id, partition and codes to a new dataset under `scratch`.

    Return the options that hand it to Lance. Without codes Lance takes one partition for each row,
    so it assigns multivectors itself. It assigns bits too, since it counts them faster than they
    can be multiplied.
    """
    column, backend, has_codes = reader.column, reader.backend, model.codebook is not None
    tally = Tally(None)

    def counting(batches: Iterator[tuple[Vectors, Any]]) -> Generator[Any, None, None]:
        rows_read = 0
        for batch, result in batches:
            tally.left_out += batch.left_out
            tally.dropped += batch.dropped
            yield result
            progress((rows_read := rows_read + batch.rows_read) / column.n_rows)
        tally.device_peak = memory.peak if (memory := backend.memory()) else 0

    if column.binary or (column.multivector and not has_codes):
        for _ in counting(reader.tables(lambda table: (_counted(reader, table), None))):
            pass
        return {}, tally

    # The rows wait in a file of our own, since Lance would swallow an error raised as it reads.
    tally.sizes, waiting = np.zeros(len(model.centroids), np.int64), scratch / "rows.arrow"
    with ExitStack() as stack:
        writer = None
        for rows in stack.enter_context(
            closing(counting(reader.scan(_finisher(reader, model, tally))))
        ):
            writer = writer or stack.enter_context(pa.ipc.new_stream(str(waiting), rows.schema))
            writer.write(rows)
            np.add.at(tally.sizes, rows.column(1).to_numpy(), 1)
    if not tally.sizes.any():  # there is nothing to hand over
        return {}, tally
    with pa.OSFile(str(waiting)) as file:
        inputs = _host.write_precomputed(pa.ipc.open_stream(file), scratch / "rows", has_codes)
    waiting.unlink()
    return inputs, tally


def _finisher(
    reader: Reader, model: Model, tally: Tally
) -> Callable[[Vectors], tuple[Vectors, pa.RecordBatch]]:
    """Return the function that assigns and encodes a batch, and lets its vectors go."""
    backend, dot = reader.backend, model.metric == "dot"
    centroids = backend.to_device(model.centroids, np.float32)
    codebook = None if model.codebook is None else backend.to_device(model.codebook, np.float32)

    def finish(batch: Vectors) -> tuple[Vectors, pa.RecordBatch]:
        labels, codes = backend.nearest(batch.values, centroids, dot=dot)[:, 0], None
        if codebook is not None:
            codes = backend.codes(batch.values, codebook, None if dot else (centroids, labels))
            codes = backend.to_host(_host.pack_codes(codes, codebook.shape[1]))
        if model.index_type.endswith("SQ") and len(values := batch.values):
            some = backend.to_host(values[:: len(values) // 16 + 1])
            usual = float(np.median(np.ptp(some, axis=1)))
            tally.spans.append((float(values.min()), float(values.max()), usual))
        rows = _host.precomputed_rows(batch.row_ids, backend.to_host(labels), codes)
        return batch._replace(values=None), rows

    return finish


def _counted(reader: Reader, table: pa.Table) -> Vectors:
    """Return a batch's counts, without its vectors. Bits can only be null, and need no decoding."""
    if not reader.column.binary or reader.column.multivector:
        return reader.decode(table)._replace(values=None)
    nulls = +Counter(null=values_in(table).null_count)
    return Vectors(None, np.empty(0, np.uint64), nulls, 0, len(table))


def check_balance(sizes: NDArray[np.int64], journal: Journal) -> None:
    """Note a partition that is far too large, unless something else has explained it."""
    most = _LOPSIDED_BY_DESIGN if journal.split_evenly else LOPSIDED
    if not journal.warnings and sizes.max() > most * max(sizes.mean(), 32):
        journal.warnings.append(
            f"the largest partition has {sizes.max():,} rows, {sizes.max() / sizes.mean():.0f} "
            "times the mean, and searches that probe it will be slow; are many vectors alike, or "
            "far shorter than the rest, or was the model trained on other data?"
        )
