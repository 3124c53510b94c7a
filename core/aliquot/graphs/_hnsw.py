"""HNSW (Malkov and Yashunin, 2020), with its searches done as matrix products.

As there, nodes are put in an order, each chooses its links among the nearest of those before it,
and links are then made mutual. But the nearest come from a scan and not from a walk in the graph,
so no node waits for another, and threads never meet. The first nodes are a random sample, and their
links lead only to each other: so an upper level is a copy of those.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import check_choice, check_integer
from aliquot._jit.threads import thread_count
from aliquot.backends import Backend, Stream
from aliquot.backends._reference.graphs import ROUNDED_LENGTH, Nodes, all_links
from aliquot.graphs._nodes import METRICS, Packing, reorder
from aliquot.graphs._search import Effort, Ids, InvertedFile, plan

_N_BATCHES = 24  # the usual number of batches that the threads share
_MIN_BATCH_NODES = 512
_MAX_BATCH_NODES = 2048
_MAX_BATCH_KEYS = 1 << 19  # in a batch of the usual size
_KEYS_PER_NODE = 4  # in a large graph, what all threads together may hold

_CHOSEN_LINKS = 1.5  # links that a node chooses itself, in units of `m`
_CENTRAL_SHARE = 0.1  # rows nearest the middle, kept off upper levels; a half did about as well
_MISSED = 7.5  # over `ef_construction`, the share of its `m` nearest that a node's search may miss
_MAX_SCANNED = 64  # nodes that a search scans, in units of `ef_construction`; more in a large graph

_TRIAL_ROWS = 256  # rows on which the error of packing is measured
_ROUNDING = ROUNDED_LENGTH**-2  # twelve times a packed value's variance, over the squared length
_MAX_BLURRED_SHARE = 0.05  # rows whose neighbours may be within the error of packing

_RENUMBERED_AT_ONCE = 1 << 14  # nodes


class Level(NamedTuple):
    """In a level, row `nodes[i]` links to rows `neighbors[offsets[i] : offsets[i + 1]]`."""

    nodes: NDArray[np.int32]
    """The rows on this level, ascending."""
    offsets: NDArray[np.int64]
    neighbors: NDArray[np.int32]


@dataclass(frozen=True)
class Hnsw:
    """How to build a graph, on the CPU. For cosine, give `"l2"` vectors of unit length.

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
    """The number of values in a row, or under `"hamming"` the number of bytes."""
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
        """The bytes of each row that `pack` gives."""
        return self._packing.row_bytes

    @property
    def node_bytes(self) -> int:
        """The most memory that `build` takes for each row."""
        link_bytes = 4 * (1 + self._max_links)
        return max(self.packed_bytes + 2 * link_bytes, 3 * link_bytes) + 64

    def pack(self, rows: Any, origins: tuple[Any, Any] | None = None) -> NDArray[np.uint8]:
        """Return finite rows as `build` takes them: at 16 bits a value, to one part in 32,000.

        The error is relative to a row's length, so under `"l2"` give `origins=(centroids, labels)`
        near the rows. Rows of one graph must have one origin.
        """
        return self._packing.pack(rows, origins)

    def _tells_apart(self, rows: Any, origins: Any) -> bool:
        """Return whether packing leaves nearly all of these rows apart from their neighbours."""
        if self.metric == "hamming" or len(rows) <= self.m:
            return True
        backend = self.backend
        tried = rows[:: len(rows) // _TRIAL_ROWS + 1]
        neighbours = backend.nearest(tried, rows, self.m // 2)[:, -1]
        gaps = backend.squared_lengths(tried - rows[neighbours])
        if self.metric == "l2":
            tried = tried - origins[backend.nearest(tried, origins)[:, 0]]
        errors = backend.squared_lengths(tried) * self.dim * _ROUNDING
        is_blurred = (gaps > 0) & (gaps < errors)
        return bool(is_blurred.mean() <= _MAX_BLURRED_SHARE)

    def build(
        self,
        parts: Iterable[NDArray[np.uint8]],
        n_rows: int,
        progress: Callable[[float], None] = lambda done: None,
    ) -> list[Level]:
        """Return the levels, lowest first, of the `n_rows` in `parts`, which `pack` gave.

        A search starts from any node of the last level.
        """
        n_rows = check_integer("n_rows", n_rows, 0, 2**30 - 1)
        nodes = self._packing.nodes(parts, n_rows)
        rows = self._insertion_order(nodes)
        reorder(nodes, rows)
        levels = self._link(nodes, progress)
        del nodes
        return [_by_row(links, rows) for links in levels]

    @property
    def _packing(self) -> Packing:
        return Packing(self.backend, self.dim, self.metric)

    @property
    def _max_links(self) -> int:
        """The most links of a node on the lowest level, with the two that repairs may add."""
        return 2 * self.m + 2

    def _insertion_order(self, nodes: Nodes) -> Ids:
        """Return the rows in a random order, which is then adjusted by their lengths.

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
            scales = nodes.terms[rest, 0]
            rest[:] = rest[np.argsort(-scales, kind="stable")]
        elif self.metric == "l2" and n_upper:
            squares = nodes.terms[rows, 1]
            upper = np.flatnonzero(squares >= np.quantile(squares, _CENTRAL_SHARE))[:n_upper]
            rows = np.append(rows[upper], np.delete(rows, upper))
        return rows

    def _link(self, nodes: Nodes, progress: Callable[[float], None]) -> list[Ids]:
        """Return each level's links, lowest first."""
        n = len(nodes.values)
        effort = Effort(
            k=self.m,
            recall=max(1 - _MISSED / self.ef_construction, 0.5),
            max_scanned=self.ef_construction * max(_MAX_SCANNED, math.isqrt(n) // 6),
        )
        file = plan(self._packing, nodes, effort, self.seed)
        links = np.zeros((n, 1 + self._max_links), np.int32)
        self._choose_all_links(nodes, file, links, progress)

        sizes = [n // self.m**level for level in range(1, min(self.max_level, 32))]
        upper = [links[:size].copy() for size in sizes if size]
        for level in upper:
            self._make_mutual(nodes, file, level, self.m)
        self._make_mutual(nodes, file, links, 2 * self.m)
        n_starts = len(upper[0]) if upper else n  # a search may enter the lowest level at these
        self.backend._repair_links(links, self._max_links, n_starts)
        return [links, *upper]

    def _choose_all_links(
        self, nodes: Nodes, file: InvertedFile, links: Ids, progress: Callable[[float], None]
    ) -> None:
        jobs = [
            (batch, stage.n_probes)
            for stage in file.stages
            for batch in self._batches(file, stage.start, stage.stop)
        ]
        finished = self.backend.map(lambda job: self._choose_links(nodes, file, links, *job), jobs)
        for n_done, _ in enumerate(finished, 1):
            progress(n_done / len(jobs))

    def _batches(self, file: InvertedFile, start: int, stop: int) -> list[Ids]:
        """Cut the nodes `[start, stop)`, in the order of their lists, into batches.

        Nodes of one list scan much the same lists, which are fetched once for a batch. So a large
        graph has batches as large as a small share of its memory allows.
        """
        n = len(file.labels)
        usual = int(np.clip(n // _N_BATCHES, _MIN_BATCH_NODES, _MAX_BATCH_NODES))
        usual = min(usual, _MAX_BATCH_KEYS // self.ef_construction)
        affordable = n * _KEYS_PER_NODE // (self.ef_construction * thread_count())
        size = max(usual, affordable, 1)
        order = start + np.argsort(file.labels[start:stop], kind="stable").astype(np.int32)
        return [order[at : at + size] for at in range(0, len(order), size)]

    def _choose_links(
        self, nodes: Nodes, file: InvertedFile, links: Ids, batch: Ids, n_probes: int | None
    ) -> None:
        """Write the links of a batch of nodes, each to nodes before it."""
        n = len(nodes.values)
        degree = int(_CHOSEN_LINKS * self.m)
        ascending = np.sort(batch)
        # The long links are those of early nodes, so these look further.
        is_early = 4 * ascending[0] < n
        count = self.ef_construction if is_early else self.ef_construction // 2
        keys = file.search(ascending, min(max(count, degree), n), n_probes)
        self.backend._select_links(nodes, links, ascending, keys, degree)

    def _make_mutual(self, nodes: Nodes, file: InvertedFile, level: Ids, degree: int) -> None:
        """Give each link of a level its reverse, as far as `degree` allows."""
        reverse = self.backend._reverse_links(level)

        def reciprocate(batch: Ids) -> None:
            self.backend._reciprocate_links(nodes, level, batch, reverse, degree)

        for _ in self.backend.map(reciprocate, self._batches(file, 0, len(level))):
            pass


def _by_row(links: NDArray[np.int32], rows: NDArray[np.int32]) -> Level:
    """Return a level in which nodes are numbered as their rows are."""
    order = np.argsort(rows[: len(links)])
    neighbours = [np.empty(0, np.int32)]
    for start in range(0, len(order), _RENUMBERED_AT_ONCE):
        batch = order[start : start + _RENUMBERED_AT_ONCE]
        neighbours.append(rows[all_links(links[batch])])
    offsets = np.append(0, links[order, 0].cumsum())
    return Level(rows[order], offsets, np.concatenate(neighbours))
