"""From estimates of what partitions, codes and graphs each miss, to the best search of an index."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot_lance import _host
from aliquot_lance._quality.tuning import cost
from aliquot_lance._quality.tuning.choice import Candidate
from aliquot_lance._quality.tuning.codes import Codes
from aliquot_lance._quality.tuning.graphs import Curve
from aliquot_lance._quality.tuning.neighbours import Neighbours
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.reader import VectorReader

_REFINE_FACTORS = (None, 2, 3, 5, 8, 12, 20, 32, 50, 100)
_MARGIN = 1.65  # standard errors
_SETTINGS = 120  # of `nprobes` or `ef` that are weighed, evenly on a logarithmic scale


class Partitions(NamedTuple):
    centroids: NDArray[Any]
    places: NDArray[np.int64]
    """For each true neighbour, how many partitions its query probes before its own."""
    scanned: NDArray[np.float64]
    """The mean rows in a query's first partition, in its first two, and so on."""

    @classmethod
    def of(cls, near: Neighbours, stored: NDArray[Any], reader: VectorReader) -> "Partitions":
        backend, centroids, dot = reader.backend, reader.on_device(stored), reader.metric == "dot"
        labels = backend.nearest(near.rows, centroids, dot=dot)[:, 0]
        middle = centroids.mean(axis=0) * (not dot)
        points = centroids - middle
        scores = backend.squared_lengths(points) * (not dot)
        order = (scores - 2 * backend.matmul(near.queries - middle, points.T)).argsort(axis=1)
        sizes = np.bincount(labels, near.weights, len(centroids))
        places = np.take_along_axis(order.argsort(axis=1), labels[near.true], 1)
        return cls(stored, places, sizes[order].mean(axis=0).cumsum())


@dataclass(frozen=True)
class Goal:
    column: VectorColumn
    metric: str
    k: int
    recall: float
    seed: int

    def size(self, codes: Codes, has_graph: bool, n_parts: int) -> int:
        return cost.index_bytes(self.column, codes, has_graph, n_parts)

    def by_scan(self, codes: Codes, ranks: Any, parts: Partitions) -> Iterator[Candidate]:
        n_parts = len(parts.scanned)
        probes = np.unique(np.geomspace(1, n_parts, _SETTINGS).round().astype(int))
        for factor, kept in self._refinements(ranks):
            hits = ((parts.places < probes[:, None, None]) & kept).mean(axis=2)
            recalls = hits.mean(axis=1)
            least = recalls - _MARGIN * hits.std(axis=1) / len(kept) ** 0.5
            at = self._first_enough(recalls, least)
            search = {"nprobes": int(probes[at]), "refine_factor": factor}
            yield self._candidate(
                codes, n_parts, search, parts.scanned[probes[at] - 1], recalls[at], least[at]
            )

    def by_graph(self, codes: Codes, ranks: Any, curve: Curve) -> Iterator[Candidate]:
        n_parts = graph_partitions(self.column)
        for factor, kept in self._refinements(ranks):
            narrowest = self.k * (factor or 1) + 1
            widths = np.ceil(np.geomspace(narrowest, max(curve.ef[-1], narrowest), _SETTINGS))
            recalls, least = (
                curve.at(widths, r) * kept.mean() for r in (curve.recall, curve.least_recall)
            )
            at = self._first_enough(recalls, least)
            search = {"nprobes": n_parts, "refine_factor": factor, "ef": int(widths[at])}
            scanned = n_parts * curve.scanned_at(widths[at]) * max(widths[at] / curve.ef[-1], 1)
            yield self._candidate(codes, n_parts, search, scanned, recalls[at], least[at])

    def _refinements(self, ranks: Any) -> Iterator[tuple[int | None, NDArray[np.bool_]]]:
        """Yield each factor that could help, with the true neighbours that it keeps."""
        for factor in _REFINE_FACTORS:
            yield factor, (kept := ranks < self.k * (factor or 1))
            if kept.all():
                return

    def _first_enough(self, recalls: Any, least: Any) -> int:
        is_enough = least >= self.recall
        return int(np.argmax(is_enough if is_enough.any() else recalls >= recalls.max() - 1e-3))

    def _candidate(
        self, codes: Codes, n_parts: int, search: Any, scanned: float, recall: float, least: float
    ) -> Candidate:
        has_graph, refined = "ef" in search, self.k * (search["refine_factor"] or 0)
        build = {
            "index_type": f"IVF_{'HNSW_' * has_graph}{codes.kind}",
            "metric": self.metric,
            "num_partitions": n_parts,
            "num_bits": codes.num_bits,
            "num_sub_vectors": codes.num_sub_vectors,
            "seed": self.seed or None,
        }
        dim = self.column.dim / (4 if self.column.binary else 1)
        return Candidate(
            build={name: value for name, value in build.items() if value is not None},
            search={name: value for name, value in search.items() if value is not None},
            recall=float(recall),
            milliseconds=float(
                cost.milliseconds(
                    codes, has_graph, dim, n_parts, search["nprobes"], scanned, refined
                )
            ),
            index_bytes=self.size(codes, has_graph, n_parts),
            reaches_target=bool(least >= self.recall),
        )


def graph_partitions(column: VectorColumn) -> int:
    return _host.partitions_for(column.n_rows, _host.default_target_size("IVF_HNSW_SQ"))


def best_of(candidates: Iterable[Candidate], slack: float = 1) -> Candidate:
    """Return the smallest of those that reach the target in `slack` times the least time.

    If none does, those that come within 0.001 of the best recall are taken to.
    """
    every = list(candidates)
    most = max(each.recall for each in every)
    good = [c for c in every if c.reaches_target] or [c for c in every if c.recall >= most - 1e-3]
    limit = slack * min((each.milliseconds for each in good), default=math.inf)
    return min(
        (c for c in good if c.milliseconds <= limit), key=lambda c: (c.index_bytes, c.milliseconds)
    )
