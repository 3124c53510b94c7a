"""How well an index's centroids fit the table as it is now, compared with fresh centroids.

Rows that were added together are stored together, so each tenth of the table is judged by itself.
The fresh centroids show the fit that is possible for each tenth, so that a sorted table is not
mistaken for one that has drifted.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot._indexes import IvfKMeans
from aliquot.backends import Array
from aliquot.cluster import ClusterRequest
from aliquot_lance import _host
from aliquot_lance._tables.reader import VectorReader
from aliquot_lance._tables.sample_reader import SampleReader

_ROWS_PER_TENTH = 800  # the size of the sample from each tenth of the table
_MIN_ROWS_PER_TENTH = 16  # a tenth whose sample has fewer usable vectors is not judged

# The size of the sample that trains the fresh centroids.
_TRAINING_ROWS_PER_CENTROID = 32
_MIN_TRAINING_ROWS = 16_384


class Fit(NamedTuple):
    """How well centroids fit some rows, or the ratio of two such fits. Lower is better."""

    distance: float
    """The mean distance from a row to its centroid."""
    crowding: float
    """The mean, over the rows, of the fraction of the table that is in the row's partition."""


NO_DRIFT = Fit(distance=1, crowding=1)
"""The ratio of two fits that are equally good."""


def sample_tenths(reader: VectorReader, seed: int) -> list[Array]:
    """Return a sample of the usable vectors in each tenth of the table that has enough of them."""
    column = reader.column
    edges = [int(edge) for edge in np.linspace(0, column.n_rows, 11)]
    max_size = int(_ROWS_PER_TENTH / column.vectors_per_row**0.5)
    samples = []
    for step, (start, stop) in enumerate(pairwise(edges)):
        size = min(max_size, stop - start)
        offsets = aliquot.sample(stop - start, size, seed=seed, step=step, device="cpu").indices
        batches = [batch.values for batch in reader.take(start + offsets)]
        if batches:
            samples.append(reader.backend.xp.concatenate(batches))
    return [sample for sample in samples if len(sample) >= _MIN_ROWS_PER_TENTH]


def measure_fits(reader: VectorReader, samples: list[Array], centroids: Array) -> list[Fit]:
    """Return the fit of the centroids to each sample. Together the samples stand for the table."""
    backend = reader.backend
    is_dot = reader.metric == "dot"
    labels_by_sample = [
        backend.to_host(backend.nearest(rows, centroids, dot=is_dot)[:, 0]) for rows in samples
    ]
    all_labels = np.concatenate(labels_by_sample)
    partition_fractions = np.bincount(all_labels) / len(all_labels)

    fits = []
    for rows, labels in zip(samples, labels_by_sample, strict=True):
        if is_dot:  # Under dot, centroids are directions, so the rows must be too.
            lengths = backend.xp.sqrt(backend.squared_lengths(rows)).astype(np.float32)
            rows = rows / backend.xp.where(lengths > 0, lengths, 1)[:, None]
        residuals = rows - centroids[backend.to_device(labels)]
        distances = np.sqrt(backend.to_host(backend.squared_lengths(residuals)))
        crowding = partition_fractions[labels].mean()
        fits.append(Fit(distance=float(distances.mean()), crowding=float(crowding)))
    return fits


def compare_with_fresh(
    reader: VectorReader, samples: list[Array], centroids: NDArray[Any], seed: int
) -> Fit:
    """Return the ratio of the fit of `centroids` to that of fresh ones, in the worst sample.

    Fresh centroids are trained in two ways, and the poorer fit counts. Centroids of even partitions
    lie far from outlying rows, while plain k-means crowds the other rows. So either way alone would
    find drift in a new index that was trained the other way.
    """
    size = max(_TRAINING_ROWS_PER_CENTROID * len(centroids), _MIN_TRAINING_ROWS)
    training_rows, _ = SampleReader.in_chunks(reader, seed).read(size)
    if len(training_rows) < len(centroids):
        return NO_DRIFT
    index_fits = measure_fits(reader, samples, reader.on_device(centroids))
    fits_by_method = [
        measure_fits(reader, samples, fresh)
        for fresh in _train_fresh_centroids(reader, training_rows, len(centroids), seed)
    ]

    # Duplicate rows can lie on a fresh centroid, at distance 0. So a tenth of the usual distance
    # is added to both sides of the ratio.
    padding = 0.1 * float(np.mean([fit.distance for fit in index_fits])) + 1e-30
    distance_ratios = []
    crowding_ratios = []
    for index_fit, *fresh_fits in zip(index_fits, *fits_by_method, strict=True):
        fresh_distance = max(fit.distance for fit in fresh_fits)
        fresh_crowding = max(fit.crowding for fit in fresh_fits)
        distance_ratios.append((index_fit.distance + padding) / (fresh_distance + padding))
        crowding_ratios.append(index_fit.crowding / fresh_crowding)
    return Fit(distance=max(distance_ratios), crowding=max(crowding_ratios))


def _train_fresh_centroids(
    reader: VectorReader, rows: Array, n_centroids: int, seed: int
) -> Iterator[Array]:
    """Yield centroids trained for the fewest rows scanned, then those that a build starts from."""
    metric: Any = "dot" if reader.metric == "dot" else "l2"
    request = ClusterRequest(rows, n_centroids, reader.backend, metric=metric, seed=seed)
    even = IvfKMeans().fit(request).centroids
    if reader.column.binary:
        yield reader.on_device(reader.as_stored(even))
        return
    yield even
    plain_request = replace(request, _probing=_host.PROBING[reader.metric])
    yield IvfKMeans(learns=False).fit(plain_request).centroids
