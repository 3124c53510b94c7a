"""Each node's nearest among those before it, found by scanning an inverted file."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot.backends._graphs import NO_KEY, Lists, Nodes
from aliquot.cluster._ivf import IvfKMeans
from aliquot.cluster._protocol import ClusterRequest
from aliquot.cluster._ranking import learn_ranking
from aliquot.graphs._nodes import Packing

Ids = NDArray[np.int32]

_EXACT = 4096  # nodes, up to which a scan of all is as quick as one of some
_WHOLE = 0.7  # and the share of the nodes from which it is
_SAMPLE_RATE = 32  # rows for each centroid
_TRIED = 128  # nodes whose exact neighbours show how many lists to scan
_WORTH_LEARNING = 1e9  # distances in all, from which it pays to teach the centroids about hubs


class Effort(NamedTuple):
    """A search is to find `recall` of the `k` nearest, but to scan no more than `most` nodes."""

    k: int
    recall: float
    most: int


class Stage(NamedTuple):
    """Each of the nodes `[start, stop)` scans `n_probes` lists, and so about `scanned` nodes."""

    start: int
    stop: int
    n_probes: int | None
    """`None` for an exact search."""
    scanned: float


def plan(packing: Packing, nodes: Nodes, effort: Effort, seed: int) -> "InvertedFile":
    """Return an inverted file of the nodes, with the stages that meet the `effort`."""
    n, backend, metric = len(nodes.values), packing.backend, packing.metric
    if n <= 2 * _EXACT:
        return InvertedFile(packing, nodes, None, effort)
    k = math.isqrt(n)
    rows = packing.unpack(nodes, np.s_[:: n // (_SAMPLE_RATE * k)])
    request = ClusterRequest(rows, k, backend, metric=metric, seed=seed)
    file = InvertedFile(packing, nodes, found := IvfKMeans(learns=False).centroids(request), effort)
    if file.cost < _WORTH_LEARNING or metric == "hamming":
        return file
    found = learn_ranking(backend, rows, rows, found, metric == "dot", seed, lambda done: None)
    return min(file, InvertedFile(packing, nodes, found, effort), key=lambda each: each.cost)


class InvertedFile:
    """The nodes, in a list for each centroid. With no centroids, every search is exact."""

    def __init__(self, packing: Packing, nodes: Nodes, centroids: object, effort: Effort) -> None:
        self._backend, self._nodes, n = packing.backend, nodes, len(nodes.values)
        self._all, self.labels = _one_list(n), np.zeros(n, np.int32)
        self.stages = [Stage(0, n, None, n / 2)]
        if centroids is not None:
            self._k = len(packed := packing.pack(centroids))
            self._centroids = packing.nodes([packed], self._k)
            parts = np.split(self._all.members, range(_EXACT, n, _EXACT))
            probes = np.concatenate([*self._backend.map(lambda part: self._probes(part, 1), parts)])
            self.labels, self._lists = probes[:, 0], self._by_list(probes)
            stops = [n >> shift for shift in range((n // _EXACT).bit_length(), -1, -1)]
            later = self._backend.map(lambda ends: self._stage(*ends, effort), pairwise(stops))
            self.stages = [Stage(0, stops[0], None, stops[0] / 2), *later]
        self.cost = sum((stage.stop - stage.start) * stage.scanned for stage in self.stages)

    def search(self, batch: Ids, count: int, n_probes: int | None) -> NDArray[np.int64]:
        """Return the keys of the `count` nearest for each of some nodes, which ascend."""
        keys, ids = np.full((len(batch), count), NO_KEY), np.column_stack([batch, batch])
        scan, nodes = self._backend._graphs.scan, self._nodes
        if n_probes is None:
            scan(nodes, nodes, self._all, _one_list(len(batch)), ids, keys)
        else:  # the nearest list first, so that few points of the others are worth a look
            for probes in np.split(self._probes(batch, n_probes), [1], axis=1):
                scan(nodes, nodes, self._lists, self._by_list(probes), ids, keys)
        return keys

    def _stage(self, start: int, stop: int, effort: Effort) -> Stage:
        tried = np.linspace(start, stop - 1, _TRIED).astype(np.int32)
        keys, probes = self.search(tried, min(effort.k, start), None), self._probes(tried, self._k)
        places = np.take_along_axis(probes.argsort(axis=1), self.labels[keys.astype(np.int32)], 1)
        sizes = np.bincount(self.labels[: (start + stop) // 2], minlength=self._k)
        scanned = sizes[probes].mean(axis=0).cumsum()
        affordable = int(scanned.searchsorted(effort.most))
        last = min(math.ceil(np.quantile(places, effort.recall)), affordable)
        if _WHOLE * scanned[-1] < scanned[last] and scanned[-1] <= effort.most:
            return Stage(start, stop, None, scanned[-1])
        return Stage(start, stop, last + 1, scanned[last])

    def _probes(self, batch: Ids, count: int) -> Ids:
        keys, lists = np.full((len(batch), count), NO_KEY), _one_list(self._k)
        ids = np.column_stack([batch, np.full_like(batch, self._k)])
        self._backend._graphs.scan(
            self._nodes, self._centroids, lists, _one_list(len(batch)), ids, keys
        )
        return keys.astype(np.int32)

    def _by_list(self, probes: Ids) -> Lists:
        """Return, for each list, the rows of `probes` that have it."""
        order = np.argsort(flat := probes.astype(np.uint16).ravel(), kind="stable")
        edges = np.append(0, np.bincount(flat, minlength=self._k).cumsum())
        return Lists((order // max(probes.shape[1], 1)).astype(np.int32), edges)


def _one_list(n: int) -> Lists:
    return Lists(np.arange(n, dtype=np.int32), np.array([0, n]))
