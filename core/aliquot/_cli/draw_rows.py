"""Drawing the rows of `aliquot sample`."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import aliquot
from aliquot.backends import Stream
from aliquot.rows._reservoir import ReservoirState
from aliquot.sources import Batch, Source, as_ids, as_numbers

_SAMPLERS = {"label": "stratified", "group": "group", "weight": "weighted"}


def read_columns(source: Source, named: dict[str, Any], memory_limit: str | None) -> dict[str, Any]:
    """Return the columns that a sampler is to read, whole, by their roles."""
    columns = {}
    for role, (name,) in ((role, source.find(n)) for role, n in named.items() if n is not None):
        parts = [
            _take(batch, None)[0].chunk(0) for batch in source.narrow([name]).read(memory_limit)
        ]
        parts = parts or [pa.array([], pa.float64())]
        is_weight = role == "weight"
        columns[role] = (
            np.concatenate([as_numbers(p, name) for p in parts])
            if is_weight
            else as_ids(parts, name)
        )
    return columns


def draw(
    source: Source,
    columns: dict[str, Any],
    size: int | None,
    rate: float | None,
    sampler: str | None,
    seed: int,
    memory_limit: str | None,
    registry: aliquot.Registry,
) -> tuple[pa.Table, int]:
    """Return the sampled rows, and how many the source has."""
    n_rows, backend = source.n_rows, registry.backend("cpu")
    if columns:
        if sampler is None and len(columns) > 1:
            raise aliquot.InvalidValueError(
                "give one of --label, --group and --weight, or --sampler"
            )
        role = next(iter(columns))
        n_rows, sampler = len(columns[role]), sampler or _SAMPLERS[role]
    parts = [] if source.schema is None else [source.schema.empty_table()]
    if n_rows is None and size is not None and sampler in (None, "reservoir"):
        reservoir = ReservoirState(size, Stream(seed, "reservoir"), backend)
        table, n_rows = _through_reservoir(source.read(memory_limit), reservoir, parts, size)
    else:
        if n_rows is None:
            n_rows = sum(batch.shape[0] for batch in source.read(memory_limit))
        options: dict[str, Any] = {"rate": rate, "device": backend, "registry": registry, **columns}
        wanted = None if size is None else min(size, n_rows)
        rows = aliquot.sample(n_rows, wanted, sampler or "uniform", seed, **options).indices
        start = 0
        with registry.phase("sample") as phase:
            for batch in source.read(memory_limit):
                low, high = np.searchsorted(rows, [start, start + batch.shape[0]])
                parts.append(_take(batch, rows[low:high] - start))
                phase.reach((start := start + batch.shape[0]) / max(n_rows, 1))
        table = _joined(parts)
    if size is not None and size > n_rows:
        message = f"there are only {n_rows:,} rows, so the sample is all of them"
        warnings.warn(message, aliquot.AliquotWarning, stacklevel=2)
    return table, n_rows


def _through_reservoir(
    batches: Iterator[Batch], reservoir: ReservoirState, parts: list[pa.Table], size: int
) -> tuple[pa.Table, int]:
    numbers, held = [np.empty(0, np.int64)], 0

    def pruned() -> pa.Table:
        return _joined(parts).take(np.searchsorted(np.concatenate(numbers), reservoir.rows))

    for batch in batches:
        start = reservoir.seen
        numbers.append(reservoir.offer(batch.shape[0]))
        parts.append(_take(batch, numbers[-1] - start))
        if (held := held + len(numbers[-1])) > 2 * size or len(parts) > size + 64:
            parts, numbers, held = [pruned()], [reservoir.rows], len(reservoir.rows)
    return pruned(), reservoir.seen


def _take(batch: Batch, rows: Any) -> pa.Table:
    if isinstance(batch, pa.RecordBatch):
        return pa.table(batch if rows is None else batch.take(rows))
    values = np.asarray(batch if rows is None else batch[rows])
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return pa.table({f"f{i}": column for i, column in enumerate(values.T)})


def _joined(parts: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(parts, promote_options="permissive") if parts else pa.table({})
