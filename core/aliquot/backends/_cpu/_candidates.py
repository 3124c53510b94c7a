"""The CPU's kernels of candidates. A call may take microseconds, so they lay out little."""

from functools import partial
from typing import Any

import numpy as np

from aliquot._jit.decorators import frozen
from aliquot._jit.threads import parallel_for
from aliquot.backends._base import Array
from aliquot.backends._cpu import _counts, _ids
from aliquot.backends._ids import KINDS, CandidateKernels, IdTable
from aliquot.backends._philox import Stream

_NONE = np.empty(0)


def draw_ids(stream: Stream, table: IdTable, sets: Array, start: int, count: int) -> Array:
    out, source = np.empty((len(sets), count), np.int64), _laid_out(table) + _bits(stream)
    draw = partial(_ids.draw_ids, source, _packed(sets), int(start), out)
    parallel_for(draw, -(-out.size // _ids.BLOCK), out.size * _cycles(table))
    return out


def sift_ids(ids: Array, banned: Array, count: int, unique: bool) -> Array:
    kept = np.empty((len(ids), count), np.int64)
    sift = partial(_ids.sift_ids, _packed(ids), _packed(banned), bool(unique), kept)
    parallel_for(sift, len(ids), 10 * (kept.size + banned.size))
    return kept


class CpuCandidateKernels(CandidateKernels):
    def __init__(self, backend: Any, table: IdTable, weights: Array) -> None:
        super().__init__(backend, table, weights)
        weights = table.values if table.kind == "tree" else _NONE if weights is None else weights
        self._ids = _laid_out(table)
        self._chances = *self._ids[:2], frozen(weights, np.float64)

    def fused_draw(
        self, streams: tuple[Stream, Stream], count: int, tries: int, true: Array
    ) -> tuple[Array, Array, Array] | None:
        source, size = self._ids + _bits(streams[0]), count + (0 if true is None else true.size)
        ids, counts = np.empty((2, size), np.int64)  # in one block, which the allocator will reuse
        counts, drawn = counts.view(np.float64), ids[None, :count]
        if true is not None:
            ids[count:] = true.reshape(-1)
        if tries:
            numbers, waits = np.empty((1, count + 1), np.int64), _FRACTIONS + _bits(streams[1])
            _ids.draw_ids(waits, _FIRST_SET, 0, numbers, 0, count // _ids.BLOCK + 1)
            if not _ids.distinct_ids(source, tries, drawn[0]):
                return None
            if not _counts.unique_counts(self._chances, ids, numbers[0], counts):
                return None
        else:

            def draw(first: int, last: int) -> None:
                _ids.draw_ids(source, _FIRST_SET, 0, drawn, first, last)
                span = first * _ids.BLOCK, min(last * _ids.BLOCK, count)
                _counts.chances(self._chances, ids, float(count), counts, *span)

            parallel_for(draw, -(-count // _ids.BLOCK), count * _cycles(self._table))
            _counts.chances(self._chances, ids, float(count), counts, count, size)
        of_true = None if true is None else counts[count:].reshape(true.shape).copy()
        return drawn, counts[None, :count], of_true

    def chances(self, ids: Array, scale: float) -> Array:
        out = np.empty(ids.shape)
        find = partial(
            _counts.chances, self._chances, _packed(ids.ravel()), float(scale), out.reshape(-1)
        )
        parallel_for(find, out.size, 10 * out.size)
        return out

    def add_weights(self, ids: Array, amounts: Array) -> None:
        _counts.add_weights(self._table.values, _packed(ids), _packed(amounts, np.float64))


def _laid_out(table: IdTable) -> tuple[Any, ...]:
    values = np.ascontiguousarray(_NONE if table.values is None else table.values).view(np.int64)
    return KINDS.index(table.kind), int(table.size), frozen(values, np.int64)


def _packed(array: Array, dtype: Any = np.int64) -> Array:
    """Return a writable C-ordered array. It is seldom a copy, and then quicker than `frozen`."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.carray else array.copy()


def _bits(stream: Stream) -> tuple[int, int]:
    """Return the step and the key as int64, which Numba takes more quickly than NumPy's uint64."""
    return (int(stream.step) ^ 2**63) - 2**63, (stream.key ^ 2**63) - 2**63


def _cycles(table: IdTable) -> int:
    return 200 if table.kind == "tree" else 20


_FIRST_SET, _FRACTIONS = np.zeros(1, np.int64), _laid_out(IdTable("uniform", 2**53))
