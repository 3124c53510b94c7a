"""Drawing the rows of `aliquot sample`."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

import aliquot
from aliquot.backends import Stream
from aliquot.rows._reservoir import ReservoirState
from aliquot.sources import Batch, Source
from aliquot.sources._numbers import as_ids, as_numbers

_SAMPLER_FOR_ROLE = {"label": "stratified", "group": "group", "weight": "weighted"}

_SPARE_PARTS = 64  # These keep a very small sample from being merged after every batch.


class Request(NamedTuple):
    """The command's options that say what to draw. Either `size` or `rate` is given."""

    size: int | None
    rate: float | None
    sampler: str | None
    seed: int
    memory_limit: str | None
    registry: aliquot.Registry


def read_columns(
    source: Source, names_by_role: dict[str, str | None], memory_limit: str | None
) -> dict[str, Any]:
    """Read the whole of each column that has been given a role: label, group or weight."""
    columns: dict[str, Any] = {}
    for role, given_name in names_by_role.items():
        if given_name is None:
            continue
        (name,) = source.find(given_name)
        batches = source.narrow([name]).read(memory_limit)
        parts = [_as_table(batch).column(0).chunk(0) for batch in batches]
        parts = parts or [pa.array([], pa.float64())]
        if role == "weight":
            columns[role] = np.concatenate([as_numbers(part, name) for part in parts])
        else:
            columns[role] = as_ids(parts, name)
    return columns


def draw(source: Source, columns: dict[str, Any], request: Request) -> tuple[pa.Table, int]:
    """Return the sampled rows, and the number of rows that the source has."""
    size = request.size
    sampler = request.sampler
    n_rows = source.n_rows
    if columns:
        if sampler is None and len(columns) > 1:
            raise aliquot.InvalidValueError(
                "give one of --label, --group and --weight, or --sampler"
            )
        role = next(iter(columns))
        n_rows = len(columns[role])
        sampler = sampler or _SAMPLER_FOR_ROLE[role]

    if n_rows is None and size is not None and sampler in (None, "reservoir"):
        table, n_rows = _draw_in_one_pass(source, size, request)
    else:
        if n_rows is None:
            n_rows = sum(batch.shape[0] for batch in source.read(request.memory_limit))
        drawn = aliquot.sample(
            n_rows,
            None if size is None else min(size, n_rows),
            sampler or "uniform",
            request.seed,
            rate=request.rate,
            device=request.registry.backend("cpu"),
            registry=request.registry,
            **columns,
        ).indices
        table = _read_rows(source, drawn, n_rows, request)
    if size is not None and size > n_rows:
        message = f"there are only {n_rows:,} rows, so the sample is all of them"
        warnings.warn(message, aliquot.AliquotWarning, stacklevel=2)
    return table, n_rows


def _read_rows(source: Source, drawn: Any, n_rows: int, request: Request) -> pa.Table:
    """Return the rows whose numbers, in ascending order, are `drawn`."""
    parts = _no_rows(source)
    start = 0
    with request.registry.phase("sample") as phase:
        for batch in source.read(request.memory_limit):
            stop = start + batch.shape[0]
            low, high = np.searchsorted(drawn, [start, stop])
            parts.append(_take(batch, drawn[low:high] - start))
            phase.reach(stop / max(n_rows, 1))
            start = stop
    return _concatenate(parts)


def _draw_in_one_pass(source: Source, size: int, request: Request) -> tuple[pa.Table, int]:
    """Return a reservoir sample of a source whose length is not known, and that length.

    Every row that enters the reservoir is held, and those that have left it are dropped in bulk.
    """
    backend = request.registry.backend("cpu")
    reservoir = ReservoirState(size, Stream(request.seed, "reservoir"), backend)
    parts = _no_rows(source)
    row_numbers = [np.empty(0, np.int64)]  # These number the rows of `parts`.
    n_held = 0

    def rows_in_reservoir() -> pa.Table:
        positions = np.searchsorted(np.concatenate(row_numbers), reservoir.rows)
        return _concatenate(parts).take(positions)

    for batch in source.read(request.memory_limit):
        start = reservoir.seen
        entered = reservoir.offer(batch.shape[0])
        parts.append(_take(batch, entered - start))
        row_numbers.append(entered)
        n_held += len(entered)
        # Even an empty part takes memory, so the number of parts is bounded too.
        if n_held > 2 * size or len(parts) > size + _SPARE_PARTS:
            parts = [rows_in_reservoir()]
            row_numbers = [reservoir.rows]
            n_held = len(reservoir.rows)
    return rows_in_reservoir(), reservoir.seen


def _no_rows(source: Source) -> list[pa.Table]:
    """Return an empty table in a list, so that even a sample of no rows has its columns."""
    return [] if source.schema is None else [source.schema.empty_table()]


def _take(batch: Batch, rows: Any) -> pa.Table:
    return _as_table(batch.take(rows) if isinstance(batch, pa.RecordBatch) else batch[rows])


def _as_table(batch: Batch) -> pa.Table:
    if isinstance(batch, pa.RecordBatch):
        return pa.table(batch)
    values = np.asarray(batch)
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return pa.table({f"f{position}": column for position, column in enumerate(values.T)})


def _concatenate(parts: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(parts, promote_options="permissive") if parts else pa.table({})
