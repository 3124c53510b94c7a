"""What a quantizer costs in recall: where its estimates rank each true neighbour."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._indexes import Shaping
from aliquot.backends import Backend
from aliquot.codes import RaBitQ, scalar_codes
from aliquot_lance._quality.tuning.neighbours import Floats, Neighbours
from aliquot_lance._segments.spec import IndexSpec, rotation_flips
from aliquot_lance._segments.storage.rq import CONFIDENCE

_BLOCK_QUERIES, _BLOCK_ROWS = 64, 8192
_TRUSTED = 0.5  # of the bound that RaBitQ promises; with it, the estimate fits Lance's searches
_TANGENT = (np.pi / 2 - 1) ** 0.5  # of the angle between a rotated vector and its signs


@dataclass(frozen=True)
class Codes:
    """A quantizer, as `create_index` is asked for it."""

    kind: str
    num_bits: int | None = None
    num_sub_vectors: int | None = None

    def row_bytes(self, dim: int, item_bytes: int) -> int:
        if self.kind == "RQ" and self.num_bits:
            further = -(-dim // 64) * 8 * (self.num_bits - 1)
            return dim // 8 + 12 + (further and further + 8)
        return self.num_sub_vectors or dim * (item_bytes if self.kind == "FLAT" else 1)


def ranks_of_true(near: Neighbours, spec: IndexSpec, backend: Backend) -> NDArray[np.float64]:
    """Return how many of the table's rows have a lower estimate than each true neighbour.

    Rows of partitions that a search would not probe count too, so this errs on the safe side.
    """
    if spec.codes == "FLAT":
        return np.zeros(near.true.shape)
    # Distances keep their digits in float32 when they are measured from amid the rows.
    middle = np.median(near.queries, axis=0).astype(np.float32) * (spec.metric != "dot")
    estimator = {"SQ": _sq, "PQ": _pq, "RQ": _rq}[spec.codes]
    queries, decode = estimator(near.queries, middle, spec, backend)
    points, biases = np.empty_like(near.rows), np.empty(len(near.rows), np.float32)

    def fill(start: int) -> None:
        some = slice(start, start + _BLOCK_ROWS)
        points[some], biases[some] = decode(near.rows[some])

    def rank(start: int) -> list[Any]:
        scores, found = backend.matmul(points, -2 * queries[start : start + _BLOCK_QUERIES].T), []
        scores += (biases * (spec.metric != "dot"))[:, None]
        own, true = (each[start : start + _BLOCK_QUERIES] for each in (near.own, near.true))
        scores[own[own >= 0], np.flatnonzero(own >= 0)] = np.inf
        limits = np.take_along_axis(scores, true.T, 0)
        if spec.codes == "RQ" and spec.num_bits != 1:
            asked = near.queries[start : start + _BLOCK_QUERIES]
            limits = np.maximum(
                limits, _lower_bounds(asked, near.rows[true], middle, spec, backend).T
            )
        rows, whose = np.divmod(np.flatnonzero(scores < limits.max(axis=0)), len(own))
        for query in range(len(own)):
            ahead = rows[whose == query]
            ahead = ahead[scores[ahead, query].argsort()]
            totals = np.append(0, near.weights[ahead].cumsum())
            found.append(totals[scores[ahead, query].searchsorted(limits[:, query])])
        return found

    list(backend.map(fill, range(0, len(points), _BLOCK_ROWS)))
    return np.concatenate([*backend.map(rank, range(0, len(queries), _BLOCK_QUERIES))])


# Each gives the queries, and a function from rows to points and biases. Lance's estimate then ranks
# rows as `bias - 2 * query . point` does. Under dot, the bias does not count.


def _sq(queries: Floats, middle: Floats, spec: IndexSpec, backend: Backend) -> tuple[Floats, Any]:
    assert spec.bounds is not None
    low, high = spec.bounds

    def rounded(rows: Floats) -> Floats:
        codes: Any = scalar_codes(backend, rows, low, high)
        values: Floats = codes * np.float32((high - low) / 255) + np.float32(low)
        return values

    def decode(rows: Floats) -> tuple[Floats, Any]:
        return (points := rounded(rows) - middle), backend.squared_lengths(points)

    return (queries if spec.metric == "dot" else rounded(queries) - middle), decode


def _pq(queries: Floats, middle: Floats, spec: IndexSpec, backend: Backend) -> tuple[Floats, Any]:
    assert spec.codebook is not None
    centroids, codebook = (part.astype(np.float32) for part in (spec.centroids, spec.codebook))
    centroids *= spec.metric != "dot"

    def decode(rows: Floats) -> tuple[Floats, Any]:
        labels = backend.nearest(rows, centroids[: 1 if spec.metric == "dot" else None])[:, 0]
        codes = backend._shaped_codes(
            rows, codebook, (centroids, labels), spec.shaping or Shaping()
        )
        words = codebook[np.arange(len(codebook)), codes]
        points = words.reshape(rows.shape) + (centroids[labels] - middle)
        return points, backend.squared_lengths(points)

    return queries - middle, decode


def _rq(queries: Floats, middle: Floats, spec: IndexSpec, backend: Backend) -> tuple[Floats, Any]:
    bits = spec.num_bits or 1
    centroids, flips = spec.centroids.astype(np.float32), rotation_flips(len(middle), spec.seed)
    quantizer = RaBitQ(backend, centroids, flips, bits)
    origins = quantizer.rotate(centroids - middle)

    def decode(rows: Floats) -> tuple[Floats, Any]:
        labels = backend.nearest(rows, centroids, dot=spec.metric == "dot")[:, 0]
        found, homes = quantizer.encode(rows, labels), origins[labels]
        scales = found.squares / np.where(found.of_codes[0] > 0, found.of_codes[0], np.inf)
        residuals = (found.codes - np.float32((2**bits - 1) / 2)) * scales[:, None]
        along = np.einsum("ij,ij->i", residuals, homes)
        if spec.metric == "dot":  # along the centroid, which has length 1, the estimate is exact
            return homes * (1 + found.along_centroid - along)[:, None] + residuals, 0 * along
        return homes + residuals, found.squares + backend.squared_lengths(homes) + 2 * along

    return quantizer.rotate(queries - middle), decode


def _lower_bounds(
    queries: Floats, true: Floats, middle: Floats, spec: IndexSpec, backend: Backend
) -> Floats:
    """Lance passes over a row if its first bits put it too far, which is now and then wrong."""
    rows, centroids = true.reshape(-1, len(middle)), spec.centroids.astype(np.float32)
    rotated, decode = _rq(queries, middle, replace(spec, num_bits=1), backend)
    points, biases = decode(rows)
    homes = centroids[backend.nearest(rows, centroids, dot=spec.metric == "dot")[:, 0]]
    shape = true.shape[:2]
    estimates = biases.reshape(shape) - 2 * np.einsum(
        "qd,qkd->qk", rotated, points.reshape(true.shape)
    )
    squares = backend.squared_lengths(rows - homes).reshape(shape)
    homes = homes.reshape(true.shape)
    if spec.metric == "dot":
        homes = homes * np.einsum("qd,qkd->qk", queries, homes)[..., None]
    offsets = np.linalg.norm(queries[:, None] - homes, axis=2)
    errors = 2 * _TRUSTED * CONFIDENCE * _TANGENT * np.sqrt(squares / (len(middle) - 1)) * offsets
    return np.asarray(estimates - errors, np.float32)
