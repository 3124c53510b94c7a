"""Files and folders as sources."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from aliquot._errors import InvalidValueError, check_choice
from aliquot.sources._arrays import Dense
from aliquot.sources._csv._table import Csv
from aliquot.sources._datasets import open_dataset
from aliquot.sources._file_options import Files, matching
from aliquot.sources._order import by_number, doubt_of_order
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
    """Return the format that a file's name tells."""
    suffix = (path.with_suffix("") if path.suffix in _COMPRESSED else path).suffix.lower()
    return next((name for name, suffixes in _SUFFIXES.items() if suffix in suffixes), None)


def open_files(files: Files) -> Source:
    """Return the source of a file, or of the files in a folder or of a pattern."""
    root, found = Path(files.path), matching(files.path)
    if not (found or root.exists()):
        raise InvalidValueError(f"there is no file or folder {str(root)!r}")
    base = next(folder for folder in (root, *root.parents) if folder.exists())
    paths = [path for each in found or [root] for path in _contents(each)]
    paths = [
        path for path in sorted(set(paths)) if path == root or _is_data(path.relative_to(base))
    ]
    if files.format is not None:
        format = check_choice("format", files.format, _SUFFIXES)
        paths = [path for path in paths if path == root or format_of(path) in (format, None)]
    else:
        formats = {format_of(path) or path.suffix or "no suffix" for path in paths}
        if len(formats) != 1 or (format := formats.pop()) not in _SUFFIXES:
            listed = ", ".join(sorted({path.suffix or "no suffix" for path in paths})) or "no files"
            raise InvalidValueError(
                f"cannot tell the format of {str(root)!r} ({listed}); give format= (--format), "
                f"one of {', '.join(_SUFFIXES)}"
            )
    if not paths:
        raise InvalidValueError(f"{str(root)!r} has no {format} files")
    if files.order == "number":
        paths.sort(key=by_number)
    source = _open(paths, base, format, files)
    source._doubt_of_order = None if files.order else doubt_of_order(paths)
    return source


def _open(paths: list[Path], base: Path, format: str, files: Files) -> Source:
    if format == "csv":
        return Csv(paths, files)
    if format == "npy":
        return _Npy([path.absolute() for path in paths])
    with reading(files.path):
        return open_dataset([path.absolute() for path in paths], base.absolute(), format)


def _contents(path: Path) -> list[Path]:
    return [each for each in path.rglob("*") if each.is_file()] if path.is_dir() else [path]


def _is_data(path: Path) -> bool:
    """Tell data from hidden files, and from markers such as `_SUCCESS`."""
    return not any(part[0] in "._" for part in path.parts)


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
