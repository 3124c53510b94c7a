"""The distances that Lance estimates from each type of codes, in one common form.

Lance's estimate ranks rows as `bias - 2 * query . point` does, where a row's code gives its point
and its bias. Under dot, the bias does not count. All vectors are measured from an `origin` among
the rows, so that distances keep their precision in float32.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot._indexes import Shaping
from aliquot.backends import Backend
from aliquot.codes import RaBitQ, scalar_codes
from aliquot_lance._quality.tuning.neighbours import Floats
from aliquot_lance._segments.spec import IndexSpec, rotation_flips
from aliquot_lance._segments.storage.rq import CONFIDENCE

# The fraction of RaBitQ's promised error bound with which our estimates fit Lance's searches.
_TRUSTED_FRACTION = 0.5
# The tangent of the angle between a rotated vector and the vector of its signs.
_SIGN_TANGENT = (np.pi / 2 - 1) ** 0.5

_PointsAndBiases = tuple[Floats, NDArray[Any]]


class Estimator(NamedTuple):
    """The two sides of a quantizer's estimate."""

    queries: Floats
    """The queries, in the space of the points."""
    reconstruct: Callable[[Floats], _PointsAndBiases]
    """A function that encodes rows, and returns the points and the biases of their codes."""


def estimator_for(queries: Floats, origin: Floats, spec: IndexSpec, backend: Backend) -> Estimator:
    """Return the estimator of an index with SQ, PQ or RQ codes."""
    by_kind = {"SQ": _sq_estimator, "PQ": _pq_estimator, "RQ": _rq_estimator}
    return by_kind[spec.codes](queries, origin, spec, backend)


def rq_lower_bounds(
    queries: Floats, neighbours: Floats, origin: Floats, spec: IndexSpec, backend: Backend
) -> Floats:
    """Return the lower bound that RQ's first bits give on each query's estimates of its neighbours.

    Lance skips a row whose bound is too high, which is sometimes a mistake. `neighbours` has shape
    `(queries, k, dim)`, and the result has shape `(queries, k)`.
    """
    n_queries, k, dim = neighbours.shape
    is_dot = spec.metric == "dot"
    rows = neighbours.reshape(-1, dim)

    one_bit = _rq_estimator(queries, origin, replace(spec, num_bits=1), backend)
    points, biases = one_bit.reconstruct(rows)
    products = np.einsum("qd,qkd->qk", one_bit.queries, points.reshape(neighbours.shape))
    estimates = biases.reshape(n_queries, k) - 2 * products

    centroids = spec.centroids.astype(np.float32)
    labels = backend.nearest(rows, centroids, dot=is_dot)[:, 0]
    row_centroids = centroids[labels]
    residual_squares = backend.squared_lengths(rows - row_centroids).reshape(n_queries, k)
    row_centroids = row_centroids.reshape(neighbours.shape)
    if is_dot:  # Only the part of the query that is not along the centroid adds to the error.
        row_centroids = row_centroids * np.einsum("qd,qkd->qk", queries, row_centroids)[..., None]
    query_distances = np.linalg.norm(queries[:, None] - row_centroids, axis=2)

    scale = 2 * _TRUSTED_FRACTION * CONFIDENCE * _SIGN_TANGENT
    errors = scale * np.sqrt(residual_squares / (dim - 1)) * query_distances
    return np.asarray(estimates - errors, np.float32)


def _sq_estimator(queries: Floats, origin: Floats, spec: IndexSpec, backend: Backend) -> Estimator:
    """A point is the row rounded to 256 levels. Except under dot, the queries are rounded too."""
    assert spec.bounds is not None
    low, high = spec.bounds

    def rounded(rows: Floats) -> Floats:
        codes: Any = scalar_codes(backend, rows, low, high)
        values: Floats = codes * np.float32((high - low) / 255) + np.float32(low)
        return values

    def reconstruct(rows: Floats) -> _PointsAndBiases:
        points = rounded(rows) - origin
        return points, backend.squared_lengths(points)

    if spec.metric == "dot":
        return Estimator(queries, reconstruct)
    return Estimator(rounded(queries) - origin, reconstruct)


def _pq_estimator(queries: Floats, origin: Floats, spec: IndexSpec, backend: Backend) -> Estimator:
    """A point is the row's centroid plus the codewords of its residual."""
    assert spec.codebook is not None
    codebook = spec.codebook.astype(np.float32)
    centroids = spec.centroids.astype(np.float32)
    if spec.metric == "dot":  # Under dot PQ encodes the row itself, as if its centroid were zero.
        centroids = np.zeros_like(centroids[:1])
    shaping = spec.shaping or Shaping()

    def reconstruct(rows: Floats) -> _PointsAndBiases:
        labels = backend.nearest(rows, centroids)[:, 0]
        codes = backend._shaped_codes(rows, codebook, (centroids, labels), shaping)
        codewords = codebook[np.arange(len(codebook)), codes]
        points = codewords.reshape(rows.shape) + (centroids[labels] - origin)
        return points, backend.squared_lengths(points)

    return Estimator(queries - origin, reconstruct)


def _rq_estimator(queries: Floats, origin: Floats, spec: IndexSpec, backend: Backend) -> Estimator:
    """A point is the row's centroid plus RaBitQ's estimate of its residual, both rotated."""
    is_dot = spec.metric == "dot"
    bits = spec.num_bits or 1
    centroids = spec.centroids.astype(np.float32)
    rabitq = RaBitQ(backend, centroids, rotation_flips(len(origin), spec.seed), bits)
    rotated_centroids = rabitq.rotate(centroids - origin)
    middle_code = np.float32((2**bits - 1) / 2)

    def reconstruct(rows: Floats) -> _PointsAndBiases:
        labels = backend.nearest(rows, centroids, dot=is_dot)[:, 0]
        row_centroids = rotated_centroids[labels]
        encoded = rabitq.encode(rows, labels)
        residual_dot_code, _ = encoded.of_codes
        scales = encoded.squares / np.where(residual_dot_code > 0, residual_dot_code, np.inf)
        residuals = (encoded.codes - middle_code) * scales[:, None]
        residual_dot_centroid = np.einsum("ij,ij->i", residuals, row_centroids)
        if is_dot:  # Along the centroid, which has length 1, the estimate is exact.
            centroid_weights = 1 + encoded.along_centroid - residual_dot_centroid
            points = row_centroids * centroid_weights[:, None] + residuals
            return points, np.zeros_like(residual_dot_centroid)
        centroid_squares = backend.squared_lengths(row_centroids)
        biases = encoded.squares + centroid_squares + 2 * residual_dot_centroid
        return row_centroids + residuals, biases

    return Estimator(rabitq.rotate(queries - origin), reconstruct)
