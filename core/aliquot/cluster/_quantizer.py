"""Product quantisation (Jégou, Douze and Schmid, 2011), trained for search."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from aliquot._errors import InvalidValueError, check_integer
from aliquot._registry import Registry
from aliquot.backends import Array, Backend
from aliquot.cluster._inputs import as_matrix, check_vectors, random_order, room_for
from aliquot.cluster._lloyd import Clusters, move, seeding_passes, split
from aliquot.cluster._piles import read_rows

_SEEDING_ROWS = 16  # for each codeword
_SHARES = (8, 8, 4, 2)  # of the sample, in each batch
_STRIDE = 1.3  # past the mean, to converge sooner; a longer step would follow a batch's noise
_FIRST_BATCH = 8192
_PRIOR_ROWS = 8  # a centroid with this few rows in a batch follows them only half way
_MOST_STEP = 0.1  # of the gap to the next centroid, in one batch
_MOST_STRETCH = 1.1
_MOST_ADAPTED = 8192  # centroids; more would get too few rows each to learn from


@dataclass(frozen=True, eq=False)
class Quantizer:
    """What `train_pq` found, on the backend's device. `Backend.codes` encodes with it."""

    codebook: Array
    """float32 `(num_sub_vectors, 2**num_bits, dim // num_sub_vectors)`."""
    centroids: Array
    """The centroids that residuals are taken from, or `None`."""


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

    It makes about one pass over the rows, in batches that double, because fresh rows teach more
    than old ones seen again. The same rows and seed give the same bits.

    With `centroids`, what is encoded is a row less its nearest centroid. `adapt_centroids` then
    lets each of up to 8,192 centroids take up the mean error that the codes leave in its rows.

    A codeword is a mean, so decoded vectors are less spread than real ones, and a search by
    distance favours the rows that are encoded worst. `keep_variance` stretches the codewords to
    undo that. It raises recall, at a slightly larger squared error.

    Rows that take over a quarter of `memory_limit`, or of a GPU's memory, are thinned to that.
    """
    backend = (registry or Registry.default()).backend(device, rows)
    reader = read_rows(as_matrix("rows", rows), backend, room_for(memory_limit, backend))
    n, dim = min(reader.n_rows, reader.most_rows), reader.dim
    m = check_integer("num_sub_vectors", num_sub_vectors, 1)
    if check_integer("num_bits", num_bits) not in (4, 8):
        raise InvalidValueError(f"num_bits must be 8 or 4, not {num_bits}")
    if dim % m:
        raise InvalidValueError(f"num_sub_vectors must divide the dimension, {dim}; {m} does not")
    if n < (k := 2**num_bits):
        held = "not" if n == reader.n_rows else "and memory_limit leaves room for"
        raise InvalidValueError(f"a codebook of {num_bits} bits needs {k} rows, {held} {n}")
    with backend.active():
        rows, origins = reader.some(n, seed), backend.xp.zeros((1, dim), np.float32)
        if centroids is not None:
            origins = check_vectors("centroids", centroids, backend)
        if origins.shape[1] != dim:
            raise InvalidValueError(f"centroids have {origins.shape[1]} columns, and rows {dim}")
        adapts = adapt_centroids and centroids is not None and len(origins) <= _MOST_ADAPTED
        clusters, origins, evenness = _train(backend, rows, m, k, origins, adapts, seed, progress)
        codebook = _stretch(backend, clusters, evenness) if keep_variance else clusters.centroids
    return Quantizer(codebook, None if centroids is None else origins)


def _train(
    backend: Backend,
    rows: Array,
    m: int,
    k: int,
    origins: Array,
    adapts: bool,
    seed: int,
    progress: Callable[[float], None],
) -> tuple[Clusters, Array, float]:
    """Return the codewords' clusters, the origins, and the residuals' evenness."""
    xp, n = backend.xp, len(rows)
    order, labels = random_order(n, seed, "codebook", backend), backend.nearest(rows, origins)
    picks = order[-seeding_passes(k, _SEEDING_ROWS, n)[-1][1] :]
    batch = backend.residuals(rows, picks, labels[picks], origins[None])
    codebook, evenness = _seed(backend, batch, m, k), _evenness(backend.squared_lengths(batch))

    batches, done = _batches(n), 0
    for i, size in enumerate(batches):
        is_last = i == len(batches) - 1
        picks = xp.sort(order[(done + xp.arange(size)) % n])
        batch = backend.residuals(rows, picks, labels[picks], origins[None])
        codes = backend.codes(batch, codebook)
        clusters = move(backend, batch, codes, codebook, 1.0 if is_last else _STRIDE)
        codebook = clusters.centroids
        if adapts:
            steps = _mean_errors(backend, batch, codes, codebook, labels[picks], origins)
            origins = origins + _shortened(backend, steps, origins, _MOST_STEP * evenness)
        if not is_last:
            codebook = split(backend, batch, clusters, k, _need(backend, clusters))
        progress((done := done + size) / sum(batches))
    return clusters, origins, evenness


def _seed(backend: Backend, rows: Array, m: int, k: int) -> Array:
    passes = seeding_passes(k, _SEEDING_ROWS, len(rows))
    codebook = rows[0].reshape(m, 1, -1)
    for (_, n), (size, _) in zip(passes, [*passes[1:], passes[-1]], strict=True):
        clusters = move(backend, rows[:n], backend.codes(rows[:n], codebook), codebook, 1.0)
        codebook = split(backend, rows[:n], clusters, size, _need(backend, clusters))
    return codebook


def _need(backend: Backend, clusters: Clusters) -> Array:
    """Rank clusters by rows times the root of their radius.

    Squared error would spend codewords on the few wide rows. Recall counts each row once, and a
    row in a dense region needs the finer code to be told from its neighbours.
    """
    sqrt = backend.xp.sqrt
    return clusters.count * sqrt(sqrt(clusters.error / backend.xp.maximum(clusters.count, 1)))


def _batches(n_rows: int) -> list[int]:
    """Return the sizes of the batches. A sample too small to fill them is read several times."""
    return [min(max(n_rows // share, _FIRST_BATCH * 8 // share), n_rows) for share in _SHARES]


def _mean_errors(
    backend: Backend, batch: Array, codes: Array, codebook: Array, labels: Array, origins: Array
) -> Array:
    errors = backend.residuals(batch, backend.xp.arange(len(batch)), codes, codebook)
    sums = backend.cluster_sums(errors, labels, backend.xp.zeros_like(origins)[None])
    return sums.offset[0] / (sums.count[0, :, None] + _PRIOR_ROWS).astype(np.float32)


def _shortened(backend: Backend, steps: Array, origins: Array, most: float) -> Array:
    """Keep each step under a share of the gap to the next centroid, so that partitions hold."""
    if len(origins) == 1:
        return steps
    gaps = backend.squared_lengths(origins - origins[backend.nearest(origins, origins, 2)[:, 1]])
    room = most**2 * gaps / backend.xp.maximum(backend.squared_lengths(steps), 1e-100)
    return steps * backend.xp.sqrt(backend.xp.minimum(room, 1)).astype(np.float32)[:, None]


def _evenness(squares: Array) -> float:
    """Return 1 if the rows are of one length, and towards 0 as a few long ones outweigh the rest.

    Both refinements apply one correction to many rows, so they fade with it.
    """
    return float(squares.mean()) ** 2 / (float((squares**2).mean()) or 1)


def _stretch(backend: Backend, clusters: Clusters, evenness: float) -> Array:
    """Stretch each sub-space's codewords towards the variance of its rows: theirs and the error."""
    xp, words, count = backend.xp, clusters.centroids, clusters.count[..., None]
    mean = (count * words).sum(axis=1, keepdims=True) / count.sum(axis=1, keepdims=True)
    kept = (count * (words - mean) ** 2).sum(axis=(1, 2))
    lost = clusters.error.sum(axis=1)
    gain = xp.minimum(xp.sqrt(1 + lost / xp.where(kept > 0, kept, np.inf)), _MOST_STRETCH) - 1
    return (words + evenness**2 * gain[:, None, None] * (words - mean)).astype(np.float32)
