"""The tuned CPU backend: Numba kernels on the package's thread pool."""

from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any

import numpy as np

from aliquot._errors import UnavailableError
from aliquot._jit.decorators import frozen
from aliquot._jit.threads import parallel_for, parallel_map, thread_count
from aliquot._jit.vectors import LANES
from aliquot.backends import _ranking as loss
from aliquot.backends._base import BUCKETS, Array, Backend, ClusterSums, Item, Result
from aliquot.backends._cpu import (
    _bits,
    _candidates,
    _codes,
    _draws,
    _matmul,
    _nearest,
    _partition,
    _ranking,
    _scores,
    _summaries,
    _sums,
)
from aliquot.backends._cpu._graphs import CpuGraphKernels
from aliquot.backends._cpu._quantizers import CpuQuantizerKernels
from aliquot.backends._ids import IdTable
from aliquot.backends._philox import Stream
from aliquot.backends._quantizers import Shaping
from aliquot.backends._summary import Segments, Summary


class CpuBackend(Backend):
    """Lays out each kernel's arguments, and shares its work among the threads."""

    priority = 0
    _graphs, _quantizers = CpuGraphKernels(), CpuQuantizerKernels()
    _candidate_kernels = _candidates.CpuCandidateKernels

    def __init__(self, index: int = 0) -> None:
        if index:
            raise UnavailableError(f"there is no device 'cpu:{index}'; use 'cpu'")
        thread_count()  # refuses a bad setting, which small jobs would never read

    def map(
        self, work: Callable[[Item], Result], items: Iterable[Item]
    ) -> Generator[Result, None, None]:
        return parallel_map(work, items)

    def random_words(self, stream: Stream, positions: Array) -> Array:
        n = len(positions)
        padded = np.zeros(-(-n // LANES) * LANES, np.uint64)
        padded[:n] = positions
        words = np.empty((4, len(padded)), np.uint32)
        step, key = np.uint64(stream.step), np.uint64(stream.key)
        parallel_for(
            partial(_draws.random_words, padded, step, key, words), len(padded) // LANES, 8 * n
        )
        return words.T[:n]

    def draw_rows(self, stream: Stream, start: int, stop: int, chances: Array | float) -> Array:
        if start == stop:
            return np.empty(0, np.int64)
        spans = (stop - 1) // _draws.SPAN - start // _draws.SPAN + 1
        marks, ends = np.empty(spans, np.int64), np.empty(spans, np.int64)
        step, key = np.uint64(stream.step), np.uint64(stream.key)
        limits = frozen(np.atleast_1d(chances), np.float64)
        mark = partial(_draws.mark_rows, step, key, start, stop, limits, marks, ends)
        parallel_for(mark, spans, 2 * (stop - start))
        rows = np.empty(np.cumsum(ends, out=ends)[-1], np.int64)
        parallel_for(partial(_draws.list_rows, start, marks, ends, rows), spans, 4 * len(rows))
        return rows

    def draw_ids(
        self, stream: Stream, table: IdTable, sets: Array, start: int, count: int
    ) -> Array:
        return _candidates.draw_ids(stream, table, sets, start, count)

    def sift_ids(self, ids: Array, banned: Array, count: int, unique: bool) -> Array:
        return _candidates.sift_ids(ids, banned, count, unique)

    def gradient_norms(self, grad: Array, hess: Array, regularization: float) -> Array:
        kind, out = min(np.result_type(grad, hess, "f4"), np.dtype("f8")), np.empty(len(grad))
        inputs = frozen(grad, kind), frozen(hess, kind), regularization
        parallel_for(partial(_scores.gradient_norms, *inputs, out), len(out), 6 * grad.size)
        return out

    def tally(self, values: Array, low: int, shift: int) -> Array:
        found = np.zeros((_chunks(len(values), BUCKETS), 2, BUCKETS), np.int64)
        bits = frozen(values, np.float64).view(np.int64)
        parallel_for(partial(_scores.tally, bits, low, shift, found), len(found), 3 * len(values))
        return found.sum(axis=0)

    def partition(self, values: Array, keys: Array, n_parts: int) -> tuple[Array, Array]:
        n, values, keys = len(values), frozen(values, np.int64), frozen(keys, np.int32)
        counts, moved = np.empty((_chunks(n, n_parts), n_parts), np.int64), np.empty(n, np.int64)
        parallel_for(partial(_partition.count, keys, counts), len(counts), 2 * n)
        edges = np.append(0, np.cumsum(counts.sum(axis=0)))
        places = edges[:-1] + np.cumsum(counts, axis=0) - counts
        parallel_for(partial(_partition.move, values, keys, places, moved), len(counts), 4 * n)
        return moved, edges

    def squared_lengths(self, rows: Array) -> Array:
        out = np.empty(len(rows))
        parallel_for(
            partial(_sums.squared_lengths, frozen(rows, np.float32), out), len(rows), rows.size
        )
        return out

    def nearest(
        self,
        rows: Array,
        points: Array,
        count: int = 1,
        *,
        dot: bool = False,
        among: tuple[Array, Array] | None = None,
    ) -> Array:
        n = len(rows)
        if among is None:
            order, edges, candidates = np.arange(n), np.array([0, n]), np.arange(len(points))[None]
        else:
            groups, candidates = among
            order, edges = np.empty(n, np.int64), np.zeros(len(candidates) + 2, np.int64)
            _sums.group_rows(frozen(groups, np.int32), edges, order)
        found = np.empty((n, count), np.int32)
        rows, points = frozen(rows, np.float32), frozen(points, np.float32)
        candidates = frozen(candidates, np.int32)
        search = partial(_nearest.nearest, rows, points, dot, order, edges, candidates, found)
        # Each task rounds the points again, which costs about as much as 32 rows do.
        shares = min(max(n // 8192, len(candidates) // 16, 1), 4)
        parallel_for(search, n, rows.size * (2 + count + candidates.shape[1] / 32), shares)
        return found

    def nearest_bits(self, rows: Array, points: Array) -> Array:
        found, inputs = np.empty(len(rows), np.int32), (_bits.words(rows), _bits.panels(points))
        search = partial(_bits.nearest, *inputs, found)
        parallel_for(search, len(rows), rows.size * len(points) / 32, shares=2)
        return found

    def bit_counts(self, rows: Array, labels: Array, k: int) -> Array:
        words = _bits.words(rows)
        counts = np.zeros((k, 32 * words.shape[1]), np.int32)
        count = partial(_bits.count, words, frozen(labels, np.int32), counts)
        parallel_for(count, k, 2 * rows.size, shares=1)
        return counts[:, : 8 * rows.shape[1]]

    def matmul(self, a: Array, b: Array) -> Array:
        out = np.empty((len(a), b.shape[1]), np.float32)
        inputs = (
            (frozen(m.T, np.float32), True) if m.flags.f_contiguous else (frozen(m, "f4"), False)
            for m in (a, b)
        )
        multiply = partial(_matmul.matmul, *next(inputs), *next(inputs), out)
        parallel_for(multiply, len(a), out.size * len(b) / 32, shares=1)
        return out

    def codes(
        self, rows: Array, codebook: Array, origins: tuple[Array, Array] | None = None
    ) -> Array:
        return self._shaped_codes(rows, codebook, origins, Shaping())

    def _shaped_codes(
        self, rows: Array, codebook: Array, origins: tuple[Array, Array] | None, shaping: Shaping
    ) -> Array:
        n = len(rows)
        m, k, _ = codebook.shape
        centroids, labels = origins or (np.zeros((1, rows.shape[1])), np.zeros(n, np.int32))
        found = np.empty((n, m), np.uint8)
        inputs = frozen(rows, np.float32), frozen(centroids, np.float32), frozen(labels, np.int32)
        settings = shaping.dot, shaping.bias, shaping.gain
        encode = partial(_codes.codes, *inputs, *_codes.lay_out(codebook), settings, found)
        parallel_for(encode, n, rows.size * (2 + k / 16))
        return found

    def residuals(self, rows: Array, picks: Array, labels: Array, centroids: Array) -> Array:
        out = np.empty((len(picks), rows.shape[1]), np.float32)
        inputs = frozen(rows, np.float32), frozen(picks, np.int64), frozen(labels, np.int32)
        subtract = partial(_sums.residuals, *inputs, frozen(centroids, np.float32), out)
        parallel_for(subtract, len(picks), out.size)
        return out

    def cluster_sums(self, rows: Array, labels: Array, centroids: Array) -> ClusterSums:
        m, k, width = centroids.shape
        count, farthest = np.zeros((2, m * k), np.int64)
        offset, error = np.zeros(m * k * width, np.float32), np.zeros(m * k)
        reach = np.full(m * k, -1, np.float32)
        inputs = frozen(rows, np.float32), frozen(labels, np.int32), frozen(centroids, np.float32)
        add = partial(_sums.cluster_sums, *inputs, count, offset, error, farthest, reach)
        parallel_for(add, m * k, rows.size, shares=1)
        return ClusterSums(
            count.reshape(m, k),
            offset.reshape(m, k, width),
            error.reshape(m, k),
            farthest.reshape(m, k),
        )

    def transpose(self, rows: Array, out: Array, at: int) -> None:
        is_packed = rows.flags.c_contiguous and out.flags.carray and rows.dtype.char in "fd"
        if rows.dtype != out.dtype or not is_packed or rows.shape[1] == 1:
            super().transpose(rows, out, at)
        else:
            copy = partial(_summaries.transpose, frozen(rows, out.dtype), out, at)
            parallel_for(copy, -(-len(rows) // 16), 2 * rows.size, shares=1)

    def summarize(self, segments: Segments, size: int) -> Summary:
        values, lengths = segments.values, segments.stops - segments.starts
        n = len(lengths)
        out = Summary(*_room(lengths, size), np.empty(n), np.empty(n, np.int64), *np.empty((2, n)))
        unweighted = segments.weights is None
        inputs: tuple[Any, ...] = (
            frozen(values, values.dtype).view(f"i{values.itemsize}"),
            *(frozen(edges, np.int64) for edges in (segments.starts, segments.stops)),
            frozen([] if unweighted else segments.weights, np.float64),
            frozen([] if unweighted else segments.weight_starts, np.int64),
            size,
            np.empty(0, values.dtype),
            tuple(out),
        )
        sort = partial(_summaries.summarize, *inputs)
        parallel_for(sort, n, 16 * lengths.sum())
        return out

    def merge_summaries(self, a: Summary, b: Summary, size: int) -> Summary:
        lengths = a.stops - a.starts + b.stops - b.starts
        ends = np.minimum(a.minimum, b.minimum), np.maximum(a.maximum, b.maximum)
        out = Summary(*_room(lengths, size), a.error + b.error, a.count + b.count, *ends)
        first, second = (tuple(frozen(field, field.dtype) for field in s[:4]) for s in (a, b))
        merge = partial(_summaries.merge, first, second, size, out[:5])
        parallel_for(merge, len(lengths), 12 * lengths.sum(), shares=2)
        return out

    def _ranking_gradient(
        self,
        vectors: Array,
        squares: Array,
        partitions: loss.Partitions,
        drawn: int,
        are_rows: bool,
    ) -> tuple[Array, Array, Array, Array]:
        (groups, n, dim), k = vectors.shape, len(partitions.points)
        rows = frozen(vectors.reshape(-1, dim), np.float32)
        scores = self.matmul(rows, partitions.points.T)
        state = np.zeros((3, k + -k % LANES), np.float32)
        state[:, :k] = partitions[1:]
        labels, befores = np.empty((groups, n), np.int32), np.zeros((n, state.shape[1]), np.float32)
        constants = loss.TEMPERATURE, loss.RAMP, loss.FLOOR, loss.PULL
        settings = drawn, int(not are_rows), min(loss.TOP, k), *constants
        inputs = scores.reshape(groups, n, k), frozen(squares, np.float64), state, settings
        parallel_for(
            partial(_ranking.by_scores, *inputs, labels, befores), n, 4 * scores.size, shares=1
        )
        gradient, sums = np.zeros((k, dim), np.float32), np.zeros(k, np.float32)
        add = partial(_ranking.by_points, scores, rows, gradient, sums)
        parallel_for(add, k, 4 * rows.size, shares=1)
        plain = np.delete(labels, slice(are_rows, 1 + drawn), axis=0).reshape(-1)
        shares = np.bincount(plain, minlength=k) / len(plain)
        return gradient, -sums, shares, befores.mean(axis=0)[:k]


def _chunks(n: int, buckets: int) -> int:
    """Return how many chunks to count `n` values in, when each has its own buckets."""
    return max(min(thread_count(), n // (8 * buckets)), 1)


def _room(lengths: Array, size: int) -> tuple[Array, Array, Array, Array]:
    """Return values, ranks, starts and stops, with room for each column once it is compacted."""
    capacity = np.minimum(lengths, size + 2)
    stops = np.cumsum(capacity)
    return np.empty(stops[-1]), np.empty(stops[-1]), stops - capacity, stops
