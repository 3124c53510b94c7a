"""The contract of a clusterer."""

from dataclasses import replace
from typing import Any

import numpy as np

from aliquot._plugins.registry import Registry
from aliquot.cluster import Clusterer, ClusterRequest
from aliquot.testing._assertions import require

_K = 16


def check_clusterer(clusterer: str | Clusterer, *, registry: Registry | None = None) -> None:
    """Check repeatability, that the rows are left alone, and that partitions follow the data."""
    registry, rng = registry or Registry.default(), np.random.default_rng(0)
    chosen = registry.clusterer(clusterer) if isinstance(clusterer, str) else clusterer
    require(isinstance(chosen, Clusterer), "give a name, or an instance of a Clusterer")
    backend, blob = registry.backend("cpu"), np.arange(2000) % 4
    rows = (10 * np.eye(8)[blob] + rng.normal(size=(2000, 8))).astype(np.float32)
    for metric in "l2", "dot":
        request = ClusterRequest(rows.copy(), _K, backend, metric, seed=2**63)
        found, again = (chosen.fit(request).centroids for _ in range(2))
        require(np.array_equal(request.rows, rows), "it must not change the rows")
        require(np.array_equal(found, again), "the same seed must give the same centroids")
        labels = backend.nearest(rows, found, dot=metric == "dot")[:, 0]
        together = np.bincount(4 * labels + blob, minlength=4 * _K).reshape(_K, 4)
        require(together.max(axis=1).sum() > 0.98 * len(rows), "it must keep far clusters apart")
        require(together.sum(axis=1).max() < len(rows) / 4, "it must split large clusters")

    options: dict[str, Any] = {
        "start": replace(request, start=found[::-1].copy()),
        "queries": replace(request, queries=np.tile(rows, (2, 1))),
        "hamming": replace(request, rows=np.packbits(rows > 1, axis=1), metric="hamming"),
        "batches": replace(request, rows=iter(np.split(rows, 4))),
    }
    for name in chosen.supports:  # `fit` checks the shapes
        other = chosen.fit(options[name]).centroids
        require(name != "start" or not np.array_equal(other, found), "it must begin from start")
