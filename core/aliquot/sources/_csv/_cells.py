"""Splitting a block of a CSV file into cells, which stay text."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from aliquot._errors import InvalidValueError
from aliquot.sources._csv._blocks import Block
from aliquot.sources._csv._layout import Layout, encoding_error

_BLANK = " \t\x1a"  # All that a blank cell may hold. DOS ends a text file with \x1a.


def split_cells(block: Block, layout: Layout, path: Path) -> pa.RecordBatch:
    """Return the rows of a block that are not blank. The columns are named by their positions."""
    if not block.text.isascii():
        try:
            block.text.decode()
        except UnicodeError as error:
            raise encoding_error(path) from error
    table = _read_as_text(block, layout, path)
    columns = [column.combine_chunks() for column in table.columns]
    return _without_blank_rows(pa.record_batch(columns, table.column_names))


def refuse_quoted_rows(batch: pa.RecordBatch, path: Path, first_row: int, delimiter: str) -> None:
    """Raise an error if a cell has several lines, with as many delimiters as rows would have.

    Two stray quotes, as in `"5 inch` and `6 inch"`, make one cell of all the rows between them.
    """
    delimiters_per_row = batch.num_columns - 1
    if not delimiters_per_row:
        return
    for cells in batch.columns:
        n_breaks = pc.count_substring(cells, "\n")
        is_long = pc.greater(n_breaks, 1)
        if not is_long.true_count:
            continue
        n_delimiters = pc.count_substring(cells, delimiter)
        fits_table = pc.equal(n_delimiters, pc.multiply(n_breaks, delimiters_per_row))
        row = pc.index(pc.and_(is_long, fits_table), True).as_py()
        if row >= 0:
            raise InvalidValueError(
                f"a quoted cell in row {first_row + row + 1:,} of {path} has {n_breaks[row]} lines "
                "that look like rows of the table; if they are, remove the quotes around them, "
                "and if not, give quoted_rows=True (--quoted-rows)"
            )


def _read_as_text(block: Block, layout: Layout, path: Path) -> pa.Table:
    """Have Arrow split the rows. A row of the wrong width is an error, unless it is blank."""
    names = [str(position) for position in range(len(layout.names))]
    misfits: list[str] = []

    def on_wrong_width(row: Any) -> str:
        if not row.text.strip(_BLANK + layout.delimiter):
            return "skip"
        misfits.append(row.text)
        return "error"

    read_options = pyarrow.csv.ReadOptions(
        use_threads=False, block_size=len(block.text) + 1, column_names=names
    )
    parse_options = pyarrow.csv.ParseOptions(
        delimiter=layout.delimiter, newlines_in_values=True, invalid_row_handler=on_wrong_width
    )
    convert_options = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(names, "string"), null_values=[""], strings_can_be_null=True
    )
    try:
        buffer = pa.py_buffer(block.text)
        return pyarrow.csv.read_csv(buffer, read_options, parse_options, convert_options)
    except pa.ArrowInvalid as error:
        if not misfits:
            raise InvalidValueError(f"cannot read {path}: {error}") from error
        raise InvalidValueError(
            f"line {_line_of(misfits[0], block):,} of {path} does not fit the header ({error}); "
            "mend it, or if it is below the table, give skip_footer= (--skip-footer)"
        ) from error


def _line_of(row: str, block: Block) -> int:
    """Return the line of the file at which a row starts, or the block's first if none matches."""
    lines = block.text.splitlines()
    start = row.encode().splitlines()[0]
    return block.line + (lines.index(start) if start in lines else 0)


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    # Arrow has dropped the empty lines. So in a table of one column, a null was quoted to be kept.
    is_null_blank = batch.num_columns > 1
    is_blank_row = pa.repeat(True, len(batch))
    for cells in batch.columns:
        is_blank_cell = pc.equal(pc.utf8_trim(cells, _BLANK), "").fill_null(is_null_blank)
        is_blank_row = pc.and_(is_blank_row, is_blank_cell)
        if not is_blank_row.true_count:
            return batch
    return batch.filter(pc.invert(is_blank_row))
