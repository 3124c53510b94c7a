"""How well an index's centroids fit the table as it is now, beside centroids trained afresh.

Rows that came together lie together, so the table is judged a tenth at a time. The fresh centroids
show what can be had for each tenth, so that a sorted table is not taken for one that has drifted.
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

_PARTS, _PART_ROWS = 10, 800
_FEWEST_ROWS = 16  # of a part, for it to be judged
_SAMPLE_RATE, _LEAST_SAMPLE = 32, 16_384  # rows for the fresh centroids


class Fit(NamedTuple):
    """Of some rows to some centroids."""

    distance: float
    """The mean, of a row to its centroid."""
    share: float
    """Of the table, in a row's partition, on average."""


def sample_parts(reader: VectorReader, seed: int) -> list[Array]:
    """Return a sample of the usable vectors of each tenth of the rows that has enough."""
    xp, parts, edges = reader.backend.xp, [], np.linspace(0, reader.column.n_rows, _PARTS + 1)
    for step, (start, stop) in enumerate(pairwise(map(int, edges))):
        size = min(int(_PART_ROWS / reader.column.vectors_per_row**0.5), stop - start)
        rows = aliquot.sample(stop - start, size, seed=seed, step=step, device="cpu").indices
        if batches := [batch.values for batch in reader.take(start + rows)]:
            parts.append(xp.concatenate(batches))
    return [part for part in parts if len(part) >= _FEWEST_ROWS]


def fits(reader: VectorReader, parts: list[Array], points: Array) -> list[Fit]:
    backend, xp, dot = reader.backend, reader.backend.xp, reader.metric == "dot"
    labels = [backend.to_host(backend.nearest(rows, points, dot=dot)[:, 0]) for rows in parts]
    shares, found = np.bincount(every := np.concatenate(labels)) / len(every), []
    for rows, homes in zip(parts, labels, strict=True):
        if dot:  # centroids are directions
            lengths = xp.sqrt(backend.squared_lengths(rows)).astype(np.float32)
            rows = rows / xp.where(lengths > 0, lengths, 1)[:, None]
        squares = backend.to_host(backend.squared_lengths(rows - points[backend.to_device(homes)]))
        found.append(Fit(float(np.sqrt(squares).mean()), float(shares[homes].mean())))
    return found


def against_fresh(
    reader: VectorReader, parts: list[Array], centroids: NDArray[Any], seed: int
) -> Fit:
    """Return the worst part's fit to `centroids`, over its fit to as many that are trained now.

    Those are trained in two ways, and the poorer fit counts. Even partitions lie far from outlying
    rows, and plain k-means crowds the rest, so either alone would fault a new index of the other.
    """
    sampler = SampleReader.in_chunks(reader, seed)
    rows, _ = sampler.read(max(_SAMPLE_RATE * len(centroids), _LEAST_SAMPLE))
    if len(rows) < len(centroids):
        return Fit(1, 1)
    old = np.array(fits(reader, parts, reader.on_device(centroids)))
    fresh = _fresh_centroids(reader, rows, len(centroids), seed)
    new = np.max([fits(reader, parts, points) for points in fresh], axis=0)
    # A tenth of the usual distance is added, since duplicates can lie on a fresh centroid.
    least = [0.1 * old[:, 0].mean() + 1e-30, 0]
    return Fit(*((old + least) / (new + least)).max(axis=0).tolist())


def _fresh_centroids(reader: VectorReader, rows: Array, k: int, seed: int) -> Iterator[Array]:
    """Yield centroids for the fewest rows scanned, and then those that a build starts from."""
    metric: Any = "dot" if reader.metric == "dot" else "l2"
    request = ClusterRequest(rows, k, reader.backend, metric=metric, seed=seed)
    even = IvfKMeans().fit(request).centroids
    if reader.column.binary:
        yield reader.on_device(reader.as_stored(even))
        return
    yield even
    plain = replace(request, _probing=_host.PROBING[reader.metric])
    yield IvfKMeans(learns=False).fit(plain).centroids
