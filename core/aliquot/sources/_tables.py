"""Arrow streams and data frames as sources."""

import copy
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from aliquot._errors import InvalidValueError
from aliquot.sources._source import Batch, Source

READ_ONCE = (
    "this source can be read only once, and it has been; give a table, a path, or a function "
    "that returns the batches anew"
)


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Report an error of Arrow's as a fault of the data."""
    try:
        yield
    except (pa.ArrowException, OSError, OverflowError, UnicodeError) as error:
        raise InvalidValueError(f"cannot read {what}: {error}") from error


class ArrowStream(Source):
    """Anything that exports an Arrow stream: pyarrow, Polars, DuckDB."""

    def __init__(self, data: Any) -> None:
        self._data = data
        self._reader = self._open()
        self.schema, self.names = self._reader.schema, self._reader.schema.names
        self.repeatable = not isinstance(data, pa.RecordBatchReader | Iterator)
        # Only a table in memory: the length of a query would run it.
        self.n_rows = len(data) if hasattr(data, "nbytes") or hasattr(data, "height") else None

    def _open(self) -> Any:
        with reading(f"the {type(self._data).__name__}"):
            return pa.RecordBatchReader.from_stream(self._data)

    def batches(self, rows: int) -> Iterator[Batch]:
        reader, self._reader = self._reader, None
        if reader is None and not self.repeatable:
            raise InvalidValueError(READ_ONCE)
        with reading(f"the {type(self._data).__name__}"):
            yield from reader or self._open()


class LazyFrame(Source):
    """A Polars query, which is run for each pass, and only for the columns that are read."""

    def __init__(self, query: Any) -> None:
        with self._running():
            self._query, self.schema = query, query.clear().collect().to_arrow().schema
        self.names = self.schema.names

    def narrow(self, columns: Sequence[str], filter: Any = None) -> Source:
        if filter is not None:
            return super().narrow(columns, filter)
        places = {name: place for place, name in enumerate(self.names)}
        return LazyFrame(
            self._query.select(sys.modules["polars"].nth([places[c] for c in columns]))
        )

    def batches(self, rows: int) -> Iterator[Batch]:
        with self._running():
            for frame in self._query.collect_batches(chunk_size=rows, maintain_order=True):
                yield from frame.to_arrow().combine_chunks().to_batches()

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            yield
        except (sys.modules["polars"].exceptions.PolarsError, OSError) as error:
            raise InvalidValueError(f"cannot run the LazyFrame: {error}") from error


class Frame(Source):
    """A pandas frame. Its own Arrow stream would convert all of it at once, the index too."""

    def __init__(self, frame: Any) -> None:
        frame = frame.to_frame() if frame.ndim == 1 else frame
        self._columns = [_Column.of(series) for _, series in frame.items()]
        self.names = list(map(name_of, frame.columns))
        self.n_rows = len(frame)
        self.schema = pa.schema(zip(self.names, [each.type for each in self._columns], strict=True))

    def narrow(self, columns: Sequence[str], filter: Any = None) -> Source:
        if filter is not None:
            return super().narrow(columns, filter)
        places = {name: place for place, name in enumerate(self.names)}
        narrowed = copy.copy(self)
        narrowed._columns = [self._columns[places[name]] for name in columns]
        narrowed.names = list(columns)
        narrowed.schema = pa.schema([self.schema[places[name]] for name in columns])
        return narrowed

    def batches(self, rows: int) -> Iterator[Batch]:
        for start in range(0, self.n_rows or 0, rows):
            arrays = []
            for name, column in zip(self.names, self._columns, strict=True):
                with reading(f"column {name!r}"):
                    arrays.append(column.read(slice(start, start + rows)))
            yield pa.record_batch(arrays, names=self.names)


class _Column(NamedTuple):
    """A frame's column. Numbers and categories go around pandas, whose every call is slow."""

    type: Any
    read: Callable[[slice], Any]

    @classmethod
    def of(cls, series: Any) -> "_Column":
        dtype = series.dtype
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.itemsize <= 8:
            values = series.to_numpy(dtype.newbyteorder("="))
            return cls(pa.from_numpy_dtype(values.dtype), partial(_numbers_as_arrow, values))
        if hasattr(dtype, "categories"):
            with suppress(pa.ArrowException, OverflowError, TypeError):
                categories = _as_arrow(dtype.categories)
                codes = series.array.codes
                kind = pa.dictionary(
                    pa.from_numpy_dtype(codes.dtype), categories.type, dtype.ordered
                )
                return cls(kind, partial(_codes_as_arrow, codes, categories, dtype.ordered))
        return cls(_type_of(series), partial(_rows_as_arrow, series))


def _numbers_as_arrow(values: Any, rows: slice) -> Any:
    return pa.array(values[rows], from_pandas=True)


def _codes_as_arrow(codes: Any, categories: Any, is_ordered: bool, rows: slice) -> Any:
    indices = pa.array(codes[rows], mask=codes[rows] < 0)
    return pa.DictionaryArray.from_arrays(indices, categories, ordered=is_ordered, safe=False)


def _rows_as_arrow(series: Any, rows: slice) -> Any:
    return _as_arrow(series.iloc[rows])


def name_of(label: object) -> str:
    """Return a column's label as XGBoost spells it, which joins the levels of a `MultiIndex`."""
    return " ".join(map(str, label)) if isinstance(label, tuple) else str(label)


def _type_of(column: Any) -> Any:
    try:
        return _as_arrow(
            column.dropna().iloc[:100] if column.dtype == object else column.iloc[:0]
        ).type
    except (pa.ArrowException, OverflowError, TypeError):  # an error only if the column is read
        return pa.binary()


def _as_arrow(column: Any) -> Any:
    if hasattr(column.dtype, "fill_value"):  # a sparse column stands for all its values
        column = np.asarray(column)
    if isinstance(column.dtype, np.dtype) and not column.dtype.isnative:
        column = np.asarray(column, column.dtype.newbyteorder("="))
    array = pa.array(column, from_pandas=True)
    return array.combine_chunks() if hasattr(array, "chunks") else array
