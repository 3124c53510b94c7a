"""What the commands that read and write files share."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from aliquot._errors import InvalidValueError
from aliquot._files import check_writable
from aliquot.sources import Files
from aliquot.sources._file_options import matching

_OPTIONS = [
    click.option("--format", help="parquet, arrow, csv or npy.  [default: by the name]"),
    click.option("--delimiter", help="Of CSV cells.  [default: found from the file]"),
    click.option("--decimal", help="The decimal mark of a CSV file: . or ,"),
    click.option("--date-format", help="Of CSV dates that are not ISO, such as %d/%m/%Y."),
    click.option("--skip-rows", type=int, help="Lines above the CSV header."),
    click.option("--header/--no-header", default=None, help="Whether the CSV file has one."),
    click.option("--text-column", "text_columns", multiple=True, help="Read it as text."),
    click.option("--skip-footer", type=int, help="Lines below the CSV table, such as a total."),
    click.option("--encoding", help="Of CSV text, such as cp1252.  [default: utf-8]"),
    click.option("--quoted-rows", is_flag=True, default=None, help="A CSV cell may hold rows."),
    click.option("--order", help="Of a folder's files: name or number.  [default: name]"),
]


def file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `Files`, and pass the command `as_data`, which applies them to a path."""

    @functools.wraps(command)
    def wrapped(*arguments: Any, **options: Any) -> None:
        given = {field.name: options.pop(field.name) for field in dataclasses.fields(Files)[1:]}
        given = {name: value for name, value in given.items() if value not in (None, ())}
        # A plain path stays one, so that a plugin may claim it.
        command(*arguments, **options, as_data=functools.partial(Files, **given) if given else str)

    return functools.reduce(lambda inner, option: option(inner), reversed(_OPTIONS), wrapped)


def check_output(output: Path, inputs: Iterable[str]) -> None:
    """Refuse an output that is an input, or lies in one, or cannot be a file."""
    for given in (path for each in inputs for path in [Path(each), *matching(each)]):
        is_same = output.exists() and given.exists() and output.samefile(given)
        if is_same or output.resolve().is_relative_to(given.resolve()):
            raise InvalidValueError(
                f"{output} would overwrite the input {given}, or become part of it"
            )
    check_writable(output)
