"""k-means for partitioning: close clusters, of like size."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from aliquot._errors import InvalidValueError, check_choice, check_integer
from aliquot._registry import Registry
from aliquot.backends import Array, Backend
from aliquot.cluster._flat import ITERATIONS, Job, flat_kmeans
from aliquot.cluster._hierarchy import grouped_kmeans
from aliquot.cluster._inputs import check_vectors, room_for
from aliquot.cluster._piles import Reader, read_rows, row_bytes

_MOST_FLAT = 8192  # centroids; to try each row against them all takes time quadratic in them


@dataclass(frozen=True, eq=False)
class Clustering:
    """What `kmeans` found, on the backend's device."""

    centroids: Array
    """float32 `(k, dim)`."""
    counts: Array
    """The rows of each cluster in the last pass: int64 `(k,)`."""


def kmeans(
    rows: Any,
    k: int,
    *,
    metric: str = "l2",
    max_iters: int | None = None,
    start: Any = None,
    seed: int = 0,
    memory_limit: int | str | None = None,
    device: str | Backend = "auto",
    registry: Registry | None = None,
    progress: Callable[[float], None] = lambda done: None,
) -> Clustering:
    """Cluster `rows` around `k` centroids. The same arguments give the same bits.

    `rows` is a matrix, or an iterator of matrices. Under `"cosine"` and `"dot"`, rows are clustered
    by direction and centroids have unit length. Centroids are seeded by splitting, from one or from
    up to `k` given in `start`. Then there are at most `max_iters` passes over all the rows, 6 by
    default. A cluster that is empty, or far over the mean size, is repaired unless its rows are
    all alike. `progress` is called with the share of the work that is done.

    Above 8,192 centroids, or where the rows take over a quarter of `memory_limit`, rows are split
    into groups. Those that are not on the device already wait in the temporary folder if need be.
    On a GPU the default limit is the card's memory.
    """
    registry = registry or Registry.default()
    backend = registry.backend(device, None if isinstance(rows, Iterator) else rows)
    spherical = check_choice("metric", metric, ("l2", "cosine", "dot")) != "l2"
    k = check_integer("k", k, 1)
    iterations = check_integer("max_iters", ITERATIONS if max_iters is None else max_iters, 1)
    job = Job(backend, spherical, iterations, check_integer("seed", seed, 0, 2**64 - 1))
    room = room_for(memory_limit, backend)
    with backend.active(), closing(read_rows(rows, backend, room, unit=spherical)) as reader:
        if k > reader.n_rows:
            raise InvalidValueError(f"k={k} needs at least that many rows, not {reader.n_rows:,}")
        if k > 2 * reader.most_rows // 3:
            raise InvalidValueError(
                f"{k:,} centroids of {reader.dim:,} values need a memory_limit of at least "
                f"{6 * k * row_bytes(reader.dim) // 10**6 + 1:,}MB"
            )
        if start is not None:
            start = _check_start(start, k, reader, backend)
        if k <= _MOST_FLAT and reader.n_rows <= reader.most_rows:
            return Clustering(*flat_kmeans(reader.whole(), k, job, start, progress))
        return Clustering(*grouped_kmeans(reader, k, job, start, progress))


def _check_start(start: Any, k: int, reader: Reader, backend: Backend) -> Array:
    points = check_vectors("start", start, backend)
    if len(points) > k or points.shape[1] != reader.dim:
        raise InvalidValueError(
            f"start must be up to {k:,} centroids of {reader.dim:,} values, not {points.shape}"
        )
    return points
