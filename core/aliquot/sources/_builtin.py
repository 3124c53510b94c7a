"""Choosing among the built-in sources."""

import os
from collections.abc import Mapping, Sized
from numbers import Real
from typing import Any

import pyarrow as pa

from aliquot._errors import InvalidTypeError
from aliquot.sources._arrays import Dense, Sparse
from aliquot.sources._file_options import Files
from aliquot.sources._pandas import Frame, column_name
from aliquot.sources._source import Source
from aliquot.sources._structs import flatten_structs
from aliquot.sources._tables import ArrowStream, LazyFrame, reading


def open_builtin(data: Any) -> Source | None:
    """Return the source of one table or array, or `None` if the core reads no such kind."""
    if isinstance(data, Source):
        return data
    source = _open(data)
    return None if source is None else flatten_structs(source)


def _open(data: Any) -> Source | None:
    """Tell each library's objects by their attributes, so that no library has to be imported."""
    if isinstance(data, str | os.PathLike | Files):
        from aliquot.sources._files import open_files

        source = open_files(data if isinstance(data, Files) else Files(data))
        source.on_disk = True
        return source
    if hasattr(data, "iloc"):  # pandas
        return Frame(data)
    if hasattr(data, "tocsr"):  # SciPy
        return Sparse(data)
    if isinstance(data, Mapping | pa.Array | pa.ChunkedArray):
        return _open_columns(data)
    if hasattr(data, "collect_schema") and hasattr(data, "collect"):  # Polars
        return LazyFrame(data)
    if hasattr(data, "__arrow_c_stream__"):
        return ArrowStream(data.to_frame() if hasattr(data, "to_frame") else data)
    if hasattr(data, "get_fragments") and hasattr(data, "partition_expression"):  # pyarrow
        from aliquot.sources._datasets import Dataset

        return Dataset(data)
    if hasattr(data, "__dlpack__") or hasattr(data, "__array__") or _is_list_of_numbers(data):
        return Dense(data)
    return None


def _open_columns(data: Any) -> Source:
    """Return the source of a dict of columns, or of one Arrow array."""
    columns = data if isinstance(data, Mapping) else {"f0": data}
    if not all(isinstance(values, Sized) for values in columns.values()):
        raise InvalidTypeError("a dict must map each name to a column of values, not to one value")
    names = [column_name(label) for label in columns]
    with reading(f"the {type(data).__name__}"):
        return ArrowStream(pa.table(list(columns.values()), names))


def _is_list_of_numbers(data: Any) -> bool:
    """Return whether `data` is a list of numbers or of rows of numbers, and not of batches."""
    if not isinstance(data, list | tuple | range) or not data:
        return False
    first = data[0]
    if isinstance(first, list | tuple) and first:
        first = first[0]
    return isinstance(first, Real)
