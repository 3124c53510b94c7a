"""Trees of sums, laid out as `IdTable` describes.

Weight is taken out by adding up what is left, never by subtracting. So an id of weight 1 keeps its
exact share when a neighbour of weight 1e30 is gone.
"""

from typing import Any

from aliquot.backends import Array
from aliquot.backends._ids import descend


def build(xp: Any, weights: Array) -> Array:
    """Return the tree over these weights, in linear time."""
    width = 1 << (len(weights) - 1).bit_length()
    sums = xp.zeros(2 * width)
    sums[width : width + len(weights)] = weights
    while width > 1:
        level = sums[width : 2 * width]
        sums[width // 2 : width], width = level[::2] + level[1::2], width // 2
    return sums


def leaves(sums: Array) -> Array:
    """Return a view of the ids' weights, which zeros follow up to a power of two."""
    return sums[len(sums) // 2 :]


def without(xp: Any, sums: Array, ids: Array) -> Array:
    """Return a copy of the tree in which these ids have no weight."""
    weights = leaves(sums).copy()
    weights[ids] = 0
    return build(xp, weights)


class Remainder:
    """A tree for each row of `gone`, less the ids in that row, where -1 is no id.

    It holds only the nodes that differ, a level at a time, keyed by `row * len(sums) + node`.
    """

    def __init__(self, xp: Any, sums: Array, gone: Array) -> None:
        self._xp, self._sums = xp, sums
        self._bases = xp.arange(len(gone))[:, None] * len(sums)
        keys = xp.unique((self._bases + len(sums) // 2 + gone)[gone >= 0])
        self._levels = [(keys, xp.zeros(len(keys)))]
        for _ in range(len(sums).bit_length() - 2):
            keys = keys - keys % len(sums) + keys % len(sums) // 2
            keys = xp.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])
            left, right = self._children(-1, keys - keys % len(sums), keys % len(sums))
            self._levels.append((keys, left + right))
        self.totals = self._weights(-1, self._bases, xp.ones_like(self._bases))[:, 0]

    def draw(self, fractions: Array) -> Array:
        """Return the id that lies at each fraction of its row's weight."""
        nodes, rest = self._xp.ones(fractions.shape, "i8"), fractions * self.totals[:, None]
        for level in reversed(range(len(self._levels) - 1)):
            nodes, rest = descend(nodes, rest, *self._children(level, self._bases, nodes))
        return nodes - len(self._sums) // 2

    def _children(self, level: int, bases: Array, nodes: Array) -> tuple[Array, Array]:
        return self._weights(level, bases, 2 * nodes), self._weights(level, bases, 2 * nodes + 1)

    def _weights(self, level: int, bases: Array, nodes: Array) -> Array:
        xp, (keys, changed) = self._xp, self._levels[level]
        if not len(keys):
            return self._sums[nodes]
        places = xp.minimum(xp.searchsorted(keys, bases + nodes), len(keys) - 1)
        return xp.where(keys[places] == bases + nodes, changed[places], self._sums[nodes])
