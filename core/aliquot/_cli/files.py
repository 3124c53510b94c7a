"""The options and checks that the commands which read and write files share."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from aliquot._errors import InvalidValueError
from aliquot._files import check_writable
from aliquot.sources import Files
from aliquot.sources._file_options import expand_pattern

# There is one option for each field of `Files` but the path.
_OPTIONS = [
    click.option(
        "--format", help="Read the input as parquet, arrow, csv or npy.  [default: by its suffix]"
    ),
    click.option(
        "--delimiter", help="The character between CSV cells.  [default: found from the file]"
    ),
    click.option("--decimal", help="The decimal mark of a CSV file, which is '.' or ','."),
    click.option(
        "--date-format", help="The format of CSV dates that are not ISO, such as %d/%m/%Y."
    ),
    click.option("--skip-rows", type=int, help="Skip this many lines above the CSV header."),
    click.option(
        "--header/--no-header",
        default=None,
        help="Say whether the first row of a CSV file holds the columns' names.",
    ),
    click.option(
        "--text-column",
        "text_columns",
        multiple=True,
        help="Read this CSV column as text. Repeat the option for more columns.",
    ),
    click.option(
        "--skip-footer", type=int, help="Skip this many lines below the CSV table, such as a total."
    ),
    click.option("--encoding", help="The encoding of CSV text, such as cp1252.  [default: utf-8]"),
    click.option(
        "--quoted-rows",
        is_flag=True,
        default=None,
        help="Allow a quoted CSV cell to hold lines that look like rows.",
    ),
    click.option(
        "--order",
        help="Sort a folder's files by 'name' (part-10 before part-2) or by 'number'.  "
        "[default: name]",
    ),
]

memory_limit_option = click.option(
    "--memory-limit", help="The memory that the batches being read may take.  [default: 64MB]"
)


def file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `Files` to a command.

    In their place the command gets one argument, `as_data`: a function that applies them to a path.
    """

    @functools.wraps(command)
    def wrapped(*arguments: Any, **options: Any) -> None:
        names = [field.name for field in dataclasses.fields(Files) if field.name != "path"]
        values = {name: options.pop(name) for name in names}
        given = {name: value for name, value in values.items() if value not in (None, ())}
        # Without options a path stays plain text, so that a plugin may claim it.
        as_data = functools.partial(Files, **given) if given else str
        command(*arguments, **options, as_data=as_data)

    decorated: Callable[..., None] = wrapped
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def check_output(output: Path, inputs: Iterable[str]) -> None:
    """Refuse an output that is an input, or lies in one, or cannot be a file."""
    for given in inputs:
        for path in Path(given), *expand_pattern(given):
            is_same = output.exists() and path.exists() and output.samefile(path)
            if is_same or output.resolve().is_relative_to(path.resolve()):
                raise InvalidValueError(
                    f"{output} would overwrite the input {path}, or become part of it"
                )
    check_writable(output)
