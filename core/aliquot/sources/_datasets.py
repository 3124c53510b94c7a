"""Parquet and Arrow files, and any `pyarrow.dataset`, as sources."""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from aliquot._errors import InvalidValueError
from aliquot.sources._source import Batch, Source, check_filter, named_in, projected
from aliquot.sources._tables import reading


def open_dataset(paths: list[Path], root: Path, format: Any) -> Source:
    """Return a dataset with the columns of every file. By itself it would go by the first alone."""
    hive = {"partitioning": "hive", "partition_base_dir": str(root)} if root.is_dir() else {}
    dataset = ds.dataset(list(map(str, paths)), format=format, **hive)
    if format == "parquet" and any(map(_overflows_nanoseconds, dataset.get_fragments())):
        format = ds.ParquetFileFormat(ds.ParquetReadOptions(coerce_int96_timestamp_unit="us"))
        dataset = ds.dataset(dataset.files, format=format, **hive)
    schemas = [dataset.schema, *(part.physical_schema for part in dataset.get_fragments())]
    fields = [field for schema in schemas for field in schema]
    coded = {field.name for field in fields if pa.types.is_dictionary(field.type)}
    # Parquet keeps a dictionary only for text, but pandas notes which columns were categorical.
    noted = (schemas[0].pandas_metadata or {}).get("columns", [])
    coded |= {column["field_name"] for column in noted if column["pandas_type"] == "categorical"}
    plain = coded & {field.name for field in fields if not pa.types.is_dictionary(field.type)}

    def decoded(field: pa.Field) -> pa.Field:
        is_mixed = field.name in plain and pa.types.is_dictionary(field.type)
        return field.with_type(field.type.value_type) if is_mixed else field

    alike = [pa.schema(map(decoded, schema)) for schema in schemas]
    schema = pa.unify_schemas(alike, promote_options="permissive")
    # What pandas stored of an index without a name is not data.
    schema = pa.schema(field for field in schema if not field.name.startswith("__index_level_"))
    dataset = ds.dataset(dataset.files, schema, format, **hive)
    return _Folder(dataset, root, plain) if hive else Dataset(dataset, recoded=plain)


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
        format = getattr(getattr(dataset, "format", None), "default_extname", None)
        with reading("the dataset"):
            if filter is None and format == "parquet":  # a footer's own count can be wrong
                groups = (group for file in dataset.get_fragments() for group in file.row_groups)
                self.n_rows = sum(group.num_rows for group in groups)
            elif filter is None and format != "csv":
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
                    # As expressions, since in a name a dot would lead into a struct.
                    fields = {name: pc.field(whole.get_field_index(name)) for name in self.names}
                    batches = fragment.to_batches(
                        whole, fields, self._filter, batch_size=rows, batch_readahead=0
                    )
                yield from map(self._with_dictionaries, batches)

    def _with_dictionaries(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        named = zip(self.names, batch.columns, strict=True)
        columns = [c.dictionary_encode() if name in self._recoded else c for name, c in named]
        return pa.record_batch(columns, self.names)


class _Folder(Dataset):
    """Its folders' names may hold columns, as in `zip=01234`, whose types are guessed."""

    def __init__(self, dataset: Any, root: Path, recoded: Collection[str]) -> None:
        super().__init__(dataset, recoded=recoded)
        self._root = root

    def with_categories(self, categories: Mapping[str, Any]) -> Source:
        whole, keys = self._dataset, self._dataset.partitioning.schema
        text = {name for name, names in categories.items() if pa.types.is_string(names.type)}
        guessed = {key.name for key in keys if pa.types.is_integer(key.type)} & text

        def as_text(schema: pa.Schema) -> pa.Schema:
            return pa.schema(f.with_type(pa.string()) if f.name in guessed else f for f in schema)

        if not guessed:
            return self
        hive = ds.partitioning(as_text(keys), flavor="hive")
        options = {"partitioning": hive, "partition_base_dir": str(self._root)}
        told = ds.dataset(whole.files, as_text(whole.schema), whole.format, **options)
        return _Folder(told, self._root, self._recoded)


def _parquet_batches(
    fragment: Any, schema: Any, names: Sequence[str], filter: Any, rows: int
) -> Iterator[pa.RecordBatch]:
    """Do what `fragment.to_batches` does, by pages; it decodes whole row groups, and ahead."""
    wanted, physical = (
        projected(schema, named_in(schema.names, names, filter)),
        fragment.physical_schema,
    )
    stored = dict.fromkeys(name for name in wanted.names if physical.get_field_index(name) >= 0)
    keys = ds.get_partition_keys(fragment.partition_expression)
    groups = (fragment if filter is None else fragment.subset(filter, schema)).row_groups
    # Where INT96 does not fit the schema's unit, the cast below is then an error.
    unit = "us" if _overflows_nanoseconds(fragment) else "ns"
    options = {"buffer_size": 1 << 16, "pre_buffer": False, "coerce_int96_timestamp_unit": unit}
    with fragment.open() as opened, pq.ParquetFile(opened, **options) as file:
        for group in groups:
            found = 0
            # One thread is as fast here, and each further one would keep freed memory of its own.
            for batch in file.iter_batches(rows, [group.id], list(stored), use_threads=False):
                found += len(batch)
                columns = {
                    f.name: batch[f.name].cast(f.type)
                    if f.name in stored
                    else pa.repeat(pa.scalar(keys.get(f.name), f.type), len(batch))
                    for f in wanted
                }
                table = pa.table(columns)
                table = table if filter is None else table.filter(filter)
                yield from table.select(names).combine_chunks().to_batches()
            if found != group.num_rows:
                raise InvalidValueError(
                    f"row group {group.id} of {fragment.path} has {found:,} rows, and its footer "
                    f"says {group.num_rows:,}; write the file again"
                )


def _overflows_nanoseconds(fragment: Any) -> bool:
    """Return whether a Parquet file has an INT96 timestamp that Arrow would wrap around."""
    if not any(map(pa.types.is_timestamp, fragment.physical_schema.types)):
        return False
    old = [column.path for column in fragment.metadata.schema if column.physical_type == "INT96"]
    with (
        fragment.open() as opened,
        pq.ParquetFile(opened, coerce_int96_timestamp_unit="us") as file,
    ):
        batches = file.iter_batches(columns=old) if old else ()
        times = (c for b in batches for c in b.columns if pa.types.is_timestamp(c.type))
        return any(
            abs(t.cast("int64").fill_null(0).to_numpy()).max() > 2**63 // 1000 for t in times
        )
