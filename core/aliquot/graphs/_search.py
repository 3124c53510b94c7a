"""Each node's nearest among the nodes before it, found by scanning an inverted file."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot.backends import Array
from aliquot.backends._reference.graphs import NO_KEY, Lists, Nodes
from aliquot.cluster._ivf import IvfKMeans
from aliquot.cluster._protocol import ClusterRequest
from aliquot.cluster._ranking import learn_ranking
from aliquot.graphs._nodes import Packing

Ids = NDArray[np.int32]

_MAX_EXACT = 4096  # up to this many nodes, a scan of all is as quick as a scan of some lists
_EXACT_SHARE = 0.7  # the same holds once the lists have this share of the nodes
_ROWS_PER_CENTROID = 32  # in the sample that is clustered
_TRIAL_NODES = 128  # nodes whose exact neighbours show how many lists to scan
_WORTH_LEARNING = 1e9  # distances in all, from which it pays to teach the centroids about hubs


class Effort(NamedTuple):
    """A search is to find `recall` of the `k` nearest, but to scan at most `max_scanned` nodes."""

    k: int
    recall: float
    max_scanned: int


class Stage(NamedTuple):
    """Each of the nodes `[start, stop)` scans `n_probes` lists, and so about `scanned` nodes."""

    start: int
    stop: int
    n_probes: int | None
    """`None` stands for an exact search."""
    scanned: float


def plan(packing: Packing, nodes: Nodes, effort: Effort, seed: int) -> "InvertedFile":
    """Return an inverted file of the nodes, with the stages that meet the `effort`."""
    n = len(nodes.values)
    if n <= 2 * _MAX_EXACT:
        return InvertedFile(packing, nodes, None, effort)

    backend = packing.backend
    metric = packing.metric
    n_lists = math.isqrt(n)
    sample = packing.unpack(nodes, slice(None, None, n // (_ROWS_PER_CENTROID * n_lists)))
    request = ClusterRequest(sample, n_lists, backend, metric=metric, seed=seed)
    centroids = IvfKMeans(learns=False).centroids(request)
    plain = InvertedFile(packing, nodes, centroids, effort)
    if plain.cost < _WORTH_LEARNING or metric == "hamming":
        return plain

    dot = metric == "dot"
    centroids = learn_ranking(backend, sample, sample, centroids, dot, seed, lambda done: None)
    learned = InvertedFile(packing, nodes, centroids, effort)
    return learned if learned.cost < plain.cost else plain


class InvertedFile:
    """The nodes, in a list for each centroid. With no centroids, every search is exact."""

    labels: Ids
    """The list of each node."""
    stages: list[Stage]
    """How the nodes search. Each stage has about as many nodes as all the stages before it."""
    cost: float
    """About how many distances all the searches measure."""

    def __init__(self, packing: Packing, nodes: Nodes, centroids: Array, effort: Effort) -> None:
        n = len(nodes.values)
        self._backend = packing.backend
        self._nodes = nodes
        self._all_nodes = _one_list(n)
        if centroids is None:
            self.labels = np.zeros(n, np.int32)
            self.stages = [Stage(0, n, None, n / 2)]
        else:
            self._n_lists = len(centroids)
            self._centroids = packing.nodes([packing.pack(centroids)], self._n_lists)
            self.labels = self._find_labels()
            self._lists = self._by_list(self.labels[:, None])
            self.stages = self._plan_stages(effort)
        self.cost = sum((stage.stop - stage.start) * stage.scanned for stage in self.stages)

    def search(self, batch: Ids, count: int, n_probes: int | None) -> NDArray[np.int64]:
        """Return the keys of the `count` nearest earlier nodes, for each node of a sorted batch."""
        nodes = self._nodes
        scan = self._backend._scan_lists
        keys = np.full((len(batch), count), NO_KEY)
        searches = np.column_stack([batch, batch])  # a node takes only the nodes before itself
        if n_probes is None:
            scan(nodes, nodes, self._all_nodes, _one_list(len(batch)), searches, keys)
            return keys
        # The nearest list goes first, so that few points of the others are worth a look.
        probes = self._nearest_lists(batch, n_probes)
        for some_probes in probes[:, :1], probes[:, 1:]:
            scan(nodes, nodes, self._lists, self._by_list(some_probes), searches, keys)
        return keys

    def _find_labels(self) -> Ids:
        members = self._all_nodes.members
        batches = np.split(members, range(_MAX_EXACT, len(members), _MAX_EXACT))
        labels = self._backend.map(lambda batch: self._nearest_lists(batch, 1), batches)
        return np.concatenate(list(labels))[:, 0]

    def _plan_stages(self, effort: Effort) -> list[Stage]:
        n = len(self.labels)
        n_halvings = (n // _MAX_EXACT).bit_length()
        stops = [n >> shift for shift in range(n_halvings, -1, -1)]
        later = self._backend.map(lambda ends: self._plan_stage(*ends, effort), pairwise(stops))
        return [Stage(0, stops[0], None, stops[0] / 2), *later]

    def _plan_stage(self, start: int, stop: int, effort: Effort) -> Stage:
        """Choose the number of lists to scan, from the exact neighbours of a few of the nodes."""
        trial = np.linspace(start, stop - 1, _TRIAL_NODES).astype(np.int32)
        neighbours = self.search(trial, min(effort.k, start), None).astype(np.int32)
        probes = self._nearest_lists(trial, self._n_lists)
        probe_ranks = np.take_along_axis(probes.argsort(axis=1), self.labels[neighbours], axis=1)
        list_sizes = np.bincount(self.labels[: (start + stop) // 2], minlength=self._n_lists)
        scanned = list_sizes[probes].mean(axis=0).cumsum()  # up to each probe

        needed = math.ceil(np.quantile(probe_ranks, effort.recall))
        affordable = int(scanned.searchsorted(effort.max_scanned))
        last_probe = min(needed, affordable)
        if _EXACT_SHARE * scanned[-1] < scanned[last_probe] and scanned[-1] <= effort.max_scanned:
            return Stage(start, stop, None, scanned[-1])
        return Stage(start, stop, last_probe + 1, scanned[last_probe])

    def _nearest_lists(self, batch: Ids, count: int) -> Ids:
        """Return the `count` lists whose centroids are nearest each node, nearest first."""
        keys = np.full((len(batch), count), NO_KEY)
        searches = np.column_stack([batch, np.full_like(batch, self._n_lists)])
        all_centroids = _one_list(self._n_lists)
        self._backend._scan_lists(
            self._nodes, self._centroids, all_centroids, _one_list(len(batch)), searches, keys
        )
        return keys.astype(np.int32)  # the low half of a key is its point

    def _by_list(self, probes: Ids) -> Lists:
        """Return, for each list, the rows of `probes` that name it."""
        flat = probes.astype(np.uint16).ravel()
        rows = np.argsort(flat, kind="stable") // max(probes.shape[1], 1)
        edges = np.append(0, np.bincount(flat, minlength=self._n_lists).cumsum())
        return Lists(rows.astype(np.int32), edges)


def _one_list(n: int) -> Lists:
    """Return a single list of the numbers under `n`."""
    return Lists(np.arange(n, dtype=np.int32), np.array([0, n]))
