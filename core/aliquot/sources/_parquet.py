"""Reading one Parquet file of a dataset, in little memory and with its old timestamps intact."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from aliquot._errors import InvalidValueError
from aliquot.sources._selection import columns_needed, select_fields

_MAX_MICROSECONDS = 2**63 // 1000  # A later or earlier time does not fit int64 in nanoseconds.


def parquet_batches(
    fragment: Any, schema: Any, names: Sequence[str], filter: Any, rows: int
) -> Iterator[pa.RecordBatch]:
    """Yield the columns `names` of the rows that pass `filter`. `schema` is the whole dataset's.

    This reads page by page. `fragment.to_batches` would decode whole row groups, and read ahead.
    """
    needed = select_fields(schema, columns_needed(schema.names, names, filter))
    physical = fragment.physical_schema
    stored = dict.fromkeys(name for name in needed.names if physical.get_field_index(name) >= 0)
    partition_values = ds.get_partition_keys(fragment.partition_expression)
    row_groups = (fragment if filter is None else fragment.subset(filter, schema)).row_groups
    # If an INT96 timestamp does not fit the schema's unit, casting it is then an error.
    unit = "us" if overflows_nanoseconds(fragment) else "ns"
    options = {"buffer_size": 1 << 16, "pre_buffer": False, "coerce_int96_timestamp_unit": unit}
    with fragment.open() as opened, pq.ParquetFile(opened, **options) as file:
        for row_group in row_groups:
            n_read = 0
            # One thread is as fast here, and each further one would keep freed memory of its own.
            for batch in file.iter_batches(rows, [row_group.id], list(stored), use_threads=False):
                n_read += len(batch)
                table = _with_schema(batch, needed, stored, partition_values)
                if filter is not None:
                    table = table.filter(filter)
                yield from table.select(names).combine_chunks().to_batches()
            if n_read != row_group.num_rows:
                raise InvalidValueError(
                    f"row group {row_group.id} of {fragment.path} has {n_read:,} rows, and its "
                    f"footer says {row_group.num_rows:,}; write the file again"
                )


def overflows_nanoseconds(fragment: Any) -> bool:
    """Return whether a Parquet file has an INT96 timestamp that Arrow would wrap around."""
    if not any(map(pa.types.is_timestamp, fragment.physical_schema.types)):
        return False
    paths = [column.path for column in fragment.metadata.schema if column.physical_type == "INT96"]
    if not paths:
        return False
    with (
        fragment.open() as opened,
        pq.ParquetFile(opened, coerce_int96_timestamp_unit="us") as file,
    ):
        for batch in file.iter_batches(columns=paths):
            for column in batch.columns:
                if pa.types.is_timestamp(column.type):
                    microseconds = column.cast("int64").fill_null(0).to_numpy()
                    if abs(microseconds).max() > _MAX_MICROSECONDS:
                        return True
    return False


def _with_schema(
    batch: pa.RecordBatch, schema: Any, stored: Collection[str], partition_values: Mapping[str, Any]
) -> pa.Table:
    """Give a batch the columns and types of `schema`.

    A column that the file does not store has the value in its folder's name, or else is null.
    """
    columns = {}
    for field in schema:
        if field.name in stored:
            columns[field.name] = batch[field.name].cast(field.type)
        else:
            value = pa.scalar(partition_values.get(field.name), field.type)
            columns[field.name] = pa.repeat(value, len(batch))
    return pa.table(columns)
