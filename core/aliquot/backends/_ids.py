"""Tables that ids are drawn from, and the plain array versions of the kernels that read them."""

import math
from typing import Any, Literal, NamedTuple

from aliquot.backends._philox import Stream, philox

KINDS = ("uniform", "log_uniform", "alias", "tree")
TRY_BITS = 36  # of a position; the rest number the set
CANCELLED = 2.0**-20  # a difference of masses below this has lost too many digits


class IdTable(NamedTuple):
    """A distribution on the ids `[0, size)`, in a form that is quick to draw from.

    - `"uniform"` and `"log_uniform"` have no values, and a size of up to 2**62.
    - `"alias"` has an int64 for each of under 2**32 buckets. Its low bits, as many as `size - 1`
      has, are the alias. The rest, out of 2**62, are the chance that the bucket keeps its own id.
    - `"tree"` has float64 sums. Node 1 is the root, the children of `n` are `2n` and `2n + 1`,
      and the leaves, a power of two of them, are the ids' weights.
    """

    kind: Literal["uniform", "log_uniform", "alias", "tree"]
    size: int
    values: Any = None


def draw_ids(xp: Any, stream: Stream, table: IdTable, sets: Any, start: int, count: int) -> Any:
    positions = (sets[:, None] << TRY_BITS | xp.arange(start, start + count)).reshape(-1)
    ids, left, key = xp.empty(len(positions), xp.int64), xp.arange(len(positions)), stream.key
    while len(left):
        words = philox(xp, positions[left], stream.step, key).astype(xp.uint64)
        x, y = (words[:, at] | words[:, at + 1] << 32 for at in (0, 2))
        ids[left] = found = _ATTEMPTS[table.kind](xp, table, x, y)
        left, key = left[found < 0], (key + 1) % 2**64
    return ids.reshape(len(sets), count)


# Each attempt turns 128 random bits into an id, or into -1 if it must be made again.


def _uniform(xp: Any, table: IdTable, x: Any, y: Any) -> Any:
    ids = x % table.size
    return xp.where(x - ids > 2**64 - table.size, -1, ids.astype(xp.int64))


def _log_uniform(xp: Any, table: IdTable, x: Any, y: Any) -> Any:
    """Choose an octave, and `1 + f` within it, and keep that with the chance `1 / (1 + f)`."""
    octave = (y & 0xFFFFFFFF) * table.size.bit_length() >> 32
    mantissa = x >> 2 | 1 << 62
    numbers = (mantissa >> (62 - octave)).astype(xp.int64)
    kept = (y >> 32) * (mantissa >> 31) >> 63 == 0
    return xp.where(kept & (numbers <= table.size), numbers - 1, -1)


def _alias(xp: Any, table: IdTable, x: Any, y: Any) -> Any:
    size, mask = table.size, (1 << (table.size - 1).bit_length()) - 1
    buckets = (((x >> 32) * size + ((x & 0xFFFFFFFF) * size >> 32)) >> 32).astype(xp.int64)
    entries = table.values[buckets]
    return xp.where((y >> 2).astype(xp.int64) | mask < entries, buckets, entries & mask)


def _tree(xp: Any, table: IdTable, x: Any, y: Any) -> Any:
    sums, leaves = table.values, len(table.values) // 2
    nodes, rest = xp.ones(len(x), xp.int64), (x >> 11).astype(xp.float64) * 2.0**-53 * sums[1]
    for _ in range(leaves.bit_length() - 1):
        nodes, rest = descend(nodes, rest, sums[2 * nodes], sums[2 * nodes + 1])
    return nodes - leaves


_ATTEMPTS = dict(zip(KINDS, (_uniform, _log_uniform, _alias, _tree), strict=True))


def descend(nodes: Any, rest: Any, left: Any, right: Any) -> tuple[Any, Any]:
    """Step down a tree of sums. Rounding never leads into a child of no weight."""
    rightward = (rest >= left) & (right > 0)
    return 2 * nodes + rightward, rest - left * rightward


def sift_ids(xp: Any, ids: Any, banned: Any, count: int, unique: bool) -> Any:
    both, rows = xp.concatenate([banned, ids], axis=1), xp.arange(len(ids))[:, None]
    order = xp.argsort(both, axis=1, kind="stable")
    ranked, fresh = both[rows, order], xp.ones(both.shape, bool)
    fresh[:, 1:] = ranked[:, 1:] != ranked[:, :-1]
    first_seen = order[fresh][xp.cumsum(fresh) - 1].reshape(both.shape)
    good = xp.empty(both.shape, bool)
    good[rows, order] = (ranked >= 0) & (first_seen >= banned.shape[1]) & (fresh | (not unique))
    places = xp.cumsum(good, axis=1) - 1
    taken = good & (places < count)
    kept = xp.full((len(ids), count), -1, xp.int64)
    kept[xp.nonzero(taken)[0], places[taken]] = both[taken]
    return kept


class CandidateKernels:
    """They are private, and check nothing. Floats may differ between backends in the last bits."""

    def __init__(self, backend: Any, table: IdTable, weights: Any) -> None:
        """An alias table comes with its ids' probabilities as `weights`."""
        self._backend, self._table, self._weights = backend, table, weights

    def fused_draw(
        self, streams: tuple[Stream, Stream], count: int, tries: int, true: Any
    ) -> tuple[Any, Any, Any] | None:
        """Do in one call what `candidates._draw.Draw` does for one set that leaves nothing out.

        The ids are unique and found within `tries` draws, or with no `tries` have repeats. `None`
        hands the request back to those array steps, as this version always does.
        """
        return None

    def chances(self, ids: Any, scale: float) -> Any:
        """Return the probabilities of ids, times `scale`."""
        xp, (kind, size, sums) = self._backend.xp, self._table
        if kind == "uniform":
            return xp.full(ids.shape, scale / size)
        if kind == "log_uniform":
            return xp.log1p(1 / (ids + 1.0)) * (scale / math.log1p(size))
        if kind == "alias":
            return self._backend.look_up(self._weights, ids, scale)
        return self._backend.look_up(sums[len(sums) // 2 :], ids, scale) / sums[1]

    def add_weights(self, ids: Any, amounts: Any) -> None:
        """Add whole amounts, whose order leaves no trace, to a tree's leaves and all above them."""
        xp, sums, step = self._backend.xp, self._table.values, 1 << 16
        levels = xp.arange(len(sums).bit_length() - 1)
        for at in range(0, len(ids), step):
            paths = ids[at : at + step, None] + len(sums) // 2 >> levels
            xp.add.at(sums, paths.reshape(-1), xp.repeat(amounts[at : at + step], len(levels)))
