"""HNSW (Malkov and Yashunin, 2020), built in batches as in ParlayANN (Manohar and others, 2024).

Rows are inserted in a random order. Each of a batch searches the graph as it stood before the
batch, so threads never meet. A level above the first is the graph of a random sample of the rows,
and the graph so far is just that: so the upper levels are copies, taken on the way.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidValueError, check_choice, check_integer
from aliquot.backends import Backend, Stream
from aliquot.backends._graphs import MATES, Nodes, Pruning

_METRICS = ("l2", "dot", "hamming")
_GROWTH = 0.1  # of the graph, by one batch
_BEAM = 1 / 3  # of `ef_construction`
_SLACK = 1.1  # on squared distances
_FILL, _REFILL, _NEW = 1.0, 1.0, 1.0


class Level(NamedTuple):
    """The links of row `nodes[i]` are `neighbors[offsets[i] : offsets[i + 1]]`. All are rows."""

    nodes: NDArray[np.int32]
    """Ascending."""
    offsets: NDArray[np.int64]
    neighbors: NDArray[np.int32]


@dataclass(frozen=True)
class Hnsw:
    """How to build a graph, on the host. For cosine, give `"l2"` vectors of unit length.

    A node has at most `2 * m` links on the lowest level and `m` above it, and each level has one in
    `m` of the nodes below. On the lowest, every node can be reached from wherever a search enters.
    A new node's links are chosen from the nearest `ef_construction / 3` that a search finds, or `m`.
    """

    backend: Backend
    dim: int
    """Under `"hamming"`, in bytes."""
    metric: str = "l2"
    m: int = 20
    ef_construction: int = 150
    max_level: int = 7
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "metric", check_choice("metric", self.metric, _METRICS))
        check_integer("dim", self.dim, 1, 2**20)
        check_integer("m", self.m, 4, 2**16)
        check_integer("ef_construction", self.ef_construction, self.m, 2**20)
        check_integer("max_level", self.max_level, 1, 2**16)
        check_integer("seed", self.seed, 0, 2**64 - 1)

    @property
    def packed_bytes(self) -> int:
        """The width of what `pack` gives."""
        return 4 * self._words + 16

    @property
    def node_bytes(self) -> int:
        """The most memory that `build` takes for each row."""
        links = 4 * self._row_width
        return max(self.packed_bytes + int(1.3 * links), 3 * links) + 40

    def pack(self, rows: Any, origins: tuple[Any, Any] | None = None) -> NDArray[np.uint8]:
        """Return finite rows as `build` takes them: at 16 bits a value, to one part in 32,000.

        That part is of a row's length, so under `"l2"` give `origins=(centroids, labels)` near
        them. Rows of one graph must have one origin.
        """
        rows = self.backend.to_host(rows)
        centroids, labels = origins or (np.zeros((1, self.dim)), np.zeros(len(rows), int))
        centroids, labels = self.backend.to_host(centroids), self.backend.to_host(labels)
        fits = (
            rows.shape[1:] == centroids.shape[1:] == (self.dim,) and labels.shape == rows.shape[:1]
        )
        if not (fits and ((labels >= 0) & (labels < len(centroids))).all()):
            raise InvalidValueError(
                f"rows and origins must have {self.dim} values, and a label each"
            )
        packed = np.zeros((len(rows), self.packed_bytes), np.uint8)
        if self.metric == "hamming":
            packed[:, : self.dim] = rows
            return packed
        values, is_l2 = np.zeros((len(rows), 2 * self._words), np.int16), self.metric == "l2"
        terms = self.backend._graphs.round(rows, centroids * is_l2, labels, values)
        if not np.isfinite(terms).all():
            raise InvalidValueError("the rows of a graph must be finite")
        packed[:, :-16], packed[:, -16:] = values.view("u1"), (terms * [1, is_l2]).view("u1")
        return packed

    def build(
        self,
        parts: Iterable[NDArray[np.uint8]],
        n_rows: int,
        progress: Callable[[float], None] = lambda done: None,
    ) -> list[Level]:
        """Return the levels, lowest first, of the `n_rows` in `parts`, which `pack` gave.

        A search starts from any node of the last.
        """
        n, stream = check_integer("n_rows", n_rows, 0, 2**31 - 2), Stream(self.seed, "graph")
        keys = self.backend.random_words(stream, self.backend.xp.arange(n))[:, 0]
        rows = np.argsort(self.backend.to_host(keys), kind="stable").astype(np.int32)
        numbers = np.empty(n, np.int32)
        numbers[rows] = np.arange(n)
        levels = self._insert(self._nodes(parts, numbers), progress)
        return [_by_row(links, rows) for links in levels]

    @property
    def _words(self) -> int:
        return -(-self.dim // 4) if self.metric == "hamming" else -(-self.dim // 32) * 16

    @property
    def _row_width(self) -> int:
        """Of `links`. A row may run over its limit for a while, so that it is pruned less often."""
        return 2 * self.m + self.m // 2 - 2

    def _nodes(self, parts: Iterable[NDArray[np.uint8]], numbers: NDArray[np.int32]) -> Nodes:
        n, done = len(numbers), 0
        block = np.empty(n * self._words + 16, np.int32)  # so that it can start on a cache line
        values = block[-block.ctypes.data % 64 // 4 :][: n * self._words].reshape(n, self._words)
        terms = np.empty((n, 2))
        for part in parts:
            own, done = numbers[done : done + len(part)], done + len(part)
            if part.shape != (len(own), self.packed_bytes) or part.dtype != np.uint8:
                raise InvalidValueError(f"parts must be what `pack` gave for {n:,} rows")
            values.view("u1")[own], terms.view("u1")[own] = part[:, :-16], part[:, -16:]
        if done != n:
            raise InvalidValueError(f"parts have {done:,} rows, not {n:,}")
        return Nodes(values, terms, _METRICS.index(self.metric))

    def _insert(self, nodes: Nodes, progress: Callable[[float], None]) -> list[NDArray[np.int32]]:
        """Return each level's links, lowest first."""
        kernels, n, m = self.backend._graphs, len(nodes.values), self.m
        slack, ef = (
            1.0 if self.metric == "dot" else _SLACK,
            max(round(_BEAM * self.ef_construction), m),
        )
        full = Pruning(2 * m - 2, int(_REFILL * m), slack)  # which leaves room for `repair`
        sizes = [n // m**level for level in range(1, min(self.max_level, 32)) if n >= m**level]
        links, upper, done = np.zeros((n, self._row_width), np.int32), list[Any](), min(n, 1)
        while done < n:
            if done in sizes:
                kernels.trim(nodes, level := links[:done].copy(), Pruning(m, 0, 1.0))
                upper.append(level)
            size = max(math.ceil(_GROWTH * done), min(MATES, done))
            stop = min(done + size, n, *(each for each in sizes if each > done))
            starts, path = np.zeros(stop - done, np.int32), []
            for level in upper:
                kernels.descend(nodes, level, done, starts)
                path.append(starts.copy())
            # Nodes that came by one path are near each other, so their searches share the cache.
            order = np.lexsort([starts, *path[::-1]])
            batch = (done + order).astype(np.int32)
            kernels.connect(
                nodes,
                links,
                batch,
                starts[order],
                ef,
                Pruning(int(_NEW * m), int(_FILL * m), slack),
            )
            kernels.reciprocate(nodes, links, batch, links[batch], full)
            progress((done := stop) / n)
        kernels.trim(nodes, links, full)
        kernels.repair(links, 2 * m, len(upper[-1]) if upper else n)
        return [links, *upper[::-1]]


def _by_row(links: NDArray[np.int32], rows: NDArray[np.int32]) -> Level:
    """Return a level in which nodes are numbered as their rows are."""
    order, parts = np.argsort(rows[: len(links)]), [np.empty(0, np.int32)]
    for start in range(0, len(order), 1 << 14):
        some = links[order[start : start + (1 << 14)]]
        parts.append(rows[some[:, 1:][np.arange(links.shape[1] - 1) < some[:, :1]]])
    return Level(rows[order], np.append(0, links[order, 0].cumsum()), np.concatenate(parts))
