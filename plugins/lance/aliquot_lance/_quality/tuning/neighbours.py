"""Finding each query's exact neighbours, and enough other rows to stand for the whole table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot_lance import _host
from aliquot_lance._quality.exact_search import too_few_rows
from aliquot_lance._quality.queries import Queries, RowIds
from aliquot_lance._tables.index import is_among
from aliquot_lance._tables.reader import VectorReader, Vectors
from aliquot_lance._tables.row_filter import Population
from aliquot_lance._tables.sample_reader import SampleReader

Floats = NDArray[np.float32]
Positions = NDArray[np.int64]

_SAMPLE_ONE_IN = 16  # the sample has one row in this many
_SAMPLE_ROWS = (32_768, 131_072)  # the smallest and the largest size of the sample
_NEAR_ROWS_PER_K = 4  # each query keeps this many times `k` of its nearest rows
_MAX_SPARE_PAIRS = 1 << 22  # beyond this many pairs that will not be kept, the worst are dropped
_ROWS_PER_READ = 8192
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio


@dataclass(frozen=True)
class Neighbours:
    """Queries, and a weighted set of rows on which a search behaves as on the whole table."""

    queries: Floats
    rows: Floats
    """All the rows that are near some query, and a uniform sample of the others."""
    weights: NDArray[np.float64]
    """How many of the table's rows each of `rows` stands for."""
    sample_positions: Positions
    """The positions in `rows` of a uniform sample of the table, in a random order."""
    true_positions: Positions
    """The positions in `rows` of each query's true neighbours, with shape `(queries, k)`."""
    own_positions: Positions
    """The position in `rows` of the row that each query was drawn from, or -1."""

    def sample(self, size: int | None = None) -> Floats:
        """Return up to `size` rows of the uniform sample, or by default all of it."""
        return self.rows[self.sample_positions[:size]]


class _Pairs(NamedTuple):
    """Pairs of a query and a row, as three arrays of the same length."""

    queries: NDArray[np.int64]
    """The number of each pair's query."""
    scores: Floats
    row_ids: RowIds


