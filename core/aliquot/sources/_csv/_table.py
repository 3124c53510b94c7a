"""CSV files as a source."""

import copy
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from aliquot._errors import InvalidValueError
from aliquot.sources._csv._blocks import ROW_BYTES, blocks, refuse_total
from aliquot.sources._csv._layout import Layout, find_layout
from aliquot.sources._csv._values import Column, cleaned, settled
from aliquot.sources._file_options import Files
from aliquot.sources._source import Batch, Source, Spelling, named_in, projected

_KEPT_CELLS = 1000


class Csv(Source):
    """Files with the same columns. Cells are read as text, and only the wanted ones are parsed."""

    def __init__(self, paths: list[Path], options: Files) -> None:
        self._paths = paths
        self._options = options
        self.layout = find_layout(paths[0], options)
        # A column without a name is a frame's index, or what a trailing delimiter leaves.
        self.names = [name for name in self.layout.names if name]
        self._all = self.find(self.names)
        self.columns = self._judged(self.find(options.text_columns))
        self.schema = pa.schema({name: self.columns[name].type for name in self.names})

    def _judged(self, text: list[str]) -> dict[str, Column]:
        """Judge each column by its first values, reading on while they settle nothing."""
        columns, head = dict.fromkeys(text, Column()), dict[str, pa.Array]()
        undecided = [name for name in self.names if name not in columns]
        with closing(self.text(ROW_BYTES, checks=False)) as parts:
            while undecided and (batches := _a_block_of(parts)):
                for name in undecided:
                    cells = pa.concat_arrays([batch[name] for batch in batches])
                    if len(cells := cleaned(cells).drop_null()) or name not in head:
                        head[name] = pa.concat_arrays([head.get(name, cells)[:_KEPT_CELLS], cells])
                        columns[name] = Column.of(head[name], self._options)
                undecided = [name for name in undecided if columns[name].is_open(head[name])]
        nothing = pa.array([], pa.string())
        head = {name: head.get(name, nothing) for name in self.names}
        columns = {name: columns.get(name) or Column.of(head[name], self._options) for name in head}
        self._head = {name: cells[:_KEPT_CELLS] for name, cells in head.items()}
        return settled(columns, head, self.layout.delimiter)

    def narrow(self, columns: Sequence[str], filter: Any = None) -> Source:
        if filter is not None:  # a column that is not needed and cannot be read does no harm
            return Source.narrow(
                self.narrow(named_in(self.names, columns, filter)), columns, filter
            )
        narrowed = copy.copy(self)
        narrowed.names, narrowed.schema = list(columns), projected(self.schema, columns)
        return narrowed

    def with_categories(self, categories: Mapping[str, Any]) -> Source:
        told = copy.copy(self)
        told.columns = dict(self.columns)
        for name, names in categories.items():
            if pa.types.is_string(names.type):
                told.columns[self.find([name])[0]] = Column.of_names(names)
        told.schema = pa.schema({name: told.columns[name].type for name in self.names})
        return told

    def _spellings(self) -> Mapping[str, Spelling]:
        return {
            name: column.spelling(self._head[name], self.layout.delimiter)
            for name, column in self.columns.items()
            if column.kind in ("number", "time")
        }

    def _with_spellings(self, known: Mapping[str, Spelling]) -> Source:
        told = copy.copy(self)
        told.columns = dict(self.columns)
        names = {name.casefold(): name for name in self.names} | {name: name for name in self.names}
        for earlier, spelling in known.items():
            name = names.get(earlier, names.get(earlier.casefold()))
            is_given = self._options.date_format and spelling.zone is not None
            if name is not None and not is_given:
                column = self.columns[name]
                told.columns[name] = column.following(
                    spelling, self._head[name], self.layout.delimiter
                )
        told.schema = pa.schema({name: told.columns[name].type for name in self.names})
        return told

    def split(self) -> Sequence[Source]:
        parts = [copy.copy(self) for _ in self._paths]
        for part, path in zip(parts, self._paths, strict=True):
            part._paths = [path.absolute()]
        return parts

    def batches(self, rows: int) -> Iterator[Batch]:
        for path, first, batch in self.text(int(rows * self.row_bytes) // 2):
            yield self.parse(batch, path, first)

    def parse(self, batch: pa.RecordBatch, path: Path | None = None, first: int = 0) -> Batch:
        """Return the values of a batch of text, whose first row is number `first` of `path`."""
        named = zip(batch.schema.names, batch.columns, strict=True)
        return pa.record_batch(
            {
                n: self.columns[n].parse(cells, f"column {n!r} of {path}", first)
                for n, cells in named
            }
        )

    def text(
        self, size: int, checks: bool = True
    ) -> Generator[tuple[Path, int, pa.RecordBatch], None, None]:
        """Yield the cells of about `size` bytes at a time, with their file and their first row."""
        for path in self._paths:
            layout, first, last = find_layout(path, self._options), 0, (0, b"")
            places, mark = self._places(path, layout), layout.delimiter
            where = max(size, ROW_BYTES), layout.skip_lines, mark
            for line, text in blocks(path, self._options, *where):
                if text.strip() and len(batch := _cells(text, layout, path, line)):
                    if checks and b'"' in text and not self._options.quoted_rows:
                        _refuse_quoted_rows(batch, path, first, mark)
                    wanted = batch.select(places).rename_columns(self.names)
                    if checks and first == 0:
                        self._refuse_second_header(wanted[:1], path, layout)
                    yield path, first, wanted
                    first, last = first + len(batch), (line, text)
            if checks and self._options.skip_footer is None:
                refuse_total(path, *last, mark)

    def _refuse_second_header(self, row: pa.RecordBatch, path: Path, layout: Layout) -> None:
        """Raise an error if a first row has words, such as units, wherever values should be."""
        words = []
        for name, column in self.columns.items():
            if column.kind == "text" or name not in self.names:
                continue
            try:
                if not column.parse(row[name], name, 0).null_count:
                    return
            except InvalidValueError:
                words.append(row[name][0].as_py())
        if len(words) > 1 and not any(character.isdigit() for character in "".join(words)):
            raise InvalidValueError(
                f"the first row of {path} has words such as {words[0][:60]!r} where values should "
                f"be; if it is the header, give skip_rows={layout.skip_lines} (--skip-rows), and "
                "if it holds units, delete it"
            )

    def _places(self, path: Path, layout: Layout) -> list[int]:
        """Return where a file has the wanted columns. It must have all those of the first file."""
        for spell in (str, str.casefold):
            names = [spell(name) for name in layout.names]
            places = {name: place for place, name in reversed([*enumerate(names)])}
            is_same = sorted(filter(None, names)) == sorted(map(spell, self._all))
            if is_same and ("" in places or "" not in self.names):
                return [places[spell(name)] for name in self.names]
        raise InvalidValueError(f"{path} has the columns {layout.names}, not {self._all}")


def _a_block_of(parts: Iterator[tuple[Path, int, pa.RecordBatch]]) -> list[pa.RecordBatch]:
    """Return the next batch, and if it is short, as that of a small file is, some more."""
    batches, size = [], 0
    while size < ROW_BYTES and (part := next(parts, None)):
        batches.append(part[2])
        size += part[2].nbytes
    return batches


def _refuse_quoted_rows(batch: pa.RecordBatch, path: Path, first: int, delimiter: str) -> None:
    """Two stray quotes, as in `"5 inch` and `6 inch"`, make one cell of the rows between them."""
    for cells in batch.columns if batch.num_columns > 1 else ():
        breaks = pc.count_substring(cells, "\n")
        if (is_long := pc.greater(breaks, 1)).true_count:
            cuts = pc.multiply(breaks, batch.num_columns - 1)
            has_rows = pc.and_(is_long, pc.equal(pc.count_substring(cells, delimiter), cuts))
            if (row := pc.index(has_rows, True).as_py()) >= 0:
                raise InvalidValueError(
                    f"a quoted cell in row {first + row + 1:,} of {path} has {breaks[row]} lines "
                    "that look like rows of the table; if they are, remove the quotes around them, "
                    "and if not, give quoted_rows=True (--quoted-rows)"
                )


def _cells(text: bytes, layout: Layout, path: Path, line: int) -> pa.RecordBatch:
    """Return the rows of a block that are not blank."""
    numbers, odd = [str(place) for place in range(len(layout.names))], []

    def skip_if_blank(row: Any) -> str:
        if not row.text.strip(f" \t\x1a{layout.delimiter}"):
            return "skip"
        odd.append(row)
        return "error"

    try:
        text.isascii() or text.decode()
        table = pyarrow.csv.read_csv(
            pa.py_buffer(text),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(text) + 1, column_names=numbers
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                invalid_row_handler=skip_if_blank,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(numbers, "string"),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except UnicodeError as error:
        raise InvalidValueError(f"{path} is not UTF-8 text; give encoding= (--encoding)") from error
    except pa.ArrowInvalid as error:
        if not odd:
            raise InvalidValueError(f"cannot read {path}: {error}") from error
        lines, start = text.splitlines(), odd[0].text.encode().splitlines()[0]
        line += lines.index(start) if start in lines else 0
        raise InvalidValueError(
            f"line {line:,} of {path} does not fit the header ({error}); mend it, or if it is "
            "below the table, give skip_footer= (--skip-footer)"
        ) from error
    batch = pa.record_batch([column.combine_chunks() for column in table.columns], numbers)
    blank = pa.repeat(True, len(batch))
    for column in batch.columns:  # an empty cell that is alone in its row was quoted to be kept
        empty = pc.equal(pc.utf8_trim(column, " \t\x1a"), "").fill_null(len(numbers) > 1)
        if not (blank := pc.and_(blank, empty)).true_count:
            return batch
    return batch.filter(pc.invert(blank))
