"""Giving every row its partition and its codes, in a scratch dataset for Lance to read."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import lance
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import aliquot
from aliquot_lance import _host
from aliquot_lance._column import VectorColumn, Vectors
from aliquot_lance._model import Model
from aliquot_lance._options import Options
from aliquot_lance._report import Journal, describe_left_out

_LOPSIDED = 5  # times the mean size
_HELD_BYTES = 64 << 20  # of finished rows, before they go to disk


class Encoded(NamedTuple):
    partition_sizes: NDArray[np.int64]
    left_out: dict[str, int]


def encode(
    column: VectorColumn, model: Model, options: Options, journal: Journal, folder: Path
) -> Encoded:
    """Write each usable row's id, partition and codes to a new dataset in `folder`."""
    backend, dot = options.backend, model.metric == "dot"
    centroids = backend.to_device(model.centroids, np.float32)
    codebook = None if model.codebook is None else backend.to_device(model.codebook, np.float32)
    sizes, left_out = np.zeros(len(centroids), np.int64), Counter[str]()
    held: list[pa.RecordBatch] = []
    held_bytes = rows_read = 0

    def finish(batch: Vectors) -> tuple[Vectors, NDArray[np.int32], pa.RecordBatch]:
        labels, codes = backend.nearest(batch.values, centroids, dot=dot)[:, 0], None
        if codebook is not None:
            codes = backend.codes(batch.values, codebook, None if dot else (centroids, labels))
            codes = backend.to_host(_host.pack_codes(codes, options.num_bits))
        partitions = backend.to_host(labels)
        rows = _host.precomputed_rows(batch.row_ids, partitions, codes)
        return batch._replace(values=None), partitions, rows

    with journal.phase("encode") as progress:
        for batch, partitions, rows in column.scan(backend, model.metric, finish):
            held.append(rows)
            held_bytes += rows.nbytes
            # Partitions without codes must be one file. Lance reads them all into memory anyway.
            if codebook is not None and held_bytes > _HELD_BYTES:
                _write(held, folder)
                held, held_bytes = [], 0
            sizes += np.bincount(partitions, minlength=len(sizes))
            left_out += batch.left_out
            rows_read += batch.rows_read
            progress(rows_read / column.n_rows)
        if not sizes.any():
            summary = describe_left_out(left_out)
            raise aliquot.InvalidValueError(f"{column.name!r} has no usable vector: {summary}")
        if held:
            _write(held, folder)

    if left_out.keys() - {"null"}:  # a null says that there is no vector; the others are faults
        journal.warnings.append(
            f"some rows of {column.name!r} have no vector that {model.metric} can measure, and no "
            f"search will find them: {describe_left_out(left_out)}"
        )
    if not journal.warnings and sizes.max() > _LOPSIDED * max(sizes.mean(), 32):
        journal.warnings.append(
            f"the largest partition has {sizes.max():,} rows, {sizes.max() / sizes.mean():.0f} "
            "times the mean, and searches that probe it will be slow; are many vectors alike?"
        )
    return Encoded(sizes, dict(left_out))


def _write(batches: list[pa.RecordBatch], folder: Path) -> None:
    table = pa.Table.from_batches(batches)
    mode = "append" if folder.exists() else "create"
    lance.write_dataset(table, folder, mode=mode, max_rows_per_file=max(len(table), 1024))
