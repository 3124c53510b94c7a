"""A pandas frame as a source."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from aliquot.sources._selection import positions_of
from aliquot.sources._source import Batch, Source
from aliquot.sources._tables import reading

_CONVERSION_ERRORS = pa.ArrowException, OverflowError, TypeError
_TYPING_ROWS = 100  # A column of objects gets the type of this many of its first values.


class Frame(Source):
    """A pandas frame or series, converted a batch at a time.

    The frame's own Arrow stream would convert all of it at once, the index too.
    """

    def __init__(self, frame: Any) -> None:
        if frame.ndim == 1:
            frame = frame.to_frame()
        self._readers = [_reader_of(series) for _, series in frame.items()]
        self.names = [column_name(label) for label in frame.columns]
        self.n_rows = len(frame)
        types = [reader.type for reader in self._readers]
        self.schema = pa.schema(zip(self.names, types, strict=True))

    def narrow(self, columns: Sequence[str], filter: Any = None) -> Source:
        if filter is not None:
            return super().narrow(columns, filter)
        positions = positions_of(columns, self.names)
        narrowed = copy.copy(self)
        narrowed._readers = [self._readers[position] for position in positions]
        narrowed.names = list(columns)
        narrowed.schema = pa.schema([self.schema[position] for position in positions])
        return narrowed

    def batches(self, rows: int) -> Iterator[Batch]:
        for start in range(0, self.n_rows or 0, rows):
            arrays = []
            for name, reader in zip(self.names, self._readers, strict=True):
                with reading(f"column {name!r}"):
                    arrays.append(reader.read(slice(start, start + rows)))
            yield pa.record_batch(arrays, names=self.names)


def column_name(label: object) -> str:
    """Return a column's label as XGBoost spells it, which joins the levels of a `MultiIndex`."""
    return " ".join(map(str, label)) if isinstance(label, tuple) else str(label)


class _ColumnReader(NamedTuple):
    """A column's Arrow type, and the function that converts a slice of its rows to Arrow."""

    type: Any
    read: Callable[[slice], Any]


def _reader_of(series: Any) -> _ColumnReader:
    """Numbers and categories are read from their NumPy arrays, as every call to pandas is slow."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.itemsize <= 8:
        values = series.to_numpy(dtype.newbyteorder("="))
        return _ColumnReader(pa.from_numpy_dtype(values.dtype), partial(_read_numbers, values))
    if hasattr(dtype, "categories"):
        with suppress(*_CONVERSION_ERRORS):
            categories = _as_arrow(dtype.categories)
            codes = series.array.codes
            code_type = pa.from_numpy_dtype(codes.dtype)
            arrow_type = pa.dictionary(code_type, categories.type, dtype.ordered)
            return _ColumnReader(arrow_type, partial(_read_codes, codes, categories, dtype.ordered))
    return _ColumnReader(_arrow_type_of(series), partial(_read_through_pandas, series))


def _read_numbers(values: Any, rows: slice) -> Any:
    return pa.array(values[rows], from_pandas=True)


def _read_codes(codes: Any, categories: Any, is_ordered: bool, rows: slice) -> Any:
    indices = pa.array(codes[rows], mask=codes[rows] < 0)
    return pa.DictionaryArray.from_arrays(indices, categories, ordered=is_ordered, safe=False)


def _read_through_pandas(series: Any, rows: slice) -> Any:
    return _as_arrow(series.iloc[rows])


def _arrow_type_of(series: Any) -> Any:
    try:
        sample = series.dropna().iloc[:_TYPING_ROWS] if series.dtype == object else series.iloc[:0]
        return _as_arrow(sample).type
    except _CONVERSION_ERRORS:
        return pa.binary()  # the error is raised later, and only if the column is read


def _as_arrow(column: Any) -> Any:
    """Convert a series or an index to one Arrow array."""
    is_sparse = hasattr(column.dtype, "fill_value")
    if is_sparse:  # its fill value is a value like any other, and not a missing one
        column = np.asarray(column)
    if isinstance(column.dtype, np.dtype) and not column.dtype.isnative:
        column = np.asarray(column, column.dtype.newbyteorder("="))
    array = pa.array(column, from_pandas=True)
    return array.combine_chunks() if hasattr(array, "chunks") else array
