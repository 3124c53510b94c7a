"""The contract of a source."""

import pickle
from collections.abc import Iterable
from typing import Any

import pyarrow.compute as pc

from aliquot._errors import InvalidTypeError
from aliquot._plugins.registry import Registry
from aliquot.backends import Backend
from aliquot.sources import Batch, Source, holds_numbers, open_source
from aliquot.testing._assertions import require

Columns = dict[str, list[str]]


def check_source(data: Any, *, registry: Registry | None = None) -> None:
    """Check that a small source has the rows and columns that it says, however it is read.

    `data` is a `Source`, or anything that a plugin makes one of.
    """
    source = open_source(data, registry=registry)
    names, first = list(source.names), _cells(source, source.batches(1000))
    n_rows = len(first[names[0]])
    require(source.n_rows in (None, n_rows), f"n_rows is {source.n_rows}, but it gave {n_rows}")
    if not source.repeatable:
        return
    for rows in 7, 1000:
        require(_cells(source, source.batches(rows)) == first, "it must give the same rows again")
    narrowed = source.narrow(some := names[::-2])
    require(list(narrowed.names) == some, "narrow must give the columns in the order asked")
    kept = {name: first[name] for name in some}
    require(_cells(narrowed, narrowed.batches(1000)) == kept, "narrow must keep the values")
    if source.schema is not None:
        none = source.narrow(some, pc.field(names[0]).is_null() & pc.field(names[0]).is_valid())
        require(not _cells(none, none.batches(1000))[some[0]], "narrow must apply its filter")
    try:
        parts = [pickle.loads(pickle.dumps(part)) for part in narrowed.split()]
    except InvalidTypeError:
        return
    joined = _cells(narrowed, (batch for part in parts for batch in part.batches(1000)))
    require(joined == kept, "the parts of split must hold every row once, in order")


def _cells(source: Source, batches: Iterable[Batch]) -> Columns:
    """Return every value as text, in which NaN equals itself."""
    cells: Columns = {name: [] for name in source.names}
    for batch in batches:
        require(hasattr(batch, "shape"), f"a batch must be an array or Arrow's, not {type(batch)}")
        require(
            hasattr(batch, "schema") == (source.schema is not None), "set schema just for Arrow"
        )
        require(batch.shape[1] == len(cells), "each batch must have a column for each name")
        if source.schema is not None:
            require(batch.schema.names == list(cells), "each batch must have the source's names")
            kinds = [list(map(holds_numbers, each.schema.types)) for each in (batch, source)]
            require(kinds[0] == kinds[1], "a batch's types must be of the kinds in the schema")
            columns = [column.to_pylist() for column in batch.columns]
        else:
            dense = batch.toarray() if hasattr(batch, "toarray") else Backend().to_host(batch)
            columns = dense.T.tolist()
        for held, column in zip(cells.values(), columns, strict=True):
            held += map(repr, column)
    return cells
