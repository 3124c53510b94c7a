"""CSV files as a source."""

import copy
import functools
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from aliquot._errors import InvalidValueError, check_choice
from aliquot.sources._csv_layout import Layout, find_layout
from aliquot.sources._csv_values import ADVICE, Spelling
from aliquot.sources._file_options import Files
from aliquot.sources._source import Batch, Source, projected
from aliquot.sources._tables import reading

_BLOCK_BYTES = 1 << 20  # of text; a row must fit


class Csv(Source):
    """Files with the same columns. Cells are read as text, and only the wanted ones are parsed."""

    _spelling: Spelling

    def __init__(self, paths: list[Path], options: Files) -> None:
        self._paths, self._options = paths, options
        with reading(paths[0]):
            self.layout = find_layout(paths[0], options)
        # A column without a name is a frame's index, or what a trailing delimiter leaves.
        self.names = [name for name in self.layout.names if name]
        self._all = self.find(self.names)

    @classmethod
    def open(cls, paths: list[Path], options: Files) -> "Csv":
        """Return the source, with each column's type settled from the first rows."""
        if options.decimal is not None:
            check_choice("decimal", options.decimal, ".,")
        source = cls(paths, options)
        with closing(source.text()) as batches:
            empty = pa.record_batch({name: pa.array([], pa.string()) for name in source.names})
            head = next((batch for _, _, batch in batches if len(batch)), empty)
        source._spelling = Spelling.of(head, source.find(options.text_columns), options)
        source.schema = source.parse(empty).schema
        return source

    def narrow(self, columns: Sequence[str], filter: Any = None) -> Source:
        if filter is not None:
            # Parse only what may be needed, so that a column which cannot be read does no harm.
            named = [name for name in self.names if name in columns or name in str(filter)]
            return Source.narrow(self.narrow(named), columns, filter)
        narrowed = copy.copy(self)
        narrowed.names, narrowed.schema = list(columns), projected(self.schema, columns)
        return narrowed

    def split(self) -> Sequence[Source]:
        parts = [copy.copy(self) for _ in self._paths]
        for part, path in zip(parts, self._paths, strict=True):
            part._paths = [path.absolute()]
        return parts

    def batches(self, rows: int) -> Iterator[Batch]:
        return (self.parse(batch, path, first) for path, first, batch in self.text())

    def parse(self, batch: pa.RecordBatch, path: Path | None = None, first: int = 0) -> Batch:
        """Return the values of a batch of text, whose first row is number `first` of `path`."""
        columns = {}
        for name in self.names:
            try:
                columns[name] = self._spelling.parse(name, batch[name])
            except pa.ArrowInvalid as error:
                row, kind = (
                    self._spelling.first_fault(name, batch[name]),
                    self._spelling.kinds[name],
                )
                raise InvalidValueError(
                    f"column {name!r} of {path} has {batch[name][row].as_py()!r} in row "
                    f"{first + row + 1} of the data, which cannot be read as a {kind}; "
                    f"{ADVICE[kind]}, or name the column in text_columns= (--text-column)"
                ) from error
        return pa.record_batch(columns)

    def text(self) -> Generator[tuple[Path, int, pa.RecordBatch], None, None]:
        """Yield each batch as it is written, less blank rows, with its file and first row."""
        for path in self._paths:
            with reading(path):
                layout = find_layout(path, self._options)
                places, first = self._places(path, layout), 0
                for batch in _cells(path, layout):
                    filled = functools.reduce(
                        pc.or_, (column.is_valid() for column in batch.columns)
                    )
                    batch = batch if filled.false_count == 0 else batch.filter(filled)
                    yield path, first, batch.select(places).rename_columns(self._all)
                    first += len(batch)

    def _places(self, path: Path, layout: Layout) -> list[int]:
        """Return where a file has the columns of the first file."""
        for spell in (str, str.casefold):
            names, wanted = [spell(name) for name in layout.names], list(map(spell, self._all))
            if sorted(name for name in names if name) == sorted(wanted):
                return [names.index(name) for name in wanted]
        raise InvalidValueError(f"{path} has the columns {layout.names}, not {self._all}")


def _cells(path: Path, layout: Layout) -> Iterator[pa.RecordBatch]:
    numbers = [str(place) for place in range(len(layout.names))]

    def skip_if_blank(row: Any) -> str:
        return "error" if row.text.strip(f" \t\x1a{layout.delimiter}") else "skip"

    try:
        with pyarrow.csv.open_csv(
            str(path),
            pyarrow.csv.ReadOptions(
                skip_rows=layout.skip_lines,
                column_names=numbers,
                block_size=_BLOCK_BYTES,
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                invalid_row_handler=skip_if_blank,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(numbers, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        ) as reader:
            yield from reader
    except pa.ArrowInvalid as error:
        if "Empty CSV file" not in str(error):  # a header, and no rows
            raise
