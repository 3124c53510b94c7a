"""Writing the rows of `aliquot sample`, with every cell as it was."""

import copy
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

import aliquot
from aliquot.sources import Batch, Source
from aliquot.sources._csv._numbers import DECIMAL_MARKS, read_numbers
from aliquot.sources._csv._table import Csv
from aliquot.sources._csv._times import first_offset
from aliquot.sources._files import format_of
from aliquot.sources._structs import Flattened

# What a spreadsheet may run: "=1+1", " @SUM(A1)", "-A1", or a cell that starts with a tab or CR.
_FORMULA = r"(?s)^(\s*[-=+@].|[\t\r])"
_WHOLE_NUMBER = r"^-?\d+$"


class Writer:
    """Writes rows of `source` in the format that the suffix of `output` stands for."""

    def __init__(self, source: Source, output: Path, escape_formulas: bool) -> None:
        # Only the last suffix counts, since a compressed file cannot be written.
        self._format = format_of(output.with_name("x" + output.suffix))
        if self._format not in ("parquet", "arrow", "csv"):
            raise aliquot.InvalidValueError(f"{output} must end in .parquet, .arrow, .csv or .tsv")
        self._source = source
        self._output = output
        self._escape_formulas = escape_formulas

    def source_as_stored(self) -> Source:
        """Return the source to draw from, in which CSV cells are text and structs are nested.

        Structs stay flattened for a CSV file, which cannot hold them.
        """
        if isinstance(self._source, Csv):
            return _CsvText(self._source, keep_index=self._format == "csv")
        if isinstance(self._source, Flattened) and self._format != "csv":
            return self._source.nested
        return self._source

    def write(self, table: pa.Table, path: Path) -> None:
        """Write rows of `source_as_stored()` to `path`, which is a draft of the output."""
        if isinstance(self._source, Csv) and self._format != "csv":
            names = table.column_names
            table = pa.table({name: _as_values(self._source, name, table[name]) for name in names})
        try:
            if self._format == "parquet":
                pyarrow.parquet.write_table(table, path)
            elif self._format == "arrow":
                with pa.ipc.new_file(path, table.schema) as file:
                    file.write(table.unify_dictionaries())
            else:
                self._write_csv(table, path)
        except pa.ArrowException as error:
            raise aliquot.InvalidValueError(f"cannot write {self._output}: {error}") from error

    def _write_csv(self, table: pa.Table, path: Path) -> None:
        if self._output.suffix.lower() == ".tsv":
            delimiter = "\t"
        elif isinstance(self._source, Csv):
            delimiter = self._source.layout.delimiter
        else:
            delimiter = ","
        if table.num_columns == 1 and table[0].null_count:
            # A null would be a blank line, which readers skip. Empty text is written in quotes.
            table = pa.table([table[0].cast("string").fill_null("")], table.column_names)
        table = _guard_against_formulas(table, self._escape_formulas)
        pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(delimiter=delimiter))


class _CsvText(Source):
    """A CSV file's cells as they are written, so that a sample changes none of them."""

    def __init__(self, csv: Csv, keep_index: bool) -> None:
        has_index = not csv.layout.names[0]  # pandas writes it as a first column without a name
        if keep_index and has_index:
            csv = copy.copy(csv)
            csv.names = ["", *csv.names]
        self._csv = csv
        self.names = csv.names
        self.schema = pa.schema(dict.fromkeys(csv.names, pa.string()))

    def batches(self, rows: int) -> Iterator[Batch]:
        return (batch.cells for batch in self._csv.text_batches())


def _as_values(csv: Csv, name: str, cells: pa.ChunkedArray) -> Any:
    """Return a column of text as the values that it spells, or as text if that would lose any."""
    try:
        if pc.all(pc.match_substring_regex(cells, _WHOLE_NUMBER)).as_py():
            integers = cells.cast(pa.int64())
            is_lossless = integers.cast(pa.string()).equals(cells)  # 007 would lose its zeros
            return integers if is_lossless else cells
        text = cells.combine_chunks()
        values = csv.parse(pa.record_batch({name: text}))[name]
        offset = first_offset(text) if pa.types.is_timestamp(values.type) else None
        return values.cast(pa.timestamp("us", offset)) if offset else values
    except (pa.ArrowInvalid, aliquot.AliquotError):
        return cells


def _guard_against_formulas(table: pa.Table, escape: bool) -> pa.Table:
    """Escape the names and cells that a spreadsheet would run, or else warn of the first."""
    header = pa.array(table.column_names, pa.string())
    columns = [header, *table.columns]
    examples = []
    for position, column in enumerate(columns):
        if not _holds_text(column.type):
            continue
        cells = pa.chunked_array(column.cast(pa.string())).combine_chunks()
        is_formula = _are_formulas(cells)
        if is_formula.true_count:
            examples.append(cells.filter(is_formula)[0].as_py())
            escaped = pc.utf8_replace_slice(cells, 0, 0, "'")
            columns[position] = pc.if_else(is_formula, escaped, cells)
    if not examples:
        return table
    if escape:
        header, *columns = columns
        return pa.table(columns, header.to_pylist())
    message = (
        f"a spreadsheet would run cells of the sample as formulas, such as {examples[0][:60]!r}; "
        "they are written unchanged, and --escape-formulas would make them text"
    )
    warnings.warn(message, aliquot.AliquotWarning, stacklevel=2)
    return table


def _holds_text(arrow_type: Any) -> bool:
    """Return whether a type is any of Arrow's string and binary types, or a dictionary of one."""
    if pa.types.is_nested(arrow_type):
        return False
    name = str(getattr(arrow_type, "value_type", arrow_type))
    return "string" in name or "binary" in name


def _are_formulas(cells: pa.Array) -> pa.Array:
    is_formula = pc.match_substring_regex(cells, _FORMULA)
    if is_formula.true_count:
        trimmed = pc.utf8_trim(cells, " ")
        for decimal in DECIMAL_MARKS:  # a number with a sign is harmless
            is_formula = pc.and_(is_formula, read_numbers(trimmed, decimal).is_null())
    return is_formula
