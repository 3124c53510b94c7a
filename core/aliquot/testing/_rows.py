"""The contract of a row sampler."""

from itertools import pairwise

import numpy as np

from aliquot._registry import Registry
from aliquot.backends import Backend
from aliquot.rows import Block, Request, SamplerLike, as_sampler, draw
from aliquot.testing._verdicts import require, require_mean, require_rates

_ROWS, _STEPS = 200, 500


def check_row_sampler(
    sampler: SamplerLike, rate: float = 0.25, *, registry: Registry | None = None
) -> None:
    """Check bounds, order, repeatability, that blocks leave no trace, and inclusion rates.

    The table has 200 rows, and every column that a block may have.
    """
    chosen, backend = as_sampler(sampler, registry), (registry or Registry.default()).backend("cpu")
    rng = np.random.default_rng(0)
    table = Block(
        0,
        _ROWS,
        label=rng.choice(3, _ROWS, p=[0.6, 0.3, 0.1]),
        group=np.arange(_ROWS) // 4,
        weight=rng.uniform(0.5, 4, _ROWS),
        grad=rng.normal(size=_ROWS),
        hess=rng.uniform(0.5, 1, _ROWS),
    )
    weights = np.zeros((_STEPS, _ROWS))
    for step, row in enumerate(weights):
        drawn = chosen.plan(_request(rate, step, [table], backend))(table)
        rows = drawn.indices
        require(rows.dtype == np.int64 and rows.ndim == 1, "indices must be a list of int64")
        require(((rows >= 0) & (rows < _ROWS)).all(), "indices must lie inside the block")
        require((np.diff(rows) > 0).all(), "indices must ascend, with no repeats")
        require(drawn.weights.shape == rows.shape, "there must be a weight for each index")
        require((np.isfinite(drawn.weights) & (drawn.weights > 0)).all(), "weights must be above 0")
        row[rows] = drawn.weights
    for step in range(3):
        again = draw(chosen, table, backend, rate=rate, step=step).indices
        expected = np.flatnonzero(weights[step])
        require(np.array_equal(again, expected), "the same seed and step must give the same rows")
        blocks = [table.part(*ends) for ends in pairwise([0, 1, 1, 62, 130 + step, _ROWS])]
        select = chosen.plan(_request(rate, step, blocks, backend))
        parts = np.concatenate([select(block).indices for block in reversed(blocks)][::-1])
        require(np.array_equal(parts, expected), "a row's fate must not depend on its block")
    require(not len(draw(chosen, table.part(0, 0), backend, rate=rate)), "no rows must give none")

    hits = np.count_nonzero(weights, axis=0)
    require(hits.any(), "it never draws a row")
    chances = hits / np.maximum(weights.sum(axis=0), 1e-300)
    require_rates(hits, _STEPS, chances, "going by its weight, row")
    often = chances * _STEPS >= 20  # so surely drawn, and not chosen for having been
    require_mean(weights[:, often].sum(axis=1), often.sum(), "the count of rows")


def _request(rate: float, step: int, blocks: list[Block], backend: Backend) -> Request:
    return Request(_ROWS, round(rate * _ROWS), rate, 0, step, backend, blocks)
