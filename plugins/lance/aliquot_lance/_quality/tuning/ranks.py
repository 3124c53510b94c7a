"""What a quantizer costs in recall: where its estimated distances rank each true neighbour."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot._indexes import fit_shaping
from aliquot.backends import Backend
from aliquot_lance._build.sq_range import sq_range
from aliquot_lance._quality.tuning.estimates import Estimator, estimator_for, rq_lower_bounds
from aliquot_lance._quality.tuning.neighbours import Floats, Neighbours
from aliquot_lance._quality.tuning.quantizer import Quantizer
from aliquot_lance._segments.spec import IndexSpec
from aliquot_lance._tables.reader import VectorReader

Ranks = NDArray[np.float64]
"""For each query and each of its true neighbours, the number of rows that are ranked before it."""

_QUERIES_PER_BLOCK = 64
_ROWS_PER_BLOCK = 8192
_PQ_TRAINING_ROWS = 16_384


def train_quantizer(
    quantizer: Quantizer,
    centroids: NDArray[Any],
    neighbours: Neighbours,
    reader: VectorReader,
    seed: int,
) -> IndexSpec:
    """Return the spec of an index with these centroids, and with codes trained on the sample."""
    backend = reader.backend
    index_type = f"IVF_{quantizer.kind}"
    spec = IndexSpec(
        "", index_type, reader.metric, centroids, num_bits=quantizer.num_bits, seed=seed
    )
    if quantizer.kind == "SQ":
        return replace(spec, bounds=sq_range(neighbours.sample(), reader.metric, backend))
    if quantizer.num_sub_vectors:
        is_dot = reader.metric == "dot"
        rows = neighbours.sample(_PQ_TRAINING_ROWS)
        trained = aliquot.cluster.train_pq(
            rows,
            quantizer.num_sub_vectors,
            centroids=None if is_dot else centroids,
            adapt_centroids=False,
            keep_variance=not is_dot,
            seed=seed,
            device=backend,
        )
        shaping = fit_shaping(backend, rows, trained.codebook, trained.centroids)
        return replace(spec, codebook=trained.codebook, shaping=shaping)
    return spec


def exact_ranks(neighbours: Neighbours) -> Ranks:
    """Return the ranks of a search with exact distances, which loses no neighbour."""
    return np.zeros(neighbours.true_positions.shape)


def true_neighbour_ranks(neighbours: Neighbours, spec: IndexSpec, backend: Backend) -> Ranks:
    """Return how many of the table's rows have a lower estimate than each true neighbour.

    Rows in partitions that a search would not probe count too, so this errs on the safe side.
    """
    if spec.codes == "FLAT":
        return exact_ranks(neighbours)
    is_dot = spec.metric == "dot"
    if is_dot:
        origin = np.zeros(neighbours.queries.shape[1], np.float32)
    else:
        origin = np.median(neighbours.queries, axis=0).astype(np.float32)
    estimator = estimator_for(neighbours.queries, origin, spec, backend)
    points, biases = _reconstruct_all(estimator, neighbours.rows, backend)

    def rank_block(start: int) -> list[Ranks]:
        block = slice(start, start + _QUERIES_PER_BLOCK)
        scores = backend.matmul(points, -2 * estimator.queries[block].T)  # (rows, queries)
        if not is_dot:
            scores += biases[:, None]
        own_positions = neighbours.own_positions[block]
        drawn = np.flatnonzero(own_positions >= 0)
        scores[own_positions[drawn], drawn] = np.inf

        true_positions = neighbours.true_positions[block]
        thresholds = np.take_along_axis(scores, true_positions.T, 0)
        if spec.codes == "RQ" and spec.num_bits != 1:
            bounds = rq_lower_bounds(
                neighbours.queries[block], neighbours.rows[true_positions], origin, spec, backend
            )
            thresholds = np.maximum(thresholds, bounds.T)
        return _weights_below(thresholds, scores, neighbours.weights)

    starts = range(0, len(neighbours.queries), _QUERIES_PER_BLOCK)
    return np.concatenate(list(backend.map(rank_block, starts)))


def _reconstruct_all(estimator: Estimator, rows: Floats, backend: Backend) -> tuple[Floats, Floats]:
    """Return the point and the bias of every row, computed in blocks on the backend's threads."""
    points = np.empty_like(rows)
    biases = np.empty(len(rows), np.float32)

    def fill(start: int) -> None:
        block = slice(start, start + _ROWS_PER_BLOCK)
        points[block], biases[block] = estimator.reconstruct(rows[block])

    list(backend.map(fill, range(0, len(rows), _ROWS_PER_BLOCK)))
    return points, biases


def _weights_below(thresholds: Floats, scores: Floats, weights: NDArray[np.float64]) -> list[Ranks]:
    """Return, for each query, the total weight of the rows that score below each threshold.

    `thresholds` has shape `(k, queries)`, and `scores` has shape `(rows, queries)`. Only the rows
    below a query's highest threshold are sorted.
    """
    n_queries = scores.shape[1]
    rows, queries = np.divmod(np.flatnonzero(scores < thresholds.max(axis=0)), n_queries)
    totals = []
    for query in range(n_queries):
        ahead = rows[queries == query]
        ahead = ahead[scores[ahead, query].argsort()]
        cumulative_weights = np.append(0, weights[ahead].cumsum())
        n_below = scores[ahead, query].searchsorted(thresholds[:, query])
        totals.append(cumulative_weights[n_below])
    return totals
