"""Writing the rows of `aliquot sample`, with every cell as it was."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

import aliquot
from aliquot.sources import Batch, Source
from aliquot.sources._csv._spellings import numbers
from aliquot.sources._csv._table import Csv
from aliquot.sources._files import format_of
from aliquot.sources._structs import Flattened

_FORMULA = r"(?s)^(\s*[-=+@].|[\t\r])"


class _Text(Source):
    """A CSV file's cells as they are written, so that a sample changes none of them."""

    def __init__(self, csv: Csv, with_index: bool) -> None:
        if (
            with_index and not csv.layout.names[0]
        ):  # a first column without a name, as pandas writes
            csv = copy.copy(csv)
            csv.names = ["", *csv.names]
        self._csv, self.names = csv, csv.names
        self.schema = pa.schema(dict.fromkeys(csv.names, pa.string()))

    def batches(self, rows: int) -> Iterator[Batch]:
        return (batch for _, _, batch in self._csv.text(0))


def writer_for(
    output: Path, source: Source, escape: bool
) -> tuple[Source, Callable[[pa.Table, Path], None]]:
    """Return the source to sample, and the function that writes its rows in `output`'s format."""
    format = format_of(output.with_name("x" + output.suffix))
    if format not in ("parquet", "arrow", "csv"):
        raise aliquot.InvalidValueError(f"{output} must end in .parquet, .arrow, .csv or .tsv")
    csv = source if isinstance(source, Csv) else None

    def write(table: pa.Table, path: Path) -> None:
        if csv and format != "csv":
            table = pa.table({name: _typed(csv, name, table[name]) for name in table.schema.names})
        try:
            if format == "parquet":
                pyarrow.parquet.write_table(table, path)
            elif format == "arrow":
                with pa.ipc.new_file(path, table.schema) as file:
                    file.write(table.unify_dictionaries())
            else:
                usual = csv.layout.delimiter if csv else ","
                delimiter = "\t" if output.suffix.lower() == ".tsv" else usual
                options = pyarrow.csv.WriteOptions(delimiter=delimiter)
                if table.num_columns == 1 and table[0].null_count:  # or its rows would be blank
                    table = pa.table([table[0].cast("string").fill_null("")], table.column_names)
                pyarrow.csv.write_csv(_without_formulas(table, escape), path, options)
        except pa.ArrowException as error:
            raise aliquot.InvalidValueError(f"cannot write {output}: {error}") from error

    if isinstance(source, Flattened) and format != "csv":
        return source.nested, write
    return (_Text(csv, format == "csv") if csv else source), write


def _typed(csv: Csv, name: str, cells: pa.ChunkedArray) -> Any:
    """Return text as the values that it spells, where that loses nothing."""
    with suppress(pa.ArrowInvalid, aliquot.AliquotError):
        if pc.all(pc.match_substring_regex(cells, r"^-?\d+$")).as_py():
            whole = cells.cast(pa.int64())
            return whole if whole.cast(pa.string()).equals(cells) else cells  # 007 is a name
        return csv.parse(pa.record_batch({name: cells.combine_chunks()}))[name]
    return cells


def _without_formulas(table: pa.Table, escape: bool) -> pa.Table:
    """Escape the names and cells that a spreadsheet would run, or else warn of the first."""
    columns, found = [pa.array(table.schema.names, pa.string()), *table.columns], []
    for place, column in enumerate(columns):
        kind = getattr(column.type, "value_type", column.type)
        if not any(word in str(kind) for word in ("string", "binary")) or pa.types.is_nested(
            column.type
        ):
            continue
        cells = pa.chunked_array(column.cast(pa.string())).combine_chunks()
        runs = pc.match_substring_regex(cells, _FORMULA)
        for decimal in ".," if runs.true_count else "":  # a signed number is only a number
            runs = pc.and_(runs, numbers(pc.utf8_trim(cells, " "), decimal).is_null())
        if runs.true_count:
            found.append(cells.filter(runs)[0].as_py())
            columns[place] = pc.if_else(runs, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
    if found and not escape:
        message = (
            f"a spreadsheet would run cells of the sample as formulas, such as {found[0][:60]!r}; "
            "they are written unchanged, and --escape-formulas would make them text"
        )
        warnings.warn(message, aliquot.AliquotWarning, stacklevel=2)
    return pa.table(columns[1:], columns[0].to_pylist()) if found and escape else table
