"""The kernels of candidate samplers: drawing ids from a table, sifting them, and their weights."""

import math
from typing import Any, NamedTuple

from aliquot.backends._ids import DRAW_BITS, IdTable, descend
from aliquot.backends._kernels import Array, Kernels
from aliquot.backends._philox import Stream, philox

_UPDATE_BATCH = 1 << 16  # ids whose paths to the root are held at once


class PreparedTable(NamedTuple):
    """An `IdTable` with what a backend's private kernels need to read it."""

    table: IdTable
    probabilities: Array
    """The probability of each id of an alias table. Other kinds of table have `None`."""
    layout: Any = None
    """The backend's own form of the table, which is worked out once and not at each call."""


class CandidateKernels(Kernels):
    """The floats that the private kernels return may differ between backends in the last bits."""

    def draw_ids(
        self, stream: Stream, table: IdTable, sets: Array, start: int, count: int
    ) -> Array:
        """Return draws `[start, start + count)` of each set, with replacement: int64 `(n, count)`.

        Draw `j` of set `s` reads position `s << 36 | j`. An attempt that fails is made again at the
        same position, under the next key.
        """
        xp = self.xp
        attempt = _ATTEMPTS[table.kind]
        positions = (sets[:, None] << DRAW_BITS | xp.arange(start, start + count)).reshape(-1)
        ids = xp.empty(len(positions), xp.int64)
        pending = xp.arange(len(positions))
        key = stream.key
        while len(pending):
            words = philox(xp, positions[pending], stream.step, key).astype(xp.uint64)
            x = words[:, 0] | words[:, 1] << 32
            y = words[:, 2] | words[:, 3] << 32
            found = attempt(xp, table, x, y)
            ids[pending] = found
            pending = pending[found < 0]
            key = (key + 1) % 2**64
        return ids.reshape(len(sets), count)

    def look_up(self, values: Array, ids: Array, scale: float) -> Array:
        """Return `values[ids] * scale`, for float64 values and int64 ids of any shape."""
        return values.take(ids) if scale == 1 else values.take(ids) * scale

    def sift_ids(self, ids: Array, banned: Array, count: int, unique: bool) -> Array:
        """Return the first `count` good ids of each row, in order, and then -1: `(n, count)`.

        An id is good unless it is negative, in that row of `banned`, or with `unique` a repeat.
        """
        xp = self.xp
        both = xp.concatenate([banned, ids], axis=1)
        rows = xp.arange(len(ids))[:, None]

        # A stable sort puts equal ids in a run, which starts with the first to have been seen.
        order = xp.argsort(both, axis=1, kind="stable")
        ranked = both[rows, order]
        starts_run = xp.ones(both.shape, bool)
        starts_run[:, 1:] = ranked[:, 1:] != ranked[:, :-1]
        first_seen = order[starts_run][xp.cumsum(starts_run) - 1].reshape(both.shape)
        is_allowed = (ranked >= 0) & (first_seen >= banned.shape[1])
        is_good = xp.empty(both.shape, bool)
        is_good[rows, order] = is_allowed & starts_run if unique else is_allowed

        places = xp.cumsum(is_good, axis=1) - 1
        is_taken = is_good & (places < count)
        kept = xp.full((len(ids), count), -1, xp.int64)
        kept[xp.nonzero(is_taken)[0], places[is_taken]] = both[is_taken]
        return kept

    def _prepare_table(self, table: IdTable, probabilities: Array) -> PreparedTable:
        """Return the table as the three kernels below take it."""
        return PreparedTable(table, probabilities)

    def _fused_draw(
        self,
        prepared: PreparedTable,
        id_stream: Stream,
        wait_stream: Stream,
        count: int,
        max_tries: int,
        true_ids: Array,
    ) -> tuple[Array, Array, Array] | None:
        """Do in one call what `candidates._draw.Draw` does for one set that leaves nothing out.

        Return the ids, their expected counts, and the expected counts of `true_ids`. The ids are
        unique and found within `max_tries` draws. If that is 0, they are drawn with replacement.
        `None` hands the request back to the array steps of `Draw`, as this version always does.
        """
        return None

    def _id_probabilities(self, prepared: PreparedTable, ids: Array, scale: float) -> Array:
        """Return the probabilities of ids, times `scale`."""
        xp = self.xp
        kind, size, sums = prepared.table
        if kind == "uniform":
            return xp.full(ids.shape, scale / size)
        if kind == "log_uniform":
            return xp.log1p(1 / (ids + 1.0)) * (scale / math.log1p(size))
        if kind == "alias":
            return self.look_up(prepared.probabilities, ids, scale)
        leaves = sums[len(sums) // 2 :]
        return self.look_up(leaves, ids, scale) / sums[1]

    def _add_weights(self, prepared: PreparedTable, ids: Array, amounts: Array) -> None:
        """Add amounts to a tree's leaves and to all their ancestors, in place.

        The amounts are whole numbers, so the order of the additions does not change the sums.
        """
        xp = self.xp
        sums = prepared.table.values
        levels = xp.arange(len(sums).bit_length() - 1)
        for start in range(0, len(ids), _UPDATE_BATCH):
            batch = slice(start, start + _UPDATE_BATCH)
            paths = (ids[batch, None] + len(sums) // 2) >> levels
            xp.add.at(sums, paths.reshape(-1), xp.repeat(amounts[batch], len(levels)))


# Each attempt turns two random uint64, `x` and `y`, into an id, or into -1 if it must be repeated.


def _attempt_uniform(xp: Any, table: IdTable, x: Array, y: Array) -> Array:
    ids = x % table.size
    return xp.where(x - ids > 2**64 - table.size, -1, ids.astype(xp.int64))


def _attempt_log_uniform(xp: Any, table: IdTable, x: Array, y: Array) -> Array:
    """Choose an octave, and `1 + f` within it, and accept that with probability `1 / (1 + f)`."""
    octave = (y & 0xFFFFFFFF) * table.size.bit_length() >> 32
    mantissa = x >> 2 | 1 << 62
    numbers = (mantissa >> (62 - octave)).astype(xp.int64)
    is_accepted = (y >> 32) * (mantissa >> 31) >> 63 == 0
    return xp.where(is_accepted & (numbers <= table.size), numbers - 1, -1)


def _attempt_alias(xp: Any, table: IdTable, x: Array, y: Array) -> Array:
    size = table.size
    alias_mask = (1 << (size - 1).bit_length()) - 1
    carry = (x & 0xFFFFFFFF) * size >> 32
    buckets = (((x >> 32) * size + carry) >> 32).astype(xp.int64)  # the high half of `x * size`
    entries = table.values[buckets]
    keeps_own_id = ((y >> 2).astype(xp.int64) | alias_mask) < entries
    return xp.where(keeps_own_id, buckets, entries & alias_mask)


def _attempt_tree(xp: Any, table: IdTable, x: Array, y: Array) -> Array:
    sums = table.values
    n_leaves = len(sums) // 2
    nodes = xp.ones(len(x), xp.int64)
    mass = (x >> 11).astype(xp.float64) * 2.0**-53 * sums[1]
    for _ in range(n_leaves.bit_length() - 1):
        nodes, mass = descend(nodes, mass, sums[2 * nodes], sums[2 * nodes + 1])
    return nodes - n_leaves


_ATTEMPTS = {
    "uniform": _attempt_uniform,
    "log_uniform": _attempt_log_uniform,
    "alias": _attempt_alias,
    "tree": _attempt_tree,
}
