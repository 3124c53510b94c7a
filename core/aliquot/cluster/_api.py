"""The calls that take a device's name, and turn it into a backend for the algorithms."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from aliquot._errors import InvalidValueError, check_choice, check_integer
from aliquot._plugins.registry import Registry
from aliquot.backends import Array, Backend
from aliquot.cluster._inputs import as_matrix, check_vectors
from aliquot.cluster._ivf import IvfKMeans
from aliquot.cluster._kmeans import squared_error_kmeans
from aliquot.cluster._protocol import Clustering, ClusterRequest
from aliquot.cluster._quantizer import MAX_ADAPTED, Quantizer, fit_codewords, stretched
from aliquot.cluster._rows import Rows, open_rows

# Training holds up to this many copies of the codebook, which count towards `memory_limit`.
_CODEBOOK_COPIES = 6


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
    by direction and centroids have unit length. Centroids start as random rows, or as up to `k`
    given in `start`, and are first trained on small batches. Then there are at most `max_iters`
    passes over all the rows, 4 by default. A centroid that is empty, or lowers the error little,
    moves to split a cluster of large error. `progress` is called with the share of the work done.
    Sizes can be very uneven; for the partitions of an index, use `train_ivf`.

    Above 256 centroids, a row is compared mostly with the centroids near it. Rows that take over a
    quarter of `memory_limit` are read in chunks, and those of an iterator are then spilled to the
    temporary directory. On a GPU the default limit is its memory.
    """
    registry = registry or Registry.default()
    backend = registry.backend(device, None if isinstance(rows, Iterator) else rows)
    metric = check_choice("metric", metric, ("l2", "cosine", "dot"))
    request = ClusterRequest(
        rows,
        k,
        backend,
        metric,
        max_iters=max_iters,
        start=start,
        seed=seed,
        memory_limit=memory_limit,
        progress=progress,
    )
    return squared_error_kmeans(request)


def train_ivf(
    rows: Any,
    k: int,
    *,
    metric: str = "l2",
    max_iters: int | None = None,
    start: Any = None,
    queries: Any = None,
    seed: int = 0,
    memory_limit: int | str | None = None,
    device: str | Backend = "auto",
    progress: Callable[[float], None] = lambda done: None,
) -> Clustering:
    """Train `k` centroids for search. The arguments shared with `kmeans` mean the same as there.

    The centroids suit an index that puts a row in the partition of its nearest centroid, and probes
    the partitions nearest to a query. They are not means. If `k` is at most 8,192, they are trained
    further for the most recall per row scanned, on 2,048 or more `queries`, or else on the rows.
    `counts` are the sizes from before that step.

    `metric` is `"l2"`; `"dot"`, for which centroids have unit length; or `"hamming"`, for bits
    packed into uint8. Under `"hamming"`, only as many rows are used as fit the memory limit. For
    cosine, use `"l2"` on unit vectors.
    """
    backend = Registry.default().backend(device, None if isinstance(rows, Iterator) else rows)
    metric = check_choice("metric", metric, ("l2", "dot", "hamming"))
    request = ClusterRequest(
        rows,
        k,
        backend,
        metric,
        max_iters=max_iters,
        start=start,
        queries=queries,
        seed=seed,
        memory_limit=memory_limit,
        progress=progress,
    )
    return IvfKMeans().fit(request)


def train_pq(
    rows: Any,
    num_sub_vectors: int,
    *,
    num_bits: int = 8,
    centroids: Any = None,
    adapt_centroids: bool = False,
    keep_variance: bool = False,
    seed: int = 0,
    memory_limit: int | str | None = None,
    device: str | Backend = "auto",
    registry: Registry | None = None,
    progress: Callable[[float], None] = lambda done: None,
) -> Quantizer:
    """Train a codebook of `2**num_bits` words for each sub-vector of `rows`: 256, or 16.

    It makes under three passes over the rows, in batches that double, because fresh rows teach more
    than old ones seen again. The same rows and seed give the same bits.

    With `centroids`, what is encoded is a row less its nearest centroid. `adapt_centroids` then
    lets each of up to 8,192 centroids take up the mean error that the codes leave in its rows.

    A codeword is a mean, so decoded vectors are less spread than real ones, and a search by
    distance favours the rows that are encoded worst. `keep_variance` stretches the codewords to
    undo that. It raises recall a little on average, at a slightly larger squared error.

    Rows that take over a quarter of `memory_limit`, or of a GPU's memory, are thinned to that.
    The work takes twelve times the codebook's size at least, whatever the limit.
    """
    backend = (registry or Registry.default()).backend(device, rows)
    rows = as_matrix("rows", rows)
    dim = rows.shape[1]
    seed = check_integer("seed", seed, 0, 2**64 - 1)
    m = check_integer("num_sub_vectors", num_sub_vectors, 1)
    if check_integer("num_bits", num_bits) not in (4, 8):
        raise InvalidValueError(f"num_bits must be 8 or 4, not {num_bits}")
    if dim % m:
        raise InvalidValueError(f"num_sub_vectors must divide the dimension, {dim}; {m} does not")
    with backend.active(), open_rows(rows, backend, memory_limit) as opened:
        held = _rows_for_codebook(opened, num_bits, seed)
        origins = _origins_of_residuals(centroids, dim, backend)
        adapt = adapt_centroids and centroids is not None and len(origins) <= MAX_ADAPTED
        codewords = fit_codewords(backend, held, m, 2**num_bits, origins, adapt, seed, progress)
        codebook = stretched(backend, codewords) if keep_variance else codewords.clusters.means
    return Quantizer(codebook, None if centroids is None else codewords.centroids)


def _rows_for_codebook(rows: Rows, num_bits: int, seed: int) -> Array:
    """Return as many rows as fit in memory beside the codebook, and one for each word at least."""
    n_words = 2**num_bits
    if min(rows.n_rows, rows.max_held) < n_words:
        if rows.n_rows <= rows.max_held:
            shortfall = f"not {rows.n_rows}"
        else:
            shortfall = f"and memory_limit leaves room for {rows.max_held}"
        raise InvalidValueError(f"a codebook of {num_bits} bits needs {n_words} rows, {shortfall}")
    codebook_bytes = n_words * rows.row_bytes
    spare = rows.budget - _CODEBOOK_COPIES * codebook_bytes // 4  # a budget is a quarter of a limit
    return replace(rows, budget=max(spare, codebook_bytes)).held(seed)


def _origins_of_residuals(centroids: Any, dim: int, backend: Backend) -> Array:
    """Return the checked centroids, or one centroid at zero if the rows themselves are encoded."""
    if centroids is None:
        return backend.xp.zeros((1, dim), np.float32)
    checked = check_vectors("centroids", centroids, backend)
    if checked.shape[1] != dim:
        raise InvalidValueError(f"centroids have {checked.shape[1]} columns, but rows have {dim}")
    return checked
