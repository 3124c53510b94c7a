"""Each query's exact neighbours, among enough other rows to stand for the whole table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot_lance import _host
from aliquot_lance._quality.exact_search import Queries
from aliquot_lance._tables.index import is_among
from aliquot_lance._tables.reader import Vectors
from aliquot_lance._tables.row_filter import Population
from aliquot_lance._tables.sample_reader import SampleReader

Floats = NDArray[np.float32]

_SHARE, _SAMPLE_ROWS = 16, (32_768, 131_072)  # one row in so many, within these bounds
_NEAR = 4  # times `k`, the rows that each query keeps
_MOST_PAIRS = 1 << 22  # of a query and a row, before the worse ones are dropped
_TAKEN_ROWS = 8192


@dataclass(frozen=True)
class Neighbours:
    """`rows` has all the rows that are near some query, and a uniform sample of the others."""

    queries: Floats
    rows: Floats
    weights: NDArray[np.float64]
    """How many of the table's rows each stands for."""
    sampled: NDArray[np.int64]
    """The places of a uniform sample of all the rows, in a random order."""
    true: NDArray[np.int64]
    """`(queries, k)`: the places of the nearest."""
    own: NDArray[np.int64]
    """The place of the row that each query was drawn from, or -1."""


def find_neighbours(
    asked: Queries, k: int, seed: int, progress: Callable[[float], None]
) -> Neighbours:
    reader, queries = asked.reader, np.concatenate(asked.each)
    column, own_ids = reader.column, asked.row_ids
    source = SampleReader(reader, Population(column.dataset), aliquot.rows.Chunked(), seed + 1)
    sample, sample_ids = source.read(int(np.clip(column.n_rows // _SHARE, *_SAMPLE_ROWS)))
    if len(sample) <= k:
        raise aliquot.InvalidValueError(f"k={k} is more than the rows that could be an answer")
    near, n_usable = _nearest(asked, sample, min(_NEAR * k + 1, len(sample)), progress)

    extra = np.setdiff1d(near, sample_ids)
    parts = np.split(extra, range(_TAKEN_ROWS, len(extra), _TAKEN_ROWS)) if len(extra) else []
    taken = reader.backend.map(
        lambda ids: reader.decode(_host.take_rows(column.dataset, ids, column.name)).values, parts
    )
    rows, ids = np.concatenate([sample, *taken]), np.append(sample_ids, extra)
    is_near, order = is_among(ids, np.unique(near)), ids.argsort()
    n_near = int(is_near.sum())
    weights = np.where(is_near, 1, (n_usable - n_near) / max(len(ids) - n_near, 1))
    places, own = order[ids[order].searchsorted(near)], np.full(len(queries), -1)
    if own_ids is not None:
        is_own = near == own_ids[:, None]
        own = np.where(is_own.any(axis=1), (places * is_own).sum(axis=1), -1)
        places = np.take_along_axis(places, is_own.argsort(axis=1, kind="stable"), 1)
    sampled = np.argsort(sample_ids * np.uint64(0x9E3779B97F4A7C15))
    return Neighbours(queries, rows, weights, sampled, places[:, :k], own)


def _nearest(
    asked: Queries, sample: Floats, count: int, progress: Callable[[float], None]
) -> tuple[NDArray[np.uint64], int]:
    """Return the ids of each query's `count` nearest, and how many rows are usable.

    Only a row that is as near as the `count`-th of the sample can be one of them.
    """
    reader, backend, dot = asked.reader, asked.reader.backend, asked.reader.metric == "dot"
    middle = (
        np.zeros_like(sample[0]) if dot else np.median(sample[:: len(sample) // 512 + 1], axis=0)
    )
    queries = np.concatenate(asked.each) - middle
    doubled = np.ascontiguousarray(-2 * queries.T)

    def scores(rows: Floats) -> Floats:
        found: Floats = backend.matmul(rows := rows - middle, doubled)
        found += (backend.squared_lengths(rows) * (not dot)).astype(np.float32)[:, None]
        return found

    def least(rows: Floats) -> Floats:
        return np.partition(scores(rows).T.copy(), min(count, len(rows)) - 1)[:, :count].copy()

    parts = backend.map(least, np.array_split(sample, len(sample) // 4096 + 1))
    limits = np.sort(np.hstack([*parts]))[:, count - 1]

    def search(batch: Vectors) -> tuple[list[Any], int, int]:
        found = scores(batch.values)
        rows, whose = np.divmod(np.flatnonzero(found <= limits), len(limits))
        return [whose, found[rows, whose], batch.row_ids[rows]], len(found), batch.rows_read

    held, n_usable, done = list[list[Any]](), 0, 0
    for pairs, usable, rows_read in reader.scan(search):
        held.append(pairs)
        if sum(len(each[0]) for each in held) > _MOST_PAIRS + len(limits) * count:
            held = [_best(held, count)]
        n_usable, done = n_usable + usable, done + rows_read
        progress(done / reader.column.n_rows)
    return _best(held, count)[2].reshape(len(limits), count), n_usable


def _best(held: list[list[Any]], count: int) -> list[Any]:
    whose, scores, _ = pairs = [np.concatenate(parts) for parts in zip(*held, strict=True)]
    order = np.lexsort([scores, whose])
    kept = order[np.arange(len(order)) - whose[order].searchsorted(whose[order]) < count]
    return [each[kept] for each in pairs]
