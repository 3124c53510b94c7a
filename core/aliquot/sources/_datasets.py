"""Parquet and Arrow files, and any `pyarrow.dataset`, as sources."""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from aliquot.sources._parquet import overflows_nanoseconds, parquet_batches
from aliquot.sources._selection import check_filter, select_fields
from aliquot.sources._source import Batch, Source
from aliquot.sources._tables import reading

_UNNAMED_INDEX = "__index_level_"  # pandas stores an index that has no name under this prefix


def open_dataset(paths: list[Path], root: Path, format: Any) -> Source:
    """Return a source with the columns of every file. pyarrow would take those of the first."""
    hive = {}
    if root.is_dir() and not _stores_its_keys(paths[0], root, format):
        hive = {"partitioning": "hive", "partition_base_dir": str(root)}
    dataset = ds.dataset(list(map(str, paths)), format=format, **hive)
    if format == "parquet" and any(map(overflows_nanoseconds, dataset.get_fragments())):
        format = ds.ParquetFileFormat(ds.ParquetReadOptions(coerce_int96_timestamp_unit="us"))
        dataset = ds.dataset(dataset.files, format=format, **hive)
    schemas = [dataset.schema, *(file.physical_schema for file in dataset.get_fragments())]
    to_encode = _categoricals_stored_plain(schemas)
    dataset = ds.dataset(dataset.files, _unify(schemas, to_encode), format, **hive)
    if hive:
        return _HiveFolder(dataset, root, to_encode)
    return Dataset(dataset, to_encode=to_encode)


class Dataset(Source):
    """A `pyarrow.dataset`, which reads only the columns and row groups that are wanted."""

    def __init__(
        self,
        dataset: Any,
        columns: Sequence[str] | None = None,
        filter: Any = None,
        to_encode: Collection[str] = (),
    ) -> None:
        """`to_encode` names the columns that are stored plain, and are read as dictionaries."""
        self._dataset = dataset
        self._filter = filter
        self._to_encode = to_encode
        fields = dataset.schema if columns is None else select_fields(dataset.schema, columns)
        self.schema = pa.schema(
            _as_dictionary(field) if field.name in to_encode else field for field in fields
        )
        self.names = self.schema.names
        if filter is None:
            self.n_rows = _count_rows(dataset)

    def narrow(self, columns: Sequence[str], filter: Any = None) -> Source:
        if filter is None:
            filter = self._filter
        else:
            check_filter(self.schema, filter)
            if self._filter is not None:
                filter = filter & self._filter
        narrowed = Dataset(self._dataset, columns, filter, self._to_encode)
        narrowed._disputed_files = self._disputed_files
        narrowed.on_disk = self.on_disk
        return narrowed

    def split(self) -> Sequence[Source]:
        whole = self._dataset
        if not hasattr(whole, "filesystem"):
            return super().split()
        parts = []
        for file in whole.get_fragments(self._filter):
            part = copy.copy(self)
            part._dataset = type(whole)([file], whole.schema, whole.format, whole.filesystem)
            part.n_rows = None
            parts.append(part)
        return parts

    def batches(self, rows: int) -> Iterator[Batch]:
        for fragment in self._dataset.get_fragments(self._filter):
            with reading(getattr(fragment, "path", "the dataset")):
                yield from map(self._with_dictionaries, self._batches_of(fragment, rows))

    def _batches_of(self, fragment: Any, rows: int) -> Iterator[pa.RecordBatch]:
        schema = self._dataset.schema
        if hasattr(fragment, "row_groups"):
            yield from parquet_batches(fragment, schema, self.names, self._filter, rows)
        else:
            # Columns are chosen by position, because a dot in a name would lead into a struct.
            fields = {name: pc.field(schema.get_field_index(name)) for name in self.names}
            yield from fragment.to_batches(
                schema, fields, self._filter, batch_size=rows, batch_readahead=0
            )

    def _with_dictionaries(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = [
            column.dictionary_encode() if name in self._to_encode else column
            for name, column in zip(self.names, batch.columns, strict=True)
        ]
        return pa.record_batch(columns, self.names)


class _HiveFolder(Dataset):
    """A folder whose subfolders' names may hold columns, as `zip=01234` does.

    pyarrow guesses the types of such columns, and so would take that zip code for 1234.
    """

    def __init__(self, dataset: Any, root: Path, to_encode: Collection[str]) -> None:
        super().__init__(dataset, to_encode=to_encode)
        self._root = root

    def with_categories(self, categories: Mapping[str, Any]) -> Source:
        whole = self._dataset
        keys = whole.partitioning.schema
        known_text = {name for name, known in categories.items() if pa.types.is_string(known.type)}
        misread = known_text & {key.name for key in keys if pa.types.is_integer(key.type)}
        if not misread:
            return self
        corrected = ds.dataset(
            whole.files,
            _with_text(whole.schema, misread),
            whole.format,
            partitioning=ds.partitioning(_with_text(keys, misread), flavor="hive"),
            partition_base_dir=str(self._root),
        )
        folder = _HiveFolder(corrected, self._root, self._to_encode)
        folder._disputed_files = self._disputed_files
        return folder


def _stores_its_keys(file: Path, root: Path, format: Any) -> bool:
    """Return whether a file itself holds the columns of its Hive folders, as those of Polars do.

    They then have their true types, which pyarrow's guess from the folders' names would clash with.
    """
    folders = file.relative_to(root).parent.parts
    keys = {unquote(folder.partition("=")[0]) for folder in folders if "=" in folder}
    return bool(keys) and keys <= set(ds.dataset(str(file), format=format).schema.names)


def _categoricals_stored_plain(schemas: list[pa.Schema]) -> set[str]:
    """Return the categorical columns that some file does not store as dictionaries."""
    fields = [field for schema in schemas for field in schema]
    categorical = {field.name for field in fields if pa.types.is_dictionary(field.type)}
    # Parquet keeps a dictionary only for text, but pandas notes which columns were categorical.
    notes = (schemas[0].pandas_metadata or {}).get("columns", [])
    categorical |= {note["field_name"] for note in notes if note["pandas_type"] == "categorical"}
    return categorical & {field.name for field in fields if not pa.types.is_dictionary(field.type)}


def _unify(schemas: list[pa.Schema], stored_plain: Collection[str]) -> pa.Schema:
    """Return a schema that fits every file. A column that any file stores plain is plain in it."""

    def decoded(field: pa.Field) -> pa.Field:
        if field.name in stored_plain and pa.types.is_dictionary(field.type):
            return field.with_type(field.type.value_type)
        return field

    comparable = [pa.schema(map(decoded, schema)) for schema in schemas]
    unified = pa.unify_schemas(comparable, promote_options="permissive")
    return pa.schema(field for field in unified if not field.name.startswith(_UNNAMED_INDEX))


def _count_rows(dataset: Any) -> int | None:
    """Return the number of rows, or `None` for CSV, where counting takes a pass over the files."""
    format = getattr(getattr(dataset, "format", None), "default_extname", None)
    if format == "csv":
        return None
    with reading("the dataset"):
        if format == "parquet":  # the total in a file's footer can be wrong
            files = dataset.get_fragments()
            return sum(group.num_rows for file in files for group in file.row_groups)
        return int(dataset.count_rows())


def _as_dictionary(field: pa.Field) -> pa.Field:
    return field.with_type(pa.dictionary(pa.int32(), field.type))


def _with_text(schema: pa.Schema, names: Collection[str]) -> pa.Schema:
    """Return the schema with these columns as text."""
    return pa.schema(
        field.with_type(pa.string()) if field.name in names else field for field in schema
    )
