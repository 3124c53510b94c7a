"""HNSW (Malkov and Yashunin, 2020), with its searches done as matrix products.

As there, nodes are put in an order, each chooses its links among the nearest of those before it,
and links are then made mutual. But the nearest come from a scan and not from a walk in the graph,
so no node waits for another, and threads never meet. The first nodes are a random sample, and their
links lead only to each other: so an upper level is a copy of those.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import check_choice, check_integer
from aliquot._jit.threads import thread_count
from aliquot.backends import Backend, Stream
from aliquot.backends._graphs import Nodes
from aliquot.graphs._nodes import METRICS, Packing, reorder
from aliquot.graphs._search import Effort, Ids, InvertedFile, plan

_BATCHES, _BATCH_NODES = 24, (512, 2048)  # that threads share, and the bounds of their size
_BATCH_KEYS = 1 << 19  # of such a batch, at most
_KEYS_A_NODE = 4  # of a large graph, that all threads together hold
_CHOSEN = 1.5  # links that a node chooses itself, in units of `m`
_CENTRAL = 0.1  # of the rows; a half did about as well
_TRIED = 256  # rows
_ROUNDING = 32_000**-2  # twelve times the variance of a packed value, over the squared length
_MOST_BLURRED = 0.05
_MISSED = 7.5  # over `ef_construction`, the share of its `m` nearest that a node's search may miss
_MOST_SCANNED = 64  # nodes, in units of `ef_construction`; in a large graph, more


class Level(NamedTuple):
    """The links of row `nodes[i]` are `neighbors[offsets[i] : offsets[i + 1]]`. All are rows."""

    nodes: NDArray[np.int32]
    """Ascending."""
    offsets: NDArray[np.int64]
    neighbors: NDArray[np.int32]


@dataclass(frozen=True)
class Hnsw:
    """How to build a graph, on the host. For cosine, give `"l2"` vectors of unit length.

    A node has up to `2 * m` links on the lowest level and `m` above it, and each level has one in
    `m` of the nodes below. Up to two more links make sure that on the lowest level every node can
    be reached, from wherever a search enters.

    A node's links are chosen from its `ef_construction / 2` nearest, or twice as many for the first
    quarter. The search for those is made wide enough to find `1 - 7.5 / ef_construction` of the `m`
    nearest, which by default is 95%, but it scans no more than about `ef_construction * max(64,
    sqrt(n_rows) / 6)` nodes.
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
        object.__setattr__(self, "metric", check_choice("metric", self.metric, METRICS))
        check_integer("dim", self.dim, 1, 2**20)
        check_integer("m", self.m, 4, 2**16)
        check_integer("ef_construction", self.ef_construction, self.m, 2**20)
        check_integer("max_level", self.max_level, 1, 2**16)
        check_integer("seed", self.seed, 0, 2**64 - 1)

    @property
    def packed_bytes(self) -> int:
        """The width of what `pack` gives."""
        return self._packing.row_bytes

    @property
    def node_bytes(self) -> int:
        """The most memory that `build` takes for each row."""
        links = 4 * (2 * self.m + 3)
        return max(self.packed_bytes + 2 * links, 3 * links) + 64

    def pack(self, rows: Any, origins: tuple[Any, Any] | None = None) -> NDArray[np.uint8]:
        """Return finite rows as `build` takes them: at 16 bits a value, to one part in 32,000.

        That part is of a row's length, so under `"l2"` give `origins=(centroids, labels)` near
        them. Rows of one graph must have one origin.
        """
        return self._packing.pack(rows, origins)

    def _tells_apart(self, rows: Any, origins: Any) -> bool:
        """Return whether packing leaves nearly all of these rows apart from their neighbours."""
        if self.metric == "hamming" or len(rows) <= self.m:
            return True
        backend = self.backend
        tried = rows[:: len(rows) // _TRIED + 1]
        gaps = backend.squared_lengths(
            tried - rows[backend.nearest(tried, rows, self.m // 2)[:, -1]]
        )
        if self.metric == "l2":
            tried = tried - origins[backend.nearest(tried, origins)[:, 0]]
        errors = backend.squared_lengths(tried) * self.dim * _ROUNDING
        return bool(((gaps > 0) & (gaps < errors)).mean() <= _MOST_BLURRED)

    def build(
        self,
        parts: Iterable[NDArray[np.uint8]],
        n_rows: int,
        progress: Callable[[float], None] = lambda done: None,
    ) -> list[Level]:
        """Return the levels, lowest first, of the `n_rows` in `parts`, which `pack` gave.

        A search starts from any node of the last.
        """
        nodes = self._packing.nodes(parts, check_integer("n_rows", n_rows, 0, 2**30 - 1))
        reorder(nodes, rows := self._order(nodes))
        levels = self._link(nodes, progress)
        del nodes
        return [_by_row(links, rows) for links in levels]

    @property
    def _packing(self) -> Packing:
        return Packing(self.backend, self.dim, self.metric)

    def _order(self, nodes: Nodes) -> Ids:
        """Return the rows at random, but for what their lengths tell of the answers to queries.

        Under dot long rows are the answers, so they come early. Under l2 the rows near the middle
        are near every query. A search that enters among them stays there, so none is on an upper
        level.
        """
        places = self.backend.xp.arange(len(nodes.values))
        keys = self.backend.random_words(Stream(self.seed, "graph"), places)[:, 0]
        rows = np.argsort(self.backend.to_host(keys), kind="stable").astype(np.int32)
        n_upper = len(rows) // self.m
        if self.metric == "dot":
            rest = rows[n_upper:]
            rest[:] = rest[np.argsort(-nodes.terms[rest, 0], kind="stable")]
        elif self.metric == "l2" and n_upper:
            squares = nodes.terms[rows, 1]
            upper = np.flatnonzero(squares >= np.quantile(squares, _CENTRAL))[:n_upper]
            rows = np.append(rows[upper], np.delete(rows, upper))
        return rows

    def _link(self, nodes: Nodes, progress: Callable[[float], None]) -> list[Ids]:
        """Return each level's links, lowest first."""
        n = len(nodes.values)
        effort = Effort(
            k=self.m,
            recall=max(1 - _MISSED / self.ef_construction, 0.5),
            most=self.ef_construction * max(_MOST_SCANNED, math.isqrt(n) // 6),
        )
        file = plan(self._packing, nodes, effort, self.seed)
        links = np.zeros((n, 2 * self.m + 3), np.int32)
        jobs = [
            (batch, stage.n_probes)
            for stage in file.stages
            for batch in self._batches(file, stage.start, stage.stop)
        ]
        chosen = self.backend.map(lambda job: self._choose(nodes, file, links, *job), jobs)
        for done, _ in enumerate(chosen, 1):
            progress(done / len(jobs))

        sizes = [n // self.m**level for level in range(1, min(self.max_level, 32))]
        upper = [links[:size].copy() for size in sizes if size]
        for level in upper:
            self._make_mutual(nodes, file, level, self.m)
        self._make_mutual(nodes, file, links, 2 * self.m)
        self.backend._graphs.repair(links, 2 * self.m + 2, len(upper[0]) if upper else n)
        return [links, *upper]

    def _batches(self, file: InvertedFile, start: int, stop: int) -> list[Ids]:
        """Cut the nodes `[start, stop)`, in the order of their lists, into batches.

        Nodes of one list scan much the same lists, which are fetched once for a batch. So a large
        graph has batches as large as a small share of its memory allows.
        """
        n = len(file.labels)
        usual = min(int(np.clip(n // _BATCHES, *_BATCH_NODES)), _BATCH_KEYS // self.ef_construction)
        affordable = n * _KEYS_A_NODE // (self.ef_construction * thread_count())
        size = max(usual, affordable, 1)
        order = start + np.argsort(file.labels[start:stop], kind="stable").astype(np.int32)
        return [order[at : at + size] for at in range(0, len(order), size)]

    def _choose(
        self, nodes: Nodes, file: InvertedFile, links: Ids, batch: Ids, n_probes: int | None
    ) -> None:
        """Write the links of a batch of nodes, each to nodes before it."""
        n = len(nodes.values)
        degree = int(_CHOSEN * self.m)
        ascending = np.sort(batch)
        # The long links are those of early nodes, so these look further.
        count = self.ef_construction // (1 if 4 * ascending[0] < n else 2)
        keys = file.search(ascending, min(max(count, degree), n), n_probes)
        self.backend._graphs.select(nodes, links, ascending, keys, degree)

    def _make_mutual(self, nodes: Nodes, file: InvertedFile, level: Ids, degree: int) -> None:
        kernels = self.backend._graphs
        reverse = kernels.reverse(level)

        def reciprocate(batch: Ids) -> None:
            kernels.reciprocate(nodes, level, batch, reverse, degree)

        deque(self.backend.map(reciprocate, self._batches(file, 0, len(level))), 0)


def _by_row(links: NDArray[np.int32], rows: NDArray[np.int32]) -> Level:
    """Return a level in which nodes are numbered as their rows are."""
    order, parts = np.argsort(rows[: len(links)]), [np.empty(0, np.int32)]
    for start in range(0, len(order), 1 << 14):
        some = links[order[start : start + (1 << 14)]]
        parts.append(rows[some[:, 1:][np.arange(links.shape[1] - 1) < some[:, :1]]])
    return Level(rows[order], np.append(0, links[order, 0].cumsum()), np.concatenate(parts))
