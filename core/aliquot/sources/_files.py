"""Files and folders as sources."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from aliquot._errors import InvalidValueError, check_choice
from aliquot.sources._arrays import Dense
from aliquot.sources._csv import Csv
from aliquot.sources._file_options import Files
from aliquot.sources._source import Batch, Source
from aliquot.sources._tables import Dataset, reading

_SUFFIXES = {
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".feather", ".ipc"),
    "csv": (".csv", ".tsv", ".txt"),
    "npy": (".npy",),
}
_COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")


def format_of(path: Path) -> str | None:
    """Return the format that a file's name tells."""
    suffix = (path.with_suffix("") if path.suffix in _COMPRESSED else path).suffix.lower()
    return next((name for name, suffixes in _SUFFIXES.items() if suffix in suffixes), None)


def open_files(files: Files) -> Source:
    """Return the source of a file, or of all the files under a folder, in the order of names."""
    root = Path(files.path)
    if not root.exists():
        raise InvalidValueError(f"there is no file or folder {str(root)!r}")
    paths = _contents(root) if root.is_dir() else [root]
    if files.format is not None:
        format = check_choice("format", files.format, _SUFFIXES)
        paths = [path for path in paths if path == root or format_of(path) in (format, None)]
    else:
        formats = {format_of(path) or path.suffix or "no suffix" for path in paths}
        if len(formats) != 1 or (format := formats.pop()) not in _SUFFIXES:
            found = ", ".join(sorted({path.suffix or "no suffix" for path in paths})) or "no files"
            raise InvalidValueError(
                f"cannot tell the format of {str(root)!r} ({found}); give format= (--format), "
                f"one of {', '.join(_SUFFIXES)}"
            )
    if not paths:
        raise InvalidValueError(f"{str(root)!r} has no {format} files")
    if format == "csv":
        return Csv.open(paths, files)
    if format == "npy":
        return _Npy([path.absolute() for path in paths])
    with reading(root):
        return _open_dataset([path.absolute() for path in paths], root.absolute(), format)


def _contents(root: Path) -> list[Path]:
    """Return the files under a folder, less hidden ones and markers such as `_SUCCESS`."""
    found = (path for path in root.rglob("*") if path.is_file())
    return sorted(p for p in found if not any(x[0] in "._" for x in p.relative_to(root).parts))


class _Npy(Source):
    """Files of arrays with the same columns. Each is mapped only while it is read."""

    def __init__(self, paths: list[Path]) -> None:
        self._paths, self.names, self.n_rows = paths, _open_npy(paths[0]).names, 0
        for path in paths:
            if len((part := _open_npy(path)).names) != len(self.names):
                message = f"{path} has {len(part.names)} columns, but {paths[0]} {len(self.names)}"
                raise InvalidValueError(message)
            self.n_rows += part.n_rows or 0

    def split(self) -> list[Source]:
        return [_Npy([path]) for path in self._paths]

    def batches(self, rows: int) -> Iterator[Batch]:
        for path in self._paths:
            yield from _open_npy(path).batches(rows)


def _open_npy(path: Path) -> Source:
    try:
        return Dense(np.lib.format.open_memmap(path, mode="r"))
    except (OSError, ValueError) as error:
        raise InvalidValueError(f"cannot read {path}: {error}") from error


def _open_dataset(paths: list[Path], root: Path, format: str) -> Source:
    """Return a dataset with the columns of every file. By itself it would go by the first alone."""
    hive = {"partitioning": "hive", "partition_base_dir": str(root)} if root.is_dir() else {}
    dataset = ds.dataset(list(map(str, paths)), format=format, **hive)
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
    return Dataset(ds.dataset(dataset.files, schema, format, **hive), recoded=plain)
