"""The contract of a row sampler."""

import threading
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidValueError, check_rate
from aliquot._plugins.registry import Registry
from aliquot.backends import Array
from aliquot.rows import Block, Request, RowSampler, Sample, SamplerLike, as_sampler, draw
from aliquot.rows._protocol import COLUMNS, with_optional_columns
from aliquot.testing._assertions import require, require_mean, require_rates

_ROWS = 200
_SEEDS = 500
_REPEATED_SEEDS = 3  # the first seeds are also drawn again, in blocks and on workers
_STEPS = 9
_MIN_EXPECTED_HITS = 20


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
    is_function = callable(sampler)
    sampler = as_sampler(sampler, registry)
    backend = (registry or Registry.default()).backend("cpu")
    table = _make_table(COLUMNS if is_function else sampler.needs)
    size = round(rate * _ROWS)
    request = Request(_ROWS, size, size / _ROWS, seed=0, step=0, backend=backend, blocks=[table])

    # For each seed, this has the weight of each row that was drawn, and 0 for every other row.
    weights = np.zeros((_SEEDS, _ROWS))
    for seed in range(_SEEDS):
        sample = _sample_whole_table(sampler, replace(request, seed=seed))
        _check_well_formed(sample)
        weights[seed, sample.indices] = sample.weights

    for seed in range(_REPEATED_SEEDS):
        _check_repeatable(sampler, replace(request, seed=seed), np.flatnonzero(weights[seed]))
    of_no_rows = draw(sampler, table.part(0, 0), backend, rate=rate)
    require(not len(of_no_rows), "a table of no rows must give an empty sample")
    if (weights > 1).any():  # a sampler that leaves nothing to chance gives only weights of 1
        _check_varies(sampler, request, weights)
    if "rate" in sampler.needs:
        require_mean(np.count_nonzero(weights, axis=1), size, "the sample's size")
    _check_weights(weights, every_row)


def _make_table(needs: Collection[str]) -> Block:
    """Return the test table, with just the columns that a sampler with these needs may read."""
    rng = np.random.default_rng(0)
    columns = {
        "label": rng.choice(3, _ROWS, p=[0.6, 0.3, 0.1]),
        "group": np.arange(_ROWS) // 4,
        "weight": rng.uniform(0.5, 4, _ROWS),
        "grad": rng.normal(size=_ROWS),
        "hess": rng.uniform(0.5, 1, _ROWS),
    }
    wanted = columns.keys() & with_optional_columns(needs)
    return Block(0, _ROWS, **{name: columns[name] for name in wanted})


def _sample_whole_table(sampler: RowSampler, request: Request) -> Sample:
    (table,) = request.blocks
    select = sampler.plan(request)
    return select(table)


def _check_well_formed(sample: Sample) -> None:
    for field, dtype in ("indices", "int64"), ("weights", "float64"):
        array = getattr(sample, field, None)
        require(
            str(getattr(array, "dtype", None)) == dtype,
            "a plan must give a Sample of int64 and float64 arrays",
        )
    rows = sample.indices
    weights = sample.weights
    require(((rows >= 0) & (rows < _ROWS)).all(), "rows must lie inside the block")
    require((np.diff(rows) > 0).all(), "indices must ascend, with no repeats")
    require(weights.shape == (len(sample),), "there must be a weight for each index")
    require((np.isfinite(weights) & (weights > 0)).all(), "weights must be above 0")


def _check_repeatable(sampler: RowSampler, request: Request, expected: Array) -> None:
    """Check that the request gives the rows `expected` again: whole, in blocks and on workers."""
    again = _sample_whole_table(sampler, request).indices
    require(np.array_equal(again, expected), "the same seed and step must give the same rows")

    # One block has a single row, one has none, and one edge moves with the seed.
    (table,) = request.blocks
    edges = [0, 1, 1, 62, 130 + request.seed, _ROWS]
    blocks = [table.part(start, stop) for start, stop in pairwise(edges)]
    select = sampler.plan(replace(request, blocks=blocks))
    last_block_first = [select(block).indices for block in reversed(blocks)]
    in_blocks = np.concatenate(last_block_first[::-1])
    require(np.array_equal(in_blocks, expected), "a row's fate must not depend on its block")

    on_workers = _sample_on_workers(sampler, request, blocks)
    require(np.array_equal(on_workers, expected), "a row's fate must not depend on its worker")


def _check_varies(sampler: RowSampler, request: Request, weights: NDArray[np.float64]) -> None:
    """Check that the sample depends on both the step and the seed."""
    samples = set()
    for step in range(_STEPS):
        rows = _sample_whole_table(sampler, replace(request, step=step)).indices
        samples.add(rows.tobytes())
    require(len(samples) > 1, "another step must give other rows")
    require((weights != weights[0]).any(), "another seed must give other rows")


def _check_weights(weights: NDArray[np.float64], every_row: bool) -> None:
    """Check that each row is drawn as often as its weight claims, so that sums are unbiased."""
    hits = np.count_nonzero(weights, axis=0)
    claimed = hits / np.maximum(weights.sum(axis=0), 1e-300)  # one over a row's mean weight
    require_rates(hits, _SEEDS, claimed, "going by its weight, row")
    # These rows are all but sure to be drawn, so leaving out undrawn rows adds no bias.
    is_common = claimed * _SEEDS >= _MIN_EXPECTED_HITS
    estimated_counts = weights[:, is_common].sum(axis=1)
    require_mean(estimated_counts, is_common.sum(), "by the weights, the count of rows")
    if every_row:
        n_never_drawn = np.count_nonzero(hits == 0)
        require(n_never_drawn <= _ROWS // 20, f"{n_never_drawn} rows are never drawn")


def _sample_on_workers(sampler: RowSampler, request: Request, blocks: list[Block]) -> Array:
    """Return the rows drawn by a thread for each block, which knows only what is exchanged."""
    barrier = threading.Barrier(len(blocks), timeout=10)
    posted: list[list[Array]] = [[] for _ in blocks]

    def work(rank: int) -> Array:
        def exchange(own_arrays: list[Array]) -> list[Array]:
            posted[rank] = own_arrays
            barrier.wait()
            gathered = [array for arrays in posted for array in arrays]
            barrier.wait()  # so that no worker posts again before all have read
            return gathered

        select = sampler.plan(replace(request, blocks=[blocks[rank]], exchange=exchange))
        return select(blocks[rank]).indices

    try:
        with ThreadPoolExecutor(len(blocks)) as pool:
            return np.concatenate(list(pool.map(work, range(len(blocks)))))
    except Exception as error:
        message = f"every worker, even one with no rows, must plan: {error!r}"
        raise AssertionError(message) from error
