"""The contract of a source."""

import pickle
from collections.abc import Iterable
from typing import Any

import pyarrow.compute as pc

from aliquot._errors import InvalidTypeError
from aliquot._plugins.registry import Registry
from aliquot.backends import Backend
from aliquot.sources import Batch, Source, open_source
from aliquot.sources._numbers import holds_numbers
from aliquot.testing._assertions import require

Columns = dict[str, list[str]]
"""Every value of each column, as text, in which NaN equals itself."""

_BATCH_ROWS = 1000


def check_source(data: Any, *, registry: Registry | None = None) -> None:
    """Check that a small source has the rows and columns that it says, however it is read.

    `data` is a `Source`, or anything that a plugin makes one of.
    """
    source = open_source(data, registry=registry)
    names = list(source.names)
    expected = _read(source)
    n_rows = len(expected[names[0]])
    require(source.n_rows in (None, n_rows), f"n_rows is {source.n_rows}, but {n_rows} were read")
    if not source.repeatable:
        return
    for batch_rows in 7, _BATCH_ROWS:
        require(_read(source, batch_rows) == expected, "a source must give the same rows again")

    chosen = names[::-2]  # every other column, in reverse order
    narrowed = source.narrow(chosen)
    expected = {name: expected[name] for name in chosen}
    require(list(narrowed.names) == chosen, "narrow must give the columns in the order asked")
    require(_read(narrowed) == expected, "narrow must keep the values")
    if source.schema is not None:
        _check_filter(source, chosen)
    _check_split(narrowed, expected)


def _check_filter(source: Source, chosen: list[str]) -> None:
    """Check that a filter which no row passes gives no rows, even if its column is not chosen."""
    field = pc.field(source.names[0])
    filtered = source.narrow(chosen, field.is_null() & field.is_valid())
    require(not _read(filtered)[chosen[0]], "narrow must apply its filter")


def _check_split(source: Source, expected: Columns) -> None:
    """Check the parts that workers would be sent, unless the source declines to be split."""
    try:
        parts = [pickle.loads(pickle.dumps(part)) for part in source.split()]
    except InvalidTypeError:
        return
    batches = (batch for part in parts for batch in part.batches(_BATCH_ROWS))
    joined = _as_text(source, batches)
    require(joined == expected, "the parts of split must hold every row once, in order")


def _read(source: Source, batch_rows: int = _BATCH_ROWS) -> Columns:
    return _as_text(source, source.batches(batch_rows))


def _as_text(source: Source, batches: Iterable[Batch]) -> Columns:
    """Check that each batch fits the source's description, and return the values of them all."""
    columns: Columns = {name: [] for name in source.names}
    for batch in batches:
        _check_batch(source, batch)
        for texts, values in zip(columns.values(), _column_values(batch), strict=True):
            texts.extend(map(repr, values))
    return columns


def _check_batch(source: Source, batch: Batch) -> None:
    require(hasattr(batch, "shape"), f"a batch must be an array or Arrow's, not {type(batch)}")
    require(
        hasattr(batch, "schema") == (source.schema is not None),
        "a source must have a schema if its batches are Arrow's, and otherwise none",
    )
    require(batch.shape[1] == len(source.names), "each batch must have a column for each name")
    if source.schema is not None:
        require(batch.schema.names == list(source.names), "each batch must have the source's names")
        numeric_in_batch = [holds_numbers(dtype) for dtype in batch.schema.types]
        numeric_in_source = [holds_numbers(dtype) for dtype in source.schema.types]
        require(
            numeric_in_batch == numeric_in_source,
            "a batch must have numbers in just the columns where the source's schema has",
        )


def _column_values(batch: Batch) -> list[list[Any]]:
    """Return each column of a table, a sparse matrix or an array as a list."""
    if hasattr(batch, "schema"):
        return [column.to_pylist() for column in batch.columns]
    dense = batch.toarray() if hasattr(batch, "toarray") else Backend().to_host(batch)
    columns: list[list[Any]] = dense.T.tolist()
    return columns
