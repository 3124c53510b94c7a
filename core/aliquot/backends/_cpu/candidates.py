"""The CPU's kernels of candidate samplers.

A whole call may take only microseconds. So tables are laid out once, and reach the compiled code as
plain tuples, whose types Numba recognizes more quickly than those of named tuples.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from aliquot._jit.decorators import frozen
from aliquot._jit.threads import parallel_for
from aliquot.backends._cpu.kernels import counts as count_kernels
from aliquot.backends._cpu.kernels import ids as id_kernels
from aliquot.backends._cpu.kernels.ids import BLOCK
from aliquot.backends._ids import KINDS, IdTable
from aliquot.backends._kernels import Array
from aliquot.backends._philox import Stream
from aliquot.backends._reference.candidates import CandidateKernels, PreparedTable

_NO_VALUES = np.empty(0)
_FIRST_SET = np.zeros(1, np.int64)


class _Layout(NamedTuple):
    """A table in two forms, each of which is `(kind, size, array)`."""

    for_drawing: tuple[int, int, Array]
    """The array is the table's values, viewed as int64."""
    for_weighing: tuple[int, int, Array]
    """The array is a tree's sums, or the probabilities of an alias table's ids."""


class CpuCandidateKernels(CandidateKernels):
    def draw_ids(
        self, stream: Stream, table: IdTable, sets: Array, start: int, count: int
    ) -> Array:
        ids = np.empty((len(sets), count), np.int64)
        source = _for_drawing(table) + _step_and_key(stream)
        draw = partial(id_kernels.draw_ids, source, _packed(sets), int(start), ids)
        parallel_for(draw, -(-ids.size // BLOCK), ids.size * _cycles_per_draw(table))
        return ids

    def sift_ids(self, ids: Array, banned: Array, count: int, unique: bool) -> Array:
        kept = np.empty((len(ids), count), np.int64)
        sift = partial(id_kernels.sift_ids, _packed(ids), _packed(banned), bool(unique), kept)
        parallel_for(sift, len(ids), 10 * (kept.size + banned.size))
        return kept

    def _prepare_table(self, table: IdTable, probabilities: Array) -> PreparedTable:
        weights = table.values if table.kind == "tree" else probabilities
        weights = frozen(_NO_VALUES if weights is None else weights, np.float64)
        kind, size, values = _for_drawing(table)
        layout = _Layout((kind, size, values), (kind, size, weights))
        return PreparedTable(table, probabilities, layout)

    def _fused_draw(
        self,
        prepared: PreparedTable,
        id_stream: Stream,
        wait_stream: Stream,
        count: int,
        max_tries: int,
        true_ids: Array,
    ) -> tuple[Array, Array, Array] | None:
        # The true ids follow the drawn ones, so that one call finds the expected counts of both.
        # The two arrays are one allocation, which the allocator will reuse.
        n_true = 0 if true_ids is None else true_ids.size
        ids, expected = np.empty((2, count + n_true), np.int64)
        expected = expected.view(np.float64)
        if true_ids is not None:
            ids[count:] = true_ids.reshape(-1)
        drawn = ids[None, :count]
        for_drawing, for_weighing = prepared.layout
        source = for_drawing + _step_and_key(id_stream)

        if max_tries:
            waits = np.empty((1, count + 1), np.int64)
            wait_source = _FRACTIONS + _step_and_key(wait_stream)
            id_kernels.draw_ids(wait_source, _FIRST_SET, 0, waits, 0, count // BLOCK + 1)
            if not id_kernels.distinct_ids(source, max_tries, drawn[0]):
                return None
            if not count_kernels.unique_counts(for_weighing, ids, waits[0], expected):
                return None
        else:
            scale = float(count)

            def draw_blocks(first: int, last: int) -> None:
                id_kernels.draw_ids(source, _FIRST_SET, 0, drawn, first, last)
                stop = min(last * BLOCK, count)
                count_kernels.probabilities(for_weighing, ids, scale, expected, first * BLOCK, stop)

            parallel_for(draw_blocks, -(-count // BLOCK), count * _cycles_per_draw(prepared.table))
            count_kernels.probabilities(for_weighing, ids, scale, expected, count, len(ids))

        if true_ids is None:
            return drawn, expected[None, :count], None
        return drawn, expected[None, :count], expected[count:].reshape(true_ids.shape).copy()

    def _id_probabilities(self, prepared: PreparedTable, ids: Array, scale: float) -> Array:
        out = np.empty(ids.shape)
        table = prepared.layout.for_weighing
        task = partial(
            count_kernels.probabilities, table, _packed(ids.ravel()), float(scale), out.reshape(-1)
        )
        parallel_for(task, out.size, 10 * out.size)
        return out

    def _add_weights(self, prepared: PreparedTable, ids: Array, amounts: Array) -> None:
        count_kernels.add_weights(prepared.table.values, _packed(ids), _packed(amounts, np.float64))


def _for_drawing(table: IdTable) -> tuple[int, int, Array]:
    values = _NO_VALUES if table.values is None else table.values
    words = np.ascontiguousarray(values).view(np.int64)
    return KINDS.index(table.kind), int(table.size), frozen(words, np.int64)


def _packed(array: Array, dtype: Any = np.int64) -> Array:
    """Return a writable C-ordered array. It is seldom a copy, and then quicker than `frozen`."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.carray else array.copy()


def _step_and_key(stream: Stream) -> tuple[int, int]:
    """Return the step and the key as int64, which Numba takes more quickly than NumPy's uint64."""
    return (int(stream.step) ^ 2**63) - 2**63, (stream.key ^ 2**63) - 2**63


def _cycles_per_draw(table: IdTable) -> int:
    return 200 if table.kind == "tree" else 20


_FRACTIONS = _for_drawing(IdTable("uniform", 2**53))
