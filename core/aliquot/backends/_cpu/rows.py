"""The CPU's kernels of row samplers."""

from functools import partial

import numpy as np

from aliquot._jit.decorators import frozen
from aliquot._jit.threads import parallel_for, thread_count
from aliquot._jit.vectors import LANES
from aliquot.backends._cpu.kernels import draws, partition, scores
from aliquot.backends._kernels import Array
from aliquot.backends._philox import Stream
from aliquot.backends._reference.rows import BUCKETS, RowKernels


class CpuRowKernels(RowKernels):
    def random_words(self, stream: Stream, positions: Array) -> Array:
        n = len(positions)
        n_vectors = -(-n // LANES)
        padded = np.zeros(n_vectors * LANES, np.uint64)
        padded[:n] = positions
        words = np.empty((4, len(padded)), np.uint32)
        step = np.uint64(stream.step)
        key = np.uint64(stream.key)
        parallel_for(partial(draws.random_words, padded, step, key, words), n_vectors, 8 * n)
        return words.T[:n]

    def draw_rows(self, stream: Stream, start: int, stop: int, chances: Array | float) -> Array:
        if start == stop:
            return np.empty(0, np.int64)
        n_spans = (stop - 1) // draws.SPAN - start // draws.SPAN + 1
        marks = np.empty(n_spans, np.int64)
        counts = np.empty(n_spans, np.int64)
        step = np.uint64(stream.step)
        key = np.uint64(stream.key)
        probabilities = frozen(np.atleast_1d(chances), np.float64)
        mark = partial(draws.mark_rows, step, key, start, stop, probabilities, marks, counts)
        parallel_for(mark, n_spans, 2 * (stop - start))

        ends = np.cumsum(counts, out=counts)
        rows = np.empty(ends[-1], np.int64)
        parallel_for(partial(draws.list_rows, start, marks, ends, rows), n_spans, 4 * len(rows))
        return rows

    def gradient_norms(self, grad: Array, hess: Array, regularization: float) -> Array:
        dtype = min(np.result_type(grad, hess, np.float32), np.dtype(np.float64))
        norms = np.empty(len(grad))
        task = partial(
            scores.gradient_norms, frozen(grad, dtype), frozen(hess, dtype), regularization, norms
        )
        parallel_for(task, len(norms), 6 * grad.size)
        return norms

    def tally(self, values: Array, low: int, shift: int) -> Array:
        n_chunks = _n_chunks(len(values), BUCKETS)
        histograms = np.zeros((n_chunks, 2, BUCKETS), np.int64)
        bits = frozen(values, np.float64).view(np.int64)
        parallel_for(partial(scores.tally, bits, low, shift, histograms), n_chunks, 3 * len(values))
        return histograms.sum(axis=0)

    def partition(self, values: Array, keys: Array, n_parts: int) -> tuple[Array, Array]:
        n = len(values)
        values = frozen(values, np.int64)
        keys = frozen(keys, np.int32)
        n_chunks = _n_chunks(n, n_parts)
        counts = np.empty((n_chunks, n_parts), np.int64)
        parallel_for(partial(partition.count_keys, keys, counts), n_chunks, 2 * n)

        edges = np.append(0, np.cumsum(counts.sum(axis=0)))
        starts = edges[:-1] + np.cumsum(counts, axis=0) - counts
        moved = np.empty(n, np.int64)
        parallel_for(partial(partition.move_values, values, keys, starts, moved), n_chunks, 4 * n)
        return moved, edges


def _n_chunks(n_values: int, n_buckets: int) -> int:
    """Return how many chunks to count values in, when each chunk has a histogram of its own."""
    return max(min(thread_count(), n_values // (8 * n_buckets)), 1)
