"""Files and folders as sources."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from aliquot._errors import InvalidValueError, check_choice
from aliquot.sources._arrays import Dense
from aliquot.sources._csv._table import Csv
from aliquot.sources._datasets import open_dataset
from aliquot.sources._file_options import Files, expand_pattern
from aliquot.sources._order import find_disputed_pair, number_order_key
from aliquot.sources._source import Batch, Source
from aliquot.sources._tables import reading

_SUFFIXES = {
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".feather", ".ipc"),
    "csv": (".csv", ".tsv", ".txt"),
    "npy": (".npy",),
}
_COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")


def format_of(path: Path) -> str | None:
    """Return the format that a file's suffix stands for, which is CSV for `a.csv.gz` too."""
    if path.suffix in _COMPRESSED:
        path = path.with_suffix("")
    for format, suffixes in _SUFFIXES.items():
        if path.suffix.lower() in suffixes:
            return format
    return None


def open_files(files: Files) -> Source:
    """Return the source of a file, or of the files in a folder or of a pattern."""
    given = Path(files.path)
    base, paths = _find_files(files)
    if files.format is None:
        format = _common_format(paths, given)
    else:
        format = check_choice("format", files.format, _SUFFIXES)
        paths = [path for path in paths if path == given or format_of(path) in (format, None)]
    if not paths:
        raise InvalidValueError(f"{str(given)!r} has no {format} files")
    if files.order == "number":
        paths.sort(key=number_order_key)
    source = _open(paths, base, format, files)
    if files.order is None:
        source._disputed_files = find_disputed_pair(paths)
    return source


def _find_files(files: Files) -> tuple[Path, list[Path]]:
    """Return the longest part of the path that exists, and the data files, sorted by name."""
    given = Path(files.path)
    matches = expand_pattern(files.path)
    if not (matches or given.exists()):
        raise InvalidValueError(f"there is no file or folder {str(given)!r}")
    base = next(path for path in (given, *given.parents) if path.exists())
    found = {path for match in matches or [given] for path in _files_in(match)}
    data = [path for path in found if path == given or _is_data(path.relative_to(base))]
    return base, sorted(data)


def _common_format(paths: list[Path], given: Path) -> str:
    """Return the one format that all the files' suffixes stand for, or raise an error."""
    formats = {format_of(path) for path in paths}
    format = formats.pop() if len(formats) == 1 else None
    if format is None:
        suffixes = sorted({path.suffix or "no suffix" for path in paths})
        raise InvalidValueError(
            f"cannot tell the format of {str(given)!r} ({', '.join(suffixes) or 'no files'}); "
            f"give format= (--format), one of {', '.join(_SUFFIXES)}"
        )
    return format


def _open(paths: list[Path], base: Path, format: str, files: Files) -> Source:
    if format == "csv":
        return Csv(paths, files)
    if format == "npy":
        return _Npy([path.absolute() for path in paths])
    with reading(files.path):
        return open_dataset([path.absolute() for path in paths], base.absolute(), format)


def _files_in(path: Path) -> list[Path]:
    return [each for each in path.rglob("*") if each.is_file()] if path.is_dir() else [path]


def _is_data(path: Path) -> bool:
    """Return whether a file is neither hidden nor a marker such as `_SUCCESS`."""
    return not any(part[0] in "._" for part in path.parts)


class _Npy(Source):
    """Files of arrays with the same columns. Each is mapped only while it is read."""

    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths
        self.names = _open_npy(paths[0]).names
        self.n_rows = 0
        for path in paths:
            part = _open_npy(path)
            if len(part.names) != len(self.names):
                raise InvalidValueError(
                    f"{path} has {len(part.names)} columns, but {paths[0]} has {len(self.names)}"
                )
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
