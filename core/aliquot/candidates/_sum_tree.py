"""Trees of sums, laid out as `IdTable` describes.

Weight is taken out by adding up what is left, never by subtracting. So an id of weight 1 keeps its
exact share when a neighbour of weight 1e30 is gone.
"""

from typing import Any, NamedTuple

from aliquot.backends import Array
from aliquot.backends._ids import descend


def build(xp: Any, weights: Array) -> Array:
    """Return the tree over these weights, in linear time."""
    width = 1 << (len(weights) - 1).bit_length()
    sums = xp.zeros(2 * width)
    sums[width : width + len(weights)] = weights
    while width > 1:
        level = sums[width : 2 * width]
        sums[width // 2 : width] = level[::2] + level[1::2]
        width //= 2
    return sums


def leaves(sums: Array) -> Array:
    """Return a view of the ids' weights, padded with zeros to a power of two."""
    return sums[len(sums) // 2 :]


def without(xp: Any, sums: Array, ids: Array) -> Array:
    """Return a copy of the tree in which these ids have no weight."""
    weights = leaves(sums).copy()
    weights[ids] = 0
    return build(xp, weights)


class _Level(NamedTuple):
    """The nodes of one level whose sums differ from those of the whole tree."""

    keys: Array
    """`row * len(tree) + node`, ascending."""
    sums: Array


class Remainder:
    """A tree for each row of `removed`, without the ids in that row. An id of -1 is padding.

    Only the nodes that differ from the whole tree are held. `totals` has each row's weight.
    """

    def __init__(self, xp: Any, sums: Array, removed: Array) -> None:
        self._xp = xp
        self._sums = sums
        n_nodes = len(sums)
        self._row_offsets = xp.arange(len(removed))[:, None] * n_nodes
        keys = xp.unique((self._row_offsets + n_nodes // 2 + removed)[removed >= 0])
        self._levels = [_Level(keys, xp.zeros(len(keys)))]  # from the leaves to the root
        for _ in range(n_nodes.bit_length() - 2):
            parents = keys - keys % n_nodes + keys % n_nodes // 2
            keys = xp.concatenate([parents[:1], parents[1:][parents[1:] != parents[:-1]]])
            nodes = keys % n_nodes
            left, right = self._child_sums(self._levels[-1], keys - nodes, nodes)
            self._levels.append(_Level(keys, left + right))
        roots = xp.ones_like(self._row_offsets)
        self.totals = self._node_sums(self._levels[-1], self._row_offsets, roots)[:, 0]

    def draw(self, fractions: Array) -> Array:
        """Return the id that lies at each fraction of its row's weight."""
        nodes = self._xp.ones(fractions.shape, "i8")
        mass = fractions * self.totals[:, None]
        for level in reversed(self._levels[:-1]):
            left, right = self._child_sums(level, self._row_offsets, nodes)
            nodes, mass = descend(nodes, mass, left, right)
        return nodes - len(self._sums) // 2

    def _child_sums(self, level: _Level, row_offsets: Array, nodes: Array) -> tuple[Array, Array]:
        """Return the sums of the nodes' left and right children, which are on `level`."""
        left = self._node_sums(level, row_offsets, 2 * nodes)
        right = self._node_sums(level, row_offsets, 2 * nodes + 1)
        return left, right

    def _node_sums(self, level: _Level, row_offsets: Array, nodes: Array) -> Array:
        if not len(level.keys):
            return self._sums[nodes]
        xp = self._xp
        keys = row_offsets + nodes
        places = xp.minimum(xp.searchsorted(level.keys, keys), len(level.keys) - 1)
        return xp.where(level.keys[places] == keys, level.sums[places], self._sums[nodes])
