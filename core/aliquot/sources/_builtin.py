"""Choosing among the built-in sources."""

import os
from collections.abc import Mapping, Sized
from numbers import Real
from typing import Any

import pyarrow as pa

from aliquot._errors import InvalidTypeError
from aliquot.sources._arrays import Dense, Sparse
from aliquot.sources._file_options import Files
from aliquot.sources._source import Source
from aliquot.sources._structs import without_structs
from aliquot.sources._tables import ArrowStream, Frame, LazyFrame, name_of, reading


def open_builtin(data: Any) -> Source | None:
    """Return the source of one table or array, or `None` if the core reads no such kind."""
    if isinstance(data, Source):
        return data
    source = _open(data)
    return None if source is None else without_structs(source)


def _open(data: Any) -> Source | None:
    if isinstance(data, str | os.PathLike | Files):
        from aliquot.sources._files import open_files

        source = open_files(data if isinstance(data, Files) else Files(data))
        source.on_disk = True
        return source
    if hasattr(data, "iloc"):
        return Frame(data)
    if hasattr(data, "tocsr"):
        return Sparse(data)
    if isinstance(data, Mapping | pa.Array | pa.ChunkedArray):
        if isinstance(data, Mapping) and not all(isinstance(v, Sized) for v in data.values()):
            raise InvalidTypeError("a dict must map each name to a column of values, not to one")
        with reading(f"the {type(data).__name__}"):
            columns = data if isinstance(data, Mapping) else {"f0": data}
            return ArrowStream(pa.table([*columns.values()], [*map(name_of, columns)]))
    if hasattr(data, "collect_schema") and hasattr(data, "collect"):
        return LazyFrame(data)
    if hasattr(data, "__arrow_c_stream__"):
        return ArrowStream(data.to_frame() if hasattr(data, "to_frame") else data)
    if hasattr(data, "get_fragments") and hasattr(data, "partition_expression"):
        from aliquot.sources._datasets import Dataset

        return Dataset(data)
    if hasattr(data, "__dlpack__") or hasattr(data, "__array__") or _is_literal(data):
        return Dense(data)
    return None


def _is_literal(data: Any) -> bool:
    """Return whether `data` is a list of numbers, or of lists of them, and not one of batches."""
    if not isinstance(data, list | tuple | range) or not data:
        return False
    first = data[0]
    return isinstance(first[0] if isinstance(first, list | tuple) and first else first, Real)
