"""The contract of a clusterer."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._plugins.registry import Registry
from aliquot.cluster import Clusterer, ClusterRequest
from aliquot.testing._assertions import require

# The test data is a few Gaussian blobs that lie far apart, with several centroids for each.
_ROWS = 2000
_DIMENSIONS = 8
_BLOBS = 4
_CENTROIDS = 16


def check_clusterer(clusterer: str | Clusterer, *, registry: Registry | None = None) -> None:
    """Check repeatability, that the rows are left alone, and that partitions follow the data."""
    registry = registry or Registry.default()
    if isinstance(clusterer, str):
        clusterer = registry.clusterer(clusterer)
    require(isinstance(clusterer, Clusterer), "give a name, or an instance of a Clusterer")
    backend = registry.backend("cpu")
    blobs = np.arange(_ROWS) % _BLOBS
    noise = np.random.default_rng(0).normal(size=(_ROWS, _DIMENSIONS))
    rows = (10 * np.eye(_DIMENSIONS)[blobs] + noise).astype(np.float32)

    for metric in "l2", "dot":
        request = ClusterRequest(rows.copy(), _CENTROIDS, backend, metric, seed=2**63)
        centroids = clusterer.fit(request).centroids
        again = clusterer.fit(request).centroids
        require(np.array_equal(request.rows, rows), "a clusterer must not change the rows")
        require(np.array_equal(centroids, again), "the same seed must give the same centroids")
        partitions = backend.nearest(rows, centroids, dot=metric == "dot")[:, 0]
        _check_partitions(partitions, blobs)
    _check_supported_options(clusterer, request, rows, centroids)


def _check_partitions(partitions: NDArray[Any], blobs: NDArray[Any]) -> None:
    """Check that a partition's rows come from one blob, and that each blob is split."""
    counts = np.zeros((_CENTROIDS, _BLOBS), np.int64)
    np.add.at(counts, (partitions, blobs), 1)
    in_main_blob = counts.max(axis=1).sum()
    require(in_main_blob > 0.98 * _ROWS, "a clusterer must keep far clusters apart")
    largest_partition = counts.sum(axis=1).max()
    require(largest_partition < _ROWS / _BLOBS, "a clusterer must split large clusters")


def _check_supported_options(
    clusterer: Clusterer, request: ClusterRequest, rows: NDArray[Any], centroids: NDArray[Any]
) -> None:
    """Fit with each option that the clusterer `supports`. `fit` itself checks the results' shapes.

    `centroids` are the clusterer's result for `request`, which uses no option.
    """
    requests = {
        "start": replace(request, start=centroids[::-1].copy()),
        "queries": replace(request, queries=np.tile(rows, (2, 1))),
        "hamming": replace(request, rows=np.packbits(rows > 1, axis=1), metric="hamming"),
        "batches": replace(request, rows=iter(np.split(rows, 4))),
    }
    for option in clusterer.supports:
        result = clusterer.fit(requests[option]).centroids
        if option == "start":
            require(not np.array_equal(result, centroids), "a clusterer must begin from start")
