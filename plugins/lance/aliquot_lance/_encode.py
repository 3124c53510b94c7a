"""Giving every row its partition and its codes, in a scratch dataset for Lance to read."""

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import aliquot
from aliquot_lance import _host
from aliquot_lance._column import values_in
from aliquot_lance._model import Model
from aliquot_lance._options import Options
from aliquot_lance._reader import Reader, Vectors
from aliquot_lance._report import Journal, describe_left_out

_LOPSIDED = 5  # times the mean size


class Encoded(NamedTuple):
    inputs: dict[str, Any]
    """The options that hand Lance the finished rows."""
    partition_sizes: NDArray[np.int64] | None
    """`None` where Lance is left to assign the rows."""
    left_out: dict[str, int]


class _Tally:
    """Counts the rows that go by, and says what was wrong with them."""

    def __init__(self, reader: Reader, journal: Journal) -> None:
        self._reader, self._journal = reader, journal
        self.left_out, self._dropped = Counter[str](), 0

    def over(self, batches: Iterator[tuple[Vectors, Any]]) -> Generator[Any, None, None]:
        column, rows_read = self._reader.column, 0
        with self._journal.phase("encode") as progress:
            for batch, result in batches:
                self.left_out += batch.left_out
                self._dropped += batch.dropped
                yield result
                progress((rows_read := rows_read + batch.rows_read) / column.n_rows)

    def check(self) -> None:
        column, metric = self._reader.column, self._reader.metric
        summary = describe_left_out(self.left_out)
        if self.left_out.total() == column.n_rows:
            raise aliquot.InvalidValueError(f"{column.name!r} has no usable vector: {summary}")
        if self.left_out.keys() - {"null"}:  # a null says that there is no vector; these are faults
            self._journal.warnings.append(
                f"some rows of {column.name!r} have no vector that {metric} can measure, and no "
                f"search will find them: {summary}"
            )
        if self._dropped:
            self._journal.warnings.append(
                f"{self._dropped:,} vectors of {column.name!r} are null, zero or not finite; "
                "their rows are indexed by their other vectors"
            )


def encode(
    reader: Reader, model: Model, options: Options, journal: Journal, scratch: Path
) -> Encoded:
    """Write each usable vector's row id, partition and codes to a new dataset under `scratch`.

    Without codes Lance takes one partition for each row, so it assigns multivectors itself. It
    assigns bits too, since it counts them faster than they can be multiplied.
    """
    tally, column, has_codes = _Tally(reader, journal), reader.column, model.codebook is not None
    if column.binary or (column.multivector and not has_codes):
        for _ in tally.over(reader.tables(lambda table: (_counted(reader, table), None))):
            pass
        tally.check()
        return Encoded({}, None, dict(tally.left_out))

    backend, dot = options.backend, model.metric == "dot"
    centroids = backend.to_device(model.centroids, np.float32)
    codebook = None if model.codebook is None else backend.to_device(model.codebook, np.float32)

    def finish(batch: Vectors) -> tuple[Vectors, pa.RecordBatch]:
        labels, codes = backend.nearest(batch.values, centroids, dot=dot)[:, 0], None
        if codebook is not None:
            codes = backend.codes(batch.values, codebook, None if dot else (centroids, labels))
            codes = backend.to_host(_host.pack_codes(codes, options.num_bits))
        rows = _host.precomputed_rows(batch.row_ids, backend.to_host(labels), codes)
        return batch._replace(values=None), rows

    # The rows wait in a file of our own, since Lance would swallow an error raised as it reads.
    sizes, waiting = np.zeros(len(centroids), np.int64), scratch / "rows.arrow"
    with ExitStack() as stack:
        writer = None
        for rows in stack.enter_context(closing(tally.over(reader.scan(finish)))):
            writer = writer or stack.enter_context(pa.ipc.new_stream(str(waiting), rows.schema))
            writer.write(rows)
            np.add.at(sizes, rows.column(1).to_numpy(), 1)
    tally.check()
    check_balance(sizes, journal)
    with pa.OSFile(str(waiting)) as file:
        inputs = _host.write_precomputed(pa.ipc.open_stream(file), scratch / "rows", has_codes)
    waiting.unlink()
    return Encoded(inputs, sizes, dict(tally.left_out))


def _counted(reader: Reader, table: pa.Table) -> Vectors:
    """Return a batch's counts, without its vectors. Bits can only be null, and need no decoding."""
    if not reader.column.binary or reader.column.multivector:
        return reader.decode(table)._replace(values=None)
    nulls = +Counter(null=values_in(table).null_count)
    return Vectors(None, np.empty(0, np.uint64), nulls, 0, len(table))


def check_balance(sizes: NDArray[np.int64], journal: Journal) -> None:
    """Note a partition that is far too large, unless something else has explained it."""
    if not journal.warnings and sizes.max() > _LOPSIDED * max(sizes.mean(), 32):
        journal.warnings.append(
            f"the largest partition has {sizes.max():,} rows, {sizes.max() / sizes.mean():.0f} "
            "times the mean, and searches that probe it will be slow; are many vectors alike?"
        )
