"""One pass over a table, for each column's extremes and for a sample of its values.

The sample follows from the rows' numbers alone, so batches, threads and workers leave no trace.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot._jit.native import load_kernel
from aliquot._jit.structs import Float32s, Int64s, Struct, struct
from aliquot._jit.team import current_team
from aliquot._trees.shard import Shard
from aliquot._trees.values import TILE_ROWS, SparseBatch, ValueBatch, Values, checked_batches

_SAMPLE_ROWS = 65_536  # a value that one row in 10,000 has is then missed once in 700 tables
_SAMPLE_BYTES = 64 << 20  # a wide table's sample is smaller, down to `_MIN_SAMPLE_ROWS`
_MIN_SAMPLE_ROWS = 8192
_ROWS_PER_BIN = 32  # the least, where there are many bins


class Survey(NamedTuple):
    """A summary of the whole table. Its first three fields have an entry for each column."""

    minimum: NDArray[np.float32]
    maximum: NDArray[np.float32]
    n_missing: NDArray[np.int64]
    sample: NDArray[np.float32]
    """The sampled values, one column after another."""
    sample_starts: NDArray[np.int64]
    weights: NDArray[np.float32]
    """The weight of each sampled value. The columns of a dense table share theirs."""
    has_all_rows: bool
    """Whether the sample is the whole table."""


@struct
class Surveying(Struct):
    """The argument of `binning.survey_tile`. Its extremes and counts are `[thread, column]`."""

    batch: ValueBatch
    minimum: Float32s
    maximum: Float32s
    n_missing: Int64s
    n_sampled: int
    sampled_rows: Int64s
    """The numbers of the sampled rows, in ascending order."""
    tile_starts: Int64s
    """For each tile of the batch, and for its end, the index of the next of `sampled_rows`."""
    sample: Float32s
    """`[column, sampled row]`: the values."""


def survey_dense(
    batches: Iterable[Values], shard: Shard, n_columns: int, max_bin: int, weights: Any
) -> Survey:
    """Survey a table that comes in dense batches. `weights` has one for each row, or is `None`."""
    team = current_team()
    affordable = min(max(_SAMPLE_BYTES // 4 // n_columns, _MIN_SAMPLE_ROWS), _SAMPLE_ROWS)
    sampled_rows = shard.spread_rows(max(affordable, _ROWS_PER_BIN * max_bin))
    work = Surveying(
        minimum=np.full((team.size, n_columns), np.inf, np.float32),
        maximum=np.full((team.size, n_columns), -np.inf, np.float32),
        n_missing=np.zeros((team.size, n_columns), np.int64),
        n_sampled=len(sampled_rows),
        sampled_rows=sampled_rows,
        sample=np.empty((n_columns, len(sampled_rows)), np.float32),
    )
    kernel = load_kernel("_trees.binning.survey_tile", Surveying)
    for batch in checked_batches(ValueBatch, batches, shard.n_rows, n_columns):
        edges = np.minimum(np.arange(batch.n_tiles + 1) * TILE_ROWS, batch.n_rows)
        work.batch = batch
        work.tile_starts = np.searchsorted(sampled_rows, batch.first_row + edges).astype(np.int64)
        team.run(kernel, work, batch.n_tiles)

    sample = np.ascontiguousarray(shard.allgather(work.sample.T).T)
    return Survey(
        minimum=shard.allgather(work.minimum).min(axis=0),
        maximum=shard.allgather(work.maximum).max(axis=0),
        n_missing=shard.allreduce(work.n_missing.sum(axis=0)),
        sample=sample,
        sample_starts=np.arange(n_columns + 1, dtype=np.int64) * sample.shape[1],
        weights=_weights_of(sampled_rows, shard, weights),
        has_all_rows=sample.shape[1] == shard.n_all_rows,
    )


def survey_sparse(
    batches: Iterable[Values], shard: Shard, n_columns: int, max_bin: int, weights: Any
) -> Survey:
    """Survey a table that comes in batches of SciPy's sparse matrices."""
    from scipy import sparse

    sampled_rows = shard.spread_rows(max(_SAMPLE_ROWS, _ROWS_PER_BIN * max_bin))
    minimum = np.full(n_columns, np.inf, np.float32)
    maximum = -minimum
    n_stored = np.zeros(n_columns, np.int64)
    parts = [sparse.csr_array((0, n_columns), dtype=np.float32)]
    for batch in checked_batches(SparseBatch, batches, shard.n_rows, n_columns):
        counts = np.diff(batch.starts)
        n_stored += counts
        present = np.flatnonzero(counts)
        first_values = batch.starts[present]
        for extreme, pick in (minimum, np.minimum), (maximum, np.maximum):
            batch_extreme = pick.reduceat(batch.values, first_values)
            extreme[present] = pick(extreme[present], batch_extreme)
        rows = sampled_rows - batch.first_row
        rows_in_batch = rows[(rows >= 0) & (rows < batch.n_rows)]
        shape = batch.n_rows, n_columns
        stored = sparse.csc_array((batch.values, batch.rows, batch.starts), shape)
        parts.append(stored[rows_in_batch].tocsr())

    sample = _allgather_csr(shard, sparse.vstack(parts, "csr")).tocsc()
    return Survey(
        minimum=shard.allgather(minimum[None]).min(axis=0),
        maximum=shard.allgather(maximum[None]).max(axis=0),
        n_missing=shard.n_all_rows - shard.allreduce(n_stored),
        sample=sample.data,
        sample_starts=sample.indptr.astype(np.int64),
        weights=_weights_of(sampled_rows, shard, weights)[sample.indices],
        has_all_rows=sample.shape[0] == shard.n_all_rows,
    )


def _allgather_csr(shard: Shard, own: Any) -> Any:
    """Return the rows of every worker's CSR matrix, in the order of their ranks."""
    from scipy import sparse

    lengths = shard.allgather(np.diff(own.indptr).astype(np.int64))
    row_starts = np.append(0, np.cumsum(lengths))
    values = shard.allgather(own.data)
    columns = shard.allgather(own.indices.astype(np.int32))
    return sparse.csr_array((values, columns, row_starts), (len(lengths), own.shape[1]))


def _weights_of(rows: NDArray[np.int64], shard: Shard, weights: Any) -> NDArray[np.float32]:
    """Return the weights of every worker's sampled rows."""
    own = np.ones(len(rows)) if weights is None else weights[rows]
    return shard.allgather(own.astype(np.float32))
