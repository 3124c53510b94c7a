"""Moving centroids by gradient descent, so that queries rank their neighbours' partitions first.

`backends/_ranking.py` has the loss. A `CostModel` says what it costs a query to probe a partition.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from aliquot.backends import Array, Backend, Stream
from aliquot.backends._ranking import Partitions
from aliquot.cluster._inputs import unit_length

NEIGHBOURS = 10  # the neighbours of each query
BYTES_PER_CENTROID = 6 << 10  # the memory of a step's scores

_DRAWN_NEIGHBOURS = 2  # the neighbours of a query that one step uses
_BATCH_QUERIES = 256  # the queries of one step
_STEP_SIZE = 0.1  # the first step's length, as a share of the gap to the nearest centroid
_MEMORY_STEPS = 10  # steps that running means last for
_PART_VALUES = 1 << 21  # the values that are labelled at once


@dataclass(frozen=True)
class Space:
    """Rows and queries, picked by number. They and all `points` are measured from `middle`."""

    backend: Backend
    rows: Array
    queries: Array
    """The queries may be `rows` itself."""
    middle: Array
    dot: bool
    counted: Array
    """The rows that the partitions' sizes are estimated from."""

    def vectors(self, matrix: Array, picks: Array) -> Array:
        """Return the picked rows of `matrix`, measured from the middle."""
        zeros = self.backend.xp.zeros((picks.size, 1), np.int32)
        return self.backend.residuals(matrix, picks.reshape(-1), zeros, self.middle[None, None])

    def bias(self, points: Array) -> Array:
        """Return what is taken from an inner product to give the score of a partition."""
        factor = 0 if self.dot else 0.5
        return (self.backend.squared_lengths(points) * factor).astype(np.float32)

    def labels(self, picks: Array, points: Array) -> Array:
        """Return the partition of each picked row."""
        step = max(_PART_VALUES // self.rows.shape[1], 256)
        parts = (self.vectors(self.rows, picks[i : i + step]) for i in range(0, len(picks), step))
        found = [self.backend.nearest(part, points, dot=self.dot)[:, 0] for part in parts]
        return self.backend.xp.concatenate(found)

    def shares(self, points: Array) -> Array:
        """Return the fraction of the rows in each partition."""
        labels = self.labels(self.counted, points)
        return self.backend.xp.bincount(labels, minlength=len(points)) / len(labels)


class Examples(NamedTuple):
    """What is trained on, as numbers in a `Space`."""

    queries: Array
    neighbours: Array
    """The rows nearest each query: `(len(queries), NEIGHBOURS)`."""
    others: Array
    """Rows that stand for all the rest."""


class CostModel(Protocol):
    """What a query pays to probe a partition, given each partition's share of the rows."""

    def costs(self, shares: Array) -> Array:
        """Return the cost of probing each partition. The costs add up to 1."""

    def share_gradient(self, cost_gradient: Array, shares: Array) -> Array:
        """Turn the loss's derivative by the costs into that by the shares."""

    def after_step(self, points: Array, shares: Array) -> None:
        """Adapt the costs to the centroids and shares that a step has given."""


def descend(
    space: Space,
    points: Array,
    examples: Examples,
    cost_model: CostModel,
    steps: int,
    stream: Stream,
) -> Array:
    """Return the points after RMSProp, with one scale for each, in steps that shrink to zero."""
    backend = space.backend
    xp = backend.xp
    nearest_others = backend.nearest(points, points, 2)[:, 1]
    gaps = backend.squared_lengths(points - points[nearest_others])
    shares = space.shares(points)
    prices = xp.zeros(len(points))
    squares = xp.zeros(len(points))
    for step in range(steps):
        batch = _draw_batch(space, examples, stream, step)
        costs = cost_model.costs(shares).astype(np.float32)
        partitions = Partitions(points, space.bias(points), costs, prices.astype(np.float32))
        gradient, new_shares, cost_gradient = _gradient(space, batch, partitions)
        memory = min(step + 1, _MEMORY_STEPS)
        shares += (new_shares - shares) / _MEMORY_STEPS  # these alone start from a good estimate
        prices += (cost_model.share_gradient(cost_gradient, shares) - prices) / memory
        squares += (backend.squared_lengths(gradient) - squares) / memory
        rates = (
            _STEP_SIZE * (1 - step / steps) * xp.sqrt(gaps / xp.where(squares > 0, squares, np.inf))
        )
        points = points - gradient * rates.astype(np.float32)[:, None]
        if space.dot:
            points = unit_length(points, backend)
        cost_model.after_step(points, shares)
    return points


def _draw_batch(space: Space, examples: Examples, stream: Stream, step: int) -> Array:
    """Return `(groups, n, dim)`: `n` queries, then some neighbours of each, then random rows."""
    backend = space.backend
    counts = [len(examples.queries)] + [NEIGHBOURS] * _DRAWN_NEIGHBOURS + [len(examples.others)]
    bounds = backend.to_device(np.repeat(counts, _BATCH_QUERIES))
    positions = step * len(bounds) + backend.xp.arange(len(bounds))
    drawn = backend.random_integers(stream, positions, bounds).reshape(-1, _BATCH_QUERIES)
    parts = [
        space.vectors(space.queries, examples.queries[drawn[:1]]),
        space.vectors(space.rows, examples.neighbours[drawn[:1], drawn[1:-1]]),
        space.vectors(space.rows, examples.others[drawn[-1:]]),
    ]
    return backend.xp.concatenate(parts).reshape(*drawn.shape, -1)


def _gradient(space: Space, batch: Array, partitions: Partitions) -> tuple[Array, Array, Array]:
    """Return the gradient by the points, the batch's shares, and the derivative by the costs."""
    backend = space.backend
    lengths = backend.squared_lengths(batch.reshape(-1, batch.shape[2])).reshape(batch.shape[:2])
    if space.dot:
        # A centroid is a direction. Infinite lengths turn off the loss's term for distance.
        lengths += np.inf
    gradient, by_bias, shares, cost_gradient = backend._ranking_gradient(
        batch, lengths, partitions, _DRAWN_NEIGHBOURS, space.queries is space.rows
    )
    # Under dot a point keeps its length, so the gradient along it is removed. Otherwise the bias is
    # half the point's squared length, so the gradient by the bias acts along the point.
    along = -backend.xp.einsum("kd,kd->k", gradient, partitions.points) if space.dot else by_bias
    gradient += along[:, None] * partitions.points
    return gradient, shares, cost_gradient
