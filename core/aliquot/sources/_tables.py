"""Arrow streams, data frames and Arrow datasets as sources."""

import copy
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from aliquot._errors import InvalidValueError
from aliquot.sources._source import Batch, Source, check_filter, projected

READ_ONCE = (
    "this source can be read only once, and it has been; give a table, a path, or a function "
    "that returns the batches anew"
)


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Report an error of Arrow's as a fault of the data."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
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


class Frame(Source):
    """A pandas frame. Its own Arrow stream would convert all of it at once, the index too."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame.to_frame() if frame.ndim == 1 else frame
        self.names, self.n_rows = [str(name) for name in self._frame.columns], len(frame)
        self.schema = pa.schema(
            zip(self.names, map(self._type, range(len(self.names))), strict=True)
        )

    def _type(self, place: int) -> Any:
        column = self._frame.iloc[:, place]
        examples = column.dropna().iloc[:100] if column.dtype == object else column.iloc[:0]
        try:
            return pa.array(examples, from_pandas=True).type
        except (pa.ArrowException, TypeError):  # an error only if the column is read
            return pa.binary()

    def narrow(self, columns: Sequence[str], filter: Any = None) -> Source:
        if filter is not None:
            return super().narrow(columns, filter)
        places = {name: place for place, name in enumerate(self.names)}
        return Frame(self._frame.iloc[:, [places[name] for name in columns]])

    def batches(self, rows: int) -> Iterator[Batch]:
        columns = [column for _, column in self._frame.items()]
        for start in range(0, len(self._frame), rows):
            arrays = []
            for name, column in zip(self.names, columns, strict=True):
                with reading(f"column {name!r}"):
                    array = pa.array(column.iloc[start : start + rows], from_pandas=True)
                arrays.append(array.combine_chunks() if hasattr(array, "chunks") else array)
            yield pa.record_batch(arrays, names=self.names)


class Dataset(Source):
    """A `pyarrow.dataset`, which reads only the columns and row groups that are wanted."""

    def __init__(
        self,
        dataset: Any,
        columns: Sequence[str] | None = None,
        filter: Any = None,
        recoded: Collection[str] = (),
    ) -> None:
        """`recoded` names the columns that are stored plain and are to be read as dictionaries."""
        self._dataset, self._filter, self._recoded = dataset, filter, recoded
        self.schema = pa.schema(
            field.with_type(pa.dictionary(pa.int32(), field.type))
            if field.name in recoded
            else field
            for field in (dataset.schema if columns is None else projected(dataset.schema, columns))
        )
        self.names = self.schema.names
        if filter is None and getattr(getattr(dataset, "format", 0), "default_extname", 0) != "csv":
            with reading("the dataset"):
                self.n_rows = dataset.count_rows()

    def narrow(self, columns: Sequence[str], filter: Any = None) -> Source:
        if filter is not None:
            check_filter(self.schema, filter)
        both = filter is not None and self._filter is not None
        filters = filter & self._filter if both else self._filter if filter is None else filter
        return Dataset(self._dataset, columns, filters, self._recoded)

    def split(self) -> Sequence[Source]:
        whole, parts = self._dataset, []
        if not hasattr(whole, "filesystem"):
            return super().split()
        for file in whole.get_fragments(self._filter):
            parts.append(part := copy.copy(self))
            part._dataset = type(whole)([file], whole.schema, whole.format, whole.filesystem)
            part.n_rows = None
        return parts

    def batches(self, rows: int) -> Iterator[Batch]:
        whole = self._dataset.schema
        for fragment in self._dataset.get_fragments(self._filter):
            with reading(getattr(fragment, "path", "the dataset")):
                if hasattr(fragment, "row_groups"):
                    batches = _parquet_batches(fragment, whole, self.names, self._filter, rows)
                else:
                    batches = fragment.to_batches(
                        whole, self.names, self._filter, batch_size=rows, batch_readahead=0
                    )
                yield from map(self._with_dictionaries, batches)

    def _with_dictionaries(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        for place, name in enumerate(self.names):
            if name in self._recoded:
                batch = batch.set_column(place, name, batch[place].dictionary_encode())
        return batch


def _parquet_batches(
    fragment: Any, schema: Any, names: Sequence[str], filter: Any, rows: int
) -> Iterator[pa.RecordBatch]:
    """Do what `fragment.to_batches` does, by pages; it decodes whole row groups, and ahead."""
    from pyarrow import dataset, parquet

    wanted = [
        f for f in schema if f.name in names or (filter is not None and f.name in str(filter))
    ]
    stored = [field.name for field in wanted if field.name in fragment.physical_schema.names]
    keys = dataset.get_partition_keys(fragment.partition_expression)
    groups = (fragment if filter is None else fragment.subset(filter, schema)).row_groups
    # One thread is as fast here, and each further one would keep freed memory of its own.
    with parquet.ParquetFile(fragment.open(), buffer_size=1 << 16, pre_buffer=False) as file:
        for group in groups:
            for batch in file.iter_batches(rows, [group.id], stored, use_threads=False):
                columns = {
                    f.name: batch[f.name].cast(f.type)
                    if f.name in stored
                    else pa.repeat(pa.scalar(keys.get(f.name), f.type), len(batch))
                    for f in wanted
                }
                table = pa.table(columns)
                table = table if filter is None else table.filter(filter)
                yield from table.select(names).combine_chunks().to_batches()
