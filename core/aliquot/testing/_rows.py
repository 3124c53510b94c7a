"""The contract of a row sampler."""

import threading
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import numpy as np

from aliquot._errors import InvalidValueError, check_rate
from aliquot._plugins.registry import Registry
from aliquot.backends import Array
from aliquot.rows import Block, Request, RowSampler, Sample, SamplerLike, as_sampler, draw
from aliquot.rows._protocol import COLUMNS
from aliquot.testing._assertions import require, require_mean, require_rates

_ROWS, _SEEDS = 200, 500


def check_row_sampler(
    sampler: SamplerLike,
    rate: float = 0.25,
    *,
    every_row: bool = True,
    registry: Registry | None = None,
) -> None:
    """Check bounds, order, repeatability, that blocks and workers leave no trace, and the rates.

    The table has 200 rows, and the columns that the sampler `needs`; a function gets them all.
    `every_row=False` allows rows that are never drawn, and that sums therefore miss.
    """
    if not 0.05 <= check_rate("rate", rate) <= 0.95:
        raise InvalidValueError(f"200 rows can test a rate from 0.05 to 0.95, not {rate}")
    chosen, backend = as_sampler(sampler, registry), (registry or Registry.default()).backend("cpu")
    table = _table(COLUMNS if callable(sampler) else chosen.needs)
    request = Request(
        _ROWS, round(rate * _ROWS), round(rate * _ROWS) / _ROWS, 0, 0, backend, [table]
    )

    weights = np.zeros((_SEEDS, _ROWS))
    for seed, row in enumerate(weights):
        drawn = _checked(chosen.plan(replace(request, seed=seed))(table))
        row[drawn.indices] = drawn.weights
    for seed, expected in enumerate(map(np.flatnonzero, weights[:3])):
        again = chosen.plan(seeded := replace(request, seed=seed))(table).indices
        require(np.array_equal(again, expected), "the same seed and step must give the same rows")
        blocks = [table.part(*ends) for ends in pairwise([0, 1, 1, 62, 130 + seed, _ROWS])]
        select = chosen.plan(replace(seeded, blocks=blocks))
        parts = np.concatenate([select(block).indices for block in reversed(blocks)][::-1])
        require(np.array_equal(parts, expected), "a row's fate must not depend on its block")
        shared = _on_workers(chosen, seeded, blocks)
        require(np.array_equal(shared, expected), "a row's fate must not depend on its worker")
    require(not len(draw(chosen, table.part(0, 0), backend, rate=rate)), "no rows must give none")

    hits = np.count_nonzero(weights, axis=0)
    if (weights > 1).any():
        steps = (chosen.plan(replace(request, step=step))(table).indices for step in range(9))
        require(len({rows.tobytes() for rows in steps}) > 1, "another step must give other rows")
        require((weights != weights[0]).any(), "another seed must give other rows")
    if "rate" in chosen.needs:
        require_mean(np.count_nonzero(weights, axis=1), request.size or 0, "the sample's size")
    chances = hits / np.maximum(weights.sum(axis=0), 1e-300)
    require_rates(hits, _SEEDS, chances, "going by its weight, row")
    often = chances * _SEEDS >= 20  # so surely drawn, and not chosen for having been
    require_mean(weights[:, often].sum(axis=1), often.sum(), "by the weights, the count of rows")
    never = np.count_nonzero(hits == 0)
    require(never <= _ROWS // 20 or not every_row, f"{never} rows are never drawn")


def _table(columns: Collection[str]) -> Block:
    rng = np.random.default_rng(0)
    every = {
        "label": rng.choice(3, _ROWS, p=[0.6, 0.3, 0.1]),
        "group": np.arange(_ROWS) // 4,
        "weight": rng.uniform(0.5, 4, _ROWS),
        "grad": rng.normal(size=_ROWS),
        "hess": rng.uniform(0.5, 1, _ROWS),
    }
    wanted = {*columns, *["hess"] * ("grad" in columns)}
    return Block(0, _ROWS, **{name: every[name] for name in every.keys() & wanted})


def _checked(drawn: Sample) -> Sample:
    rows, weights = (getattr(drawn, name, None) for name in ("indices", "weights"))
    kinds = [str(getattr(array, "dtype", None)) for array in (rows, weights)]
    require(kinds == ["int64", "float64"], "it must give a Sample of int64 and float64 arrays")
    require(
        ((drawn.indices >= 0) & (drawn.indices < _ROWS)).all(), "rows must lie inside the block"
    )
    require((np.diff(drawn.indices) > 0).all(), "indices must ascend, with no repeats")
    require(drawn.weights.shape == (len(drawn),), "there must be a weight for each index")
    require((np.isfinite(drawn.weights) & (drawn.weights > 0)).all(), "weights must be above 0")
    return drawn


def _on_workers(sampler: RowSampler, request: Request, blocks: list[Block]) -> Array:
    """Return the sample that a thread for each block draws, knowing only what is exchanged."""
    barrier = threading.Barrier(len(blocks), timeout=10)
    posted: list[list[Array]] = [[] for _ in blocks]

    def work(rank: int) -> Array:
        def exchange(arrays: list[Array]) -> list[Array]:
            posted[rank] = arrays
            barrier.wait()
            gathered = [array for arrays in posted for array in arrays]
            barrier.wait()
            return gathered

        plan = sampler.plan(replace(request, blocks=[blocks[rank]], exchange=exchange))
        return plan(blocks[rank]).indices

    try:
        with ThreadPoolExecutor(len(blocks)) as pool:
            return np.concatenate(list(pool.map(work, range(len(blocks)))))
    except Exception as error:
        raise AssertionError(
            f"every worker, even one with no rows, must plan: {error!r}"
        ) from error
