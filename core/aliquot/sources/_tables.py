"""Arrow streams and Polars queries as sources."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from aliquot._errors import InvalidValueError
from aliquot.sources._selection import positions_of
from aliquot.sources._source import Batch, Source

READ_ONCE = (
    "this source can be read only once, and has been read; give a table, a path, or a function "
    "that returns the batches anew"
)


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Turn an error from Arrow or from a file into one that says `what` cannot be read."""
    try:
        yield
    except (pa.ArrowException, OSError, OverflowError, UnicodeError) as error:
        raise InvalidValueError(f"cannot read {what}: {error}") from error


class ArrowStream(Source):
    """Anything that exports an Arrow stream: pyarrow, Polars, DuckDB."""

    def __init__(self, data: Any) -> None:
        self._data = data
        self._unread_stream = self._open()  # it gives the schema, and then the first pass
        self.schema = self._unread_stream.schema
        self.names = self.schema.names
        self.repeatable = not isinstance(data, pa.RecordBatchReader | Iterator)
        # Asking a query for its length would run it.
        is_in_memory = hasattr(data, "nbytes") or hasattr(data, "height")  # pyarrow, or Polars
        self.n_rows = len(data) if is_in_memory else None

    def _open(self) -> Any:
        with reading(f"the {type(self._data).__name__}"):
            return pa.RecordBatchReader.from_stream(self._data)

    def batches(self, rows: int) -> Iterator[Batch]:
        stream = self._unread_stream
        self._unread_stream = None
        if stream is None and not self.repeatable:
            raise InvalidValueError(READ_ONCE)
        with reading(f"the {type(self._data).__name__}"):
            yield from stream or self._open()


class LazyFrame(Source):
    """A Polars query, which is run for each pass, and only for the columns that are read."""

    def __init__(self, query: Any) -> None:
        self._query = query
        with self._running():
            self.schema = query.clear().collect().to_arrow().schema
        self.names = self.schema.names

    def narrow(self, columns: Sequence[str], filter: Any = None) -> Source:
        if filter is not None:
            return super().narrow(columns, filter)
        # Columns are chosen by position, because Polars reads some names as patterns.
        chosen = sys.modules["polars"].nth(positions_of(columns, self.names))
        return LazyFrame(self._query.select(chosen))

    def batches(self, rows: int) -> Iterator[Batch]:
        with self._running():
            for frame in self._query.collect_batches(chunk_size=rows, maintain_order=True):
                yield from frame.to_arrow().combine_chunks().to_batches()

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Turn an error of the query into one of aliquot's."""
        try:
            yield
        except (sys.modules["polars"].exceptions.PolarsError, OSError) as error:
            raise InvalidValueError(f"cannot run the LazyFrame: {error}") from error
