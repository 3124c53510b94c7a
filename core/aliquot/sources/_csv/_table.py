"""CSV files as a source."""

import copy
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from aliquot._errors import InvalidValueError
from aliquot.sources._csv._blocks import EMPTY_BLOCK, MAX_ROW_BYTES, read_blocks, refuse_total
from aliquot.sources._csv._cells import refuse_quoted_rows, split_cells
from aliquot.sources._csv._column import IN_DOUBT, Column, cleaned
from aliquot.sources._csv._inference import (
    follow_earlier_file,
    follow_other_columns,
    infer_column,
    needs_more_cells,
    refuse_files_that_disagree,
    shows_decimal_commas,
    spelling_of,
)
from aliquot.sources._csv._layout import Layout, find_layout
from aliquot.sources._file_options import Files
from aliquot.sources._selection import columns_needed, select_fields
from aliquot.sources._source import Batch, Source, Spelling

_HEAD_CELLS = 1000  # This many of a column's first cells are kept as evidence of its spelling.


class TextBatch(NamedTuple):
    """Some rows of one file, whose cells are still text."""

    cells: pa.RecordBatch
    path: Path
    first_row: int
    """The number of rows of data that the file has above these."""
    delimiter: str


class Csv(Source):
    """Files with the same columns. Cells are read as text, and only the wanted ones are parsed."""

    def __init__(self, paths: list[Path], options: Files) -> None:
        self._paths = paths
        self._options = options
        self.layout = find_layout(paths[0], options)
        # A column without a name is a frame's index, or what a trailing delimiter leaves.
        self.names = [name for name in self.layout.names if name]
        self._all_names = self.find(self.names)  # `find` refuses a name that occurs twice

        columns, heads = self._infer_columns()
        self._columns = follow_other_columns(columns, heads, self.layout.delimiter)
        self._heads = {name: head[:_HEAD_CELLS] for name, head in heads.items()}
        self.schema = self._schema_of(self._columns)

    def _infer_columns(self) -> tuple[dict[str, Column], dict[str, pa.Array]]:
        """Judge each column by its own first values, reading on for as long as they settle nothing.

        Return the columns, and the cells that each was judged by.
        """
        columns = dict.fromkeys(self.find(self._options.text_columns), Column())
        heads = dict.fromkeys(self.names, pa.array([], pa.string()))
        undecided = [name for name in self.names if name not in columns]
        with closing(self.text_batches(check=False)) as text_batches:
            while undecided and (batches := _next_batches(text_batches)):
                for name in undecided:
                    cells = pa.concat_arrays([batch.cells[name] for batch in batches])
                    cells = cleaned(cells).drop_null()
                    if name in columns and not len(cells):
                        continue
                    # The column's first cells count in every judgement, and twice in the first.
                    first_cells = heads[name] if name in columns else cells
                    heads[name] = pa.concat_arrays([first_cells[:_HEAD_CELLS], cells])
                    columns[name] = infer_column(heads[name], self._options)
                    if columns[name].kind == "text" and len(batches) > 1:
                        refuse_files_that_disagree(
                            name, _heads_by_file(batches, name), self._options
                        )
                undecided = [
                    name for name in undecided if needs_more_cells(columns[name], heads[name])
                ]
        for name in self.names:
            if name not in columns:  # the files have no rows
                columns[name] = infer_column(heads[name], self._options)
        return {name: columns[name] for name in self.names}, heads

    def narrow(self, columns: Sequence[str], filter: Any = None) -> Source:
        if filter is not None:
            # Only the needed columns are parsed, so another that cannot be read does no harm.
            needed = self.narrow(columns_needed(self.names, columns, filter))
            return Source.narrow(needed, columns, filter)
        narrowed = copy.copy(self)
        narrowed.names = list(columns)
        narrowed.schema = select_fields(self.schema, columns)
        return narrowed

    def with_categories(self, categories: Mapping[str, Any]) -> Source:
        changes = {}
        for given_name, values in categories.items():
            if pa.types.is_string(values.type):
                (name,) = self.find(given_name)
                changes[name] = Column.of_categories(values)
        return self._with_columns(changes)

    def _spellings(self) -> Mapping[str, Spelling]:
        return {
            name: spelling_of(column, self.layout.delimiter)
            for name, column in self._columns.items()
            if column.kind in ("number", "time")
        }

    def _with_spellings(self, earlier: Mapping[str, Spelling]) -> Source:
        own_names = {name.casefold(): name for name in self.names}
        own_names |= {name: name for name in self.names}
        has_commas = shows_decimal_commas(self._columns, self._heads)
        changes = {}
        for earlier_name, spelling in earlier.items():
            name = own_names.get(earlier_name, own_names.get(earlier_name.casefold()))
            held_times = spelling.zone is not None
            if name is None or (held_times and self._options.date_format):
                continue  # a date_format that the user gives now overrides the earlier one
            changes[name] = follow_earlier_file(
                self._columns[name], self._heads[name], self.layout.delimiter, spelling, has_commas
            )
        return self._with_columns(changes)

    def _with_columns(self, changes: dict[str, Column]) -> "Csv":
        changed = copy.copy(self)
        changed._columns = self._columns | changes
        changed.schema = self._schema_of(changed._columns)
        return changed

    def _schema_of(self, columns: dict[str, Column]) -> pa.Schema:
        return pa.schema({name: columns[name].type for name in self.names})

    def split(self) -> Sequence[Source]:
        parts = []
        for path in self._paths:
            part = copy.copy(self)
            part._paths = [path.absolute()]
            parts.append(part)
        return parts

    def batches(self, rows: int) -> Iterator[Batch]:
        for batch in self.text_batches(int(rows * self.row_bytes) // 2):
            is_alike = batch.delimiter == self.layout.delimiter or self._options.decimal
            reader = self if is_alike else self._doubting_decimal_marks()
            yield reader.parse(batch.cells, batch.path, batch.first_row)

    def _doubting_decimal_marks(self) -> "Csv":
        """Return the reader for a file that has another delimiter, and so came from elsewhere."""
        changes = {
            name: column.with_spellings(*IN_DOUBT)
            for name, column in self._columns.items()
            if column.kind == "number"
        }
        return self._with_columns(changes)

    def parse(self, cells: pa.RecordBatch, path: Path | None = None, first_row: int = 0) -> Batch:
        """Return the values of a batch of text. `path` and `first_row` are for error messages."""
        values = {}
        for name, text in zip(cells.schema.names, cells.columns, strict=True):
            values[name] = self._columns[name].parse(text, f"column {name!r} of {path}", first_row)
        return pa.record_batch(values)

    def text_batches(self, size: int = 0, check: bool = True) -> Generator[TextBatch, None, None]:
        """Yield the cells of the wanted columns, from `size` bytes at a time, or 1 MiB at least.

        With `check`, a row that may not be data is an error: a second header, a total, or rows
        inside a quoted cell.
        """
        for path in self._paths:
            yield from self._text_batches_of(path, max(size, MAX_ROW_BYTES), check)

    def _text_batches_of(self, path: Path, size: int, check: bool) -> Iterator[TextBatch]:
        options = self._options
        layout = find_layout(path, options)
        positions = self._positions_in(layout, path)
        first_row = 0
        last_block = EMPTY_BLOCK
        for block in read_blocks(path, options, size, layout.skip_lines, layout.delimiter):
            if not block.text.strip():
                continue
            cells = split_cells(block, layout, path)
            if not len(cells):
                continue
            if check and b'"' in block.text and not options.quoted_rows:
                refuse_quoted_rows(cells, path, first_row, layout.delimiter)
            wanted = cells.select(positions).rename_columns(self.names)
            if check and first_row == 0:
                self._refuse_second_header(wanted[:1], path, layout)
            yield TextBatch(wanted, path, first_row, layout.delimiter)
            first_row += len(cells)
            last_block = block
        if check and options.skip_footer is None:
            refuse_total(path, last_block, layout.delimiter)

    def _refuse_second_header(self, row: pa.RecordBatch, path: Path, layout: Layout) -> None:
        """Raise an error if a first row has words, such as units, wherever values should be."""
        words = []
        for name, column in self._columns.items():
            if column.kind == "text" or name not in self.names:
                continue
            try:
                if not column.parse(row[name], name, 0).null_count:
                    return  # the row has a value, so it is data
            except InvalidValueError:
                words.append(row[name][0].as_py())
        has_digits = any(character.isdigit() for character in "".join(words))
        if len(words) > 1 and not has_digits:
            raise InvalidValueError(
                f"the first row of {path} has words such as {words[0][:60]!r} where values should "
                f"be; if it is the header, give skip_rows={layout.skip_lines} (--skip-rows), and "
                "if it holds units, delete it"
            )

    def _positions_in(self, layout: Layout, path: Path) -> list[int]:
        """Return the positions of the wanted columns in one of the files.

        The file must have the names that the first file has, in any order and letter case.
        """
        wants_index = "" in self.names  # `aliquot sample` keeps a first column without a name
        for normalize in (str, str.casefold):
            names = [normalize(name) for name in layout.names]
            has_same_names = sorted(filter(None, names)) == sorted(map(normalize, self._all_names))
            if has_same_names and ("" in names or not wants_index):
                positions: dict[str, int] = {}
                for position, name in enumerate(names):
                    positions.setdefault(name, position)
                return [positions[normalize(name)] for name in self.names]
        raise InvalidValueError(f"{path} has the columns {layout.names}, not {self._all_names}")


def _next_batches(text_batches: Iterator[TextBatch]) -> list[TextBatch]:
    """Return the next batch, and more if it is short, as that of a small file is."""
    batches = []
    n_bytes = 0
    for batch in text_batches:
        batches.append(batch)
        n_bytes += batch.cells.nbytes
        if n_bytes >= MAX_ROW_BYTES:
            break
    return batches


def _heads_by_file(batches: list[TextBatch], name: str) -> Iterator[tuple[Path, pa.Array]]:
    """Yield each batch's file with its values in one column, unless it has none."""
    for batch in batches:
        head = cleaned(batch.cells[name]).drop_null()
        if len(head):
            yield batch.path, head