def find_neighbours(
    queries: Queries, k: int, seed: int, progress: Callable[[float], None]
) -> Neighbours:
    """Sample the column, and find each query's nearest rows in one pass over it."""
    reader = queries.reader
    column = reader.column
    source = SampleReader(reader, Population(column.dataset), aliquot.rows.Chunked(), seed + 1)
    sample_size = int(np.clip(column.n_rows // _SAMPLE_ONE_IN, *_SAMPLE_ROWS))
    sample, sample_ids = source.read(sample_size)
    if len(sample) <= k:
        raise too_few_rows(k)
    query_matrix = np.concatenate(queries.vectors)
    count = min(_NEAR_ROWS_PER_K * k + 1, len(sample))
    near_ids, n_usable = _find_nearest(reader, query_matrix, sample, count, progress)

    extra_ids = np.setdiff1d(near_ids, sample_ids)
    rows = np.concatenate([sample, *_read_rows(reader, extra_ids)])
    row_ids = np.append(sample_ids, extra_ids)

    order = row_ids.argsort()
    near_positions = order[row_ids[order].searchsorted(near_ids)]
    own_positions = np.full(len(query_matrix), -1)
    if queries.row_ids is not None:
        is_own = near_ids == queries.row_ids[:, None]
        query_numbers, ranks = np.nonzero(is_own)
        own_positions[query_numbers] = near_positions[query_numbers, ranks]
        # A query's own row is not one of its neighbours, so it moves to the end of the list.
        own_last = is_own.argsort(axis=1, kind="stable")
        near_positions = np.take_along_axis(near_positions, own_last, 1)
    return Neighbours(
        queries=query_matrix,
        rows=rows,
        weights=_weights(row_ids, near_ids, n_usable),
        sample_positions=np.argsort(sample_ids * _HASH_MULTIPLIER),
        true_positions=near_positions[:, :k],
        own_positions=own_positions,
    )


def _weights(row_ids: RowIds, near_ids: RowIds, n_usable: int) -> NDArray[np.float64]:
    """A near row stands for itself, and the other rows share the rest of the table equally."""
    is_near = is_among(row_ids, np.unique(near_ids))
    n_near = int(is_near.sum())
    far_weight = (n_usable - n_near) / max(len(row_ids) - n_near, 1)
    return np.where(is_near, 1, far_weight)


def _read_rows(reader: VectorReader, row_ids: RowIds) -> Iterator[Floats]:
    """Yield the vectors of the rows with these ids, in batches."""
    column = reader.column

    def read(start: int) -> Floats:
        table = _host.take_rows(
            column.dataset, row_ids[start : start + _ROWS_PER_READ], column.name
        )
        values: Floats = reader.decode(table).values
        return values

    return reader.backend.map(read, range(0, len(row_ids), _ROWS_PER_READ))


class _Scorer:
    """Scores rows for all queries at once. A query ranks rows by score as it does by distance."""

    def __init__(self, reader: VectorReader, queries: Floats, sample: Floats) -> None:
        self._backend = reader.backend
        self._is_dot = reader.metric == "dot"
        # Distances keep their precision in float32 if the origin lies among the rows.
        if self._is_dot:
            self._origin = np.zeros_like(sample[0])
        else:
            self._origin = np.median(sample[:: len(sample) // 512 + 1], axis=0)
        self._scaled_queries = np.ascontiguousarray(-2 * (queries - self._origin).T)

    def scores(self, rows: Floats) -> Floats:
        """Return the scores, with shape `(rows, queries)`."""
        centred = rows - self._origin
        scores: Floats = self._backend.matmul(centred, self._scaled_queries)
        if not self._is_dot:
            scores += self._backend.squared_lengths(centred).astype(np.float32)[:, None]
        return scores

    def nth_lowest(self, rows: Floats, n: int) -> Floats:
        """Return each query's `n`-th lowest score among the rows."""

        def lowest(block: Floats) -> Floats:
            by_query = self.scores(block).T.copy()
            return np.partition(by_query, min(n, len(block)) - 1)[:, :n].copy()

        blocks = np.array_split(rows, len(rows) // 4096 + 1)
        lowest_by_block = list(self._backend.map(lowest, blocks))
        return np.sort(np.hstack(lowest_by_block))[:, n - 1]


def _find_nearest(
    reader: VectorReader,
    queries: Floats,
    sample: Floats,
    count: int,
    progress: Callable[[float], None],
) -> tuple[RowIds, int]:
    """Return the ids of each query's `count` nearest rows, and the number of usable rows.

    Only a row that is as near as the `count`-th nearest of the sample can be among them.
    """
    scorer = _Scorer(reader, queries, sample)
    thresholds = scorer.nth_lowest(sample, count)
    n_queries = len(queries)

    def search(batch: Vectors) -> tuple[_Pairs, int, int]:
        scores = scorer.scores(batch.values)
        rows, query_numbers = np.divmod(np.flatnonzero(scores <= thresholds), n_queries)
        pairs = _Pairs(query_numbers, scores[rows, query_numbers], batch.row_ids[rows])
        return pairs, len(scores), batch.rows_read

    held: list[_Pairs] = []
    n_usable = 0
    n_read = 0
    for pairs, rows_usable, rows_read in reader.scan(search):
        held.append(pairs)
        if sum(len(part.queries) for part in held) > _MAX_SPARE_PAIRS + n_queries * count:
            held = [_best_pairs(held, count)]
        n_usable += rows_usable
        n_read += rows_read
        progress(n_read / reader.column.n_rows)
    return _best_pairs(held, count).row_ids.reshape(n_queries, count), n_usable


def _best_pairs(parts: list[_Pairs], count: int) -> _Pairs:
    """Return each query's `count` pairs of lowest score, sorted by query and then by score."""
    queries = np.concatenate([part.queries for part in parts])
    scores = np.concatenate([part.scores for part in parts])
    row_ids = np.concatenate([part.row_ids for part in parts])
    order = np.lexsort([scores, queries])
    sorted_queries = queries[order]
    ranks = np.arange(len(order)) - sorted_queries.searchsorted(sorted_queries)
    kept = order[ranks < count]
    return _Pairs(queries[kept], scores[kept], row_ids[kept])
