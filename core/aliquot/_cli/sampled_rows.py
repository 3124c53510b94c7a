"""Copying a sample of a source's rows to a file."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

import aliquot
from aliquot.backends import Stream
from aliquot.rows._reservoir import ReservoirState
from aliquot.sources import Batch, Source
from aliquot.sources._csv import Csv
from aliquot.sources._files import format_of


def draw(
    source: Source,
    size: int | None,
    rate: float | None,
    sampler: str | None,
    seed: int,
    memory_limit: str | None,
    registry: aliquot.Registry,
) -> tuple[pa.Table, int]:
    """Return the sampled rows, and how many the source has."""
    n_rows, backend = source.n_rows, registry.backend("cpu")
    parts = [] if source.schema is None else [source.schema.empty_table()]
    if n_rows is None and size is not None and sampler in (None, "reservoir"):
        reservoir = ReservoirState(size, Stream(seed, "reservoir"), backend)
        table, n_rows = _through_reservoir(source.read(memory_limit), reservoir, parts, size)
    else:
        if n_rows is None:
            n_rows = sum(batch.shape[0] for batch in source.read(memory_limit))
        options: dict[str, Any] = {"rate": rate, "device": backend, "registry": registry}
        wanted = None if size is None else min(size, n_rows)
        rows = aliquot.sample(n_rows, wanted, sampler or "uniform", seed, **options).indices
        start = 0
        with registry.phase("sample") as phase:
            for batch in source.read(memory_limit):
                low, high = np.searchsorted(rows, [start, start + batch.shape[0]])
                parts.append(_take(batch, rows[low:high] - start))
                phase.reach((start := start + batch.shape[0]) / n_rows)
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
        return pa.table(batch.take(rows))
    return pa.table({f"f{i}": column for i, column in enumerate(np.asarray(batch[rows]).T)})


def _joined(parts: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(parts, promote_options="permissive") if parts else pa.table({})


class _Text(Source):
    """A CSV file's cells as they are written, so that a sample changes none of them."""

    def __init__(self, csv: Csv) -> None:
        self._csv, self.names = csv, csv.names
        self.schema = pa.schema(dict.fromkeys(csv.names, pa.string()))

    def batches(self, rows: int) -> Iterator[Batch]:
        return (batch for _, _, batch in self._csv.text())


def writer_for(output: Path, source: Source) -> tuple[Source, Callable[[pa.Table, Path], None]]:
    """Return the source to sample, and the function that writes its rows in `output`'s format."""
    format = format_of(output.with_name("x" + output.suffix))
    if format not in ("parquet", "arrow", "csv"):
        raise aliquot.InvalidValueError(f"{output} must end in .parquet, .arrow, .csv or .tsv")
    csv = source if isinstance(source, Csv) else None

    def write(table: pa.Table, path: Path) -> None:
        if csv and format != "csv":
            table = pa.table({name: _typed(csv, name, table[name]) for name in table.schema.names})
        try:
            if format == "parquet":
                pyarrow.parquet.write_table(table, path)
            elif format == "arrow":
                with pa.ipc.new_file(path, table.schema) as file:
                    file.write(table.unify_dictionaries())
            else:
                usual = csv.layout.delimiter if csv else ","
                delimiter = "\t" if output.suffix.lower() == ".tsv" else usual
                pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(delimiter=delimiter))
        except pa.ArrowException as error:
            raise aliquot.InvalidValueError(f"cannot write {output}: {error}") from error

    return (_Text(csv) if csv else source), write


def _typed(csv: Csv, name: str, cells: pa.ChunkedArray) -> Any:
    """Return text as the values that it spells, where that loses nothing."""
    with suppress(pa.ArrowInvalid, aliquot.AliquotError):
        if pc.all(pc.match_substring_regex(cells, r"^-?\d+$")).as_py():
            whole = cells.cast(pa.int64())
            return whole if whole.cast(pa.string()).equals(cells) else cells  # 007 is a name
        narrowed = csv.narrow([name])
        assert isinstance(narrowed, Csv)
        return narrowed.parse(pa.record_batch({name: cells.combine_chunks()}))[name]
    return cells
