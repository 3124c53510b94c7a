"""The queries that recall is measured with: the user's own, or rows drawn from the column."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.reader import VectorReader
from aliquot_lance._tables.row_filter import Population
from aliquot_lance._tables.sample_reader import SampleReader

RowIds = NDArray[np.uint64]


@dataclass(frozen=True)
class Queries:
    """Queries for the column that `reader` reads."""

    reader: VectorReader
    vectors: list[NDArray[np.float32]]
    """A matrix for each query, in the reader's form. Only a multivector has several rows."""
    row_ids: RowIds | None
    """The row that each query was drawn from, which does not count as an answer to that query."""
    filter: Any = None
    """The filter that an answer must pass, if there is one."""

    @classmethod
    def drawn(cls, reader: VectorReader, count: int, seed: int) -> "Queries":
        """Draw up to `count` rows of the column as queries."""
        column = reader.column
        backend = reader.backend
        if column.multivector:
            rows = aliquot.sample(column.n_rows, min(count, column.n_rows), seed=seed).indices
            batches = list(reader.take(rows))
            values = np.concatenate([backend.to_host(batch.values) for batch in batches])
            row_ids = np.concatenate([batch.row_ids for batch in batches])
        else:
            source = SampleReader(reader, Population(column.dataset), aliquot.rows.Uniform(), seed)
            on_device, row_ids = source.read(count)
            values = backend.to_host(on_device)
        starts = row_starts(row_ids)
        return cls(reader, np.split(values, starts)[1:], row_ids[starts])

    @classmethod
    def given(cls, reader: VectorReader, queries: Any) -> "Queries":
        """Check the user's queries, and bring them into the reader's form."""
        column = reader.column
        matrices = _as_matrices(queries, column)
        vectors = np.concatenate(matrices)
        if column.binary:
            if not np.isin(vectors, np.arange(256)).all():
                raise aliquot.InvalidValueError("queries must be bytes, from 0 to 255")
            vectors = vectors.astype(np.uint8)
        if column.multivector:
            query_ends = np.cumsum([len(matrix) for matrix in matrices])
        else:
            query_ends = np.arange(1, len(vectors) + 1)

        is_null = np.zeros(len(vectors), bool)
        values, faults = reader.keep_usable(vectors, is_null)
        if faults.any():
            faulty_query = np.searchsorted(query_ends, np.argmax(faults > 0), "right")
            raise aliquot.InvalidValueError(
                f"query {faulty_query} is not finite, is too long, or is zero under cosine"
            )
        return cls(reader, np.split(reader.backend.to_host(values), query_ends[:-1]), None)

    def for_lance(self, query: NDArray[np.float32]) -> NDArray[Any]:
        """Return one of `vectors` in the form that Lance's search takes."""
        column = self.reader.column
        if column.binary:
            query = self.reader.as_stored(query)
        return query if column.multivector else query[0]


def row_starts(row_ids: RowIds) -> NDArray[np.int64]:
    """Return the position of each row's first vector, given the row id of every vector."""
    is_first = np.ones(len(row_ids), bool)
    is_first[1:] = row_ids[1:] != row_ids[:-1]
    return np.flatnonzero(is_first)


def _as_matrices(queries: Any, column: VectorColumn) -> list[NDArray[np.float64]]:
    """Return an `(n, dim)` matrix for each multivector query, or else one for all the queries."""
    try:
        if hasattr(queries, "to_pylist"):
            queries = queries.to_pylist()
        parts = queries if column.multivector else [queries]
        matrices = [np.array(part, np.float64, ndmin=2) for part in parts]
    except (TypeError, ValueError) as error:
        message = f"queries must be an array of numbers: {error}"
        raise aliquot.InvalidTypeError(message) from error

    shapes = [matrix.shape for matrix in matrices] if matrices else [(0,)]
    for shape in shapes:
        if shape[1:] != (column.dim,) or shape[0] == 0:
            name = "each query" if column.multivector else "queries"
            raise aliquot.InvalidValueError(
                f"{name} must have shape (n, {column.dim}) with n > 0, not {shape}"
            )
    return matrices
