"""The panel of vector sets that partitions are judged on, and the judge: recall by rows scanned.

Exact neighbours and Lance's centroids are kept in the cache, since neither depends on aliquot.
"""

import math
import tempfile
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import NamedTuple

import lance
import numpy as np
import pyarrow as pa

import aliquot
import corpus

DEVELOPMENT = ("gpt2", "bert", "t5", "multilingual", "lsa", "wordnet")
DEVELOPMENT += ("resnet", "fashion", "descriptors", "columns")
SET_ASIDE = ("whisper", "foldoc", "patches")  # no choice of method or constant may rest on these
METRICS = ("l2", "cosine", "dot")
K = 10
SHARES = (0.03, 0.1)  # of the rows scanned, at which recall is compared


class Curve(NamedTuple):
    """What IVF_FLAT finds and scans, as means over the queries, from 0 probes up to all."""

    recall: np.ndarray
    scanned: np.ndarray
    """As a share of the rows."""
    largest: float
    """The largest partition's size over the mean."""

    def recall_at(self, share: float) -> float:
        return float(np.interp(share, self.scanned, self.recall))

    def scanned_for(self, recall: float) -> float:
        reached = np.searchsorted(self.recall, recall)
        ends = slice(reached - 1, reached + 1)
        return float(np.interp(recall, self.recall[ends], self.scanned[ends]))


@dataclass
class Case:
    """One set under one metric."""

    name: str
    metric: str

    @cached_property
    def stored(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows as a table holds them, and the queries."""
        return corpus.load(self.name)

    @cached_property
    def vectors(self) -> tuple[np.ndarray, np.ndarray]:
        """The same as they are searched: at unit length under cosine."""
        if self.metric != "cosine":
            return self.stored
        return tuple(v / np.linalg.norm(v, axis=1, keepdims=True).clip(1e-30) for v in self.stored)

    def partitions(self, count: str) -> int:
        """Return the number of partitions that `count` names: sqrt, default, or a number."""
        n = len(self.stored[0])
        return {"sqrt": math.isqrt(n), "default": max(n // 4096, 1)}.get(count) or int(count)

    def scores(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return a matrix in which lower is nearer."""
        if self.metric == "dot":
            return -rows @ points.T
        middle = points.mean(axis=0)
        return ((points - middle) ** 2).sum(axis=1) - 2 * (rows - middle) @ (points - middle).T

    @cached_property
    def neighbours(self) -> np.ndarray:
        """Each query's `K` nearest rows."""

        def search():
            rows, queries = self.vectors
            parts = (self.scores(part, rows) for part in np.array_split(queries, 5))
            return np.concatenate([np.argpartition(part, K, axis=1)[:, :K] for part in parts])

        return corpus.cached(f"neighbours-{self.name}-{self.metric}", search)

    def curve(self, centroids: np.ndarray) -> Curve:
        rows, queries = self.vectors
        cpu = aliquot.Registry.default().backend("cpu")
        labels = cpu.nearest(rows, centroids, dot=self.metric == "dot")[:, 0]
        sizes = np.bincount(labels, minlength=len(centroids))
        order = np.argsort(self.scores(queries, centroids), axis=1, kind="stable")
        probe = np.take_along_axis(np.argsort(order, axis=1), labels[self.neighbours], axis=1)
        recall = np.bincount(probe.ravel(), minlength=len(sizes)).cumsum() / probe.size
        scanned = sizes[order].cumsum(axis=1).mean(axis=0) / len(rows)
        return Curve(np.append(0, recall), np.append(0, scanned), sizes.max() / sizes.mean())

    def hits(self, found: np.ndarray) -> np.ndarray:
        """Say which rows found for evenly spaced queries are as near as their `K`-th neighbours."""
        (rows, queries), step = self.vectors, len(self.neighbours) // len(found)

        def distances(ids):
            x, q = rows[ids].astype(float), queries[::step, None]
            return (-x * q if self.metric == "dot" else (x - q) ** 2).sum(axis=2)

        limits = distances(self.neighbours[::step]).max(axis=1, keepdims=True)
        return (found >= 0) & (distances(found) <= limits + 1e-6 * np.abs(limits))

    def searched(self, dataset, count: int) -> np.ndarray:
        """Return the recall of Lance's search of the dataset's index at each of `SHARES`."""
        scanned = self.curve(centroids_of(dataset)).scanned
        probes = np.unique([np.searchsorted(scanned, SHARES) - side for side in (0, 1)])
        recalls = [n and self.recall(dataset, count, n) for n in probes]
        return np.interp(SHARES, scanned[probes], recalls)

    def recall(self, dataset, count: int, nprobes: int) -> float:
        """Return the recall of Lance's search of the dataset's index, over `count` queries."""

        def search(query):
            nearest = {"column": "vector", "q": query, "k": K, "nprobes": int(nprobes)}
            ids = dataset.to_table(["_distance"], nearest=nearest, with_row_id=True)["_rowid"]
            return np.append(ids.to_numpy().astype(int), [-1] * (K - len(ids))).astype(int)

        found = [search(query) for query in self.stored[1][:: corpus.QUERIES // count]]
        return self.hits(np.array(found)).mean()

    def lance_centroids(self, k: int, run: int) -> np.ndarray:
        """Return the centroids of one build at Lance's defaults, which take no seed."""

        def build():
            with self.dataset() as dataset:
                dataset.create_index("vector", "IVF_FLAT", metric=self.metric, num_partitions=k)
                return centroids_of(dataset)

        return self.kept(f"{k}-{run}", build)

    def kept(self, key: str, by_lance: Callable[[], np.ndarray]) -> np.ndarray:
        key = f"lance-{version('pylance')}-{self.name}-{self.metric}-{key}"
        return corpus.cached(key, by_lance)

    @contextmanager
    def dataset(self):
        """Yield the rows in one fragment, so that a row's id is its number."""
        rows = self.stored[0]
        column = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
        with tempfile.TemporaryDirectory() as folder:
            yield lance.write_dataset(pa.table({"vector": column}), folder)


def centroids_of(dataset) -> np.ndarray:
    return np.array(dataset.stats.index_stats("vector_idx")["indices"][0]["centroids"], "f4")
