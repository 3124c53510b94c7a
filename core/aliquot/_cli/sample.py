"""The command `aliquot sample`, which writes a random sample of a table's rows."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import aliquot
from aliquot._cli.files import check_output, file_options, memory_limit_option
from aliquot._errors import printable
from aliquot._files import atomic_write


@click.command()
@click.argument("file")
@click.option("-n", "--size", type=click.IntRange(0), help="Draw this many rows.")
@click.option(
    "--rate", type=click.FloatRange(0, 1), help="Draw this fraction of the rows, in place of -n."
)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    required=True,
    help="Write the sample to this .parquet, .arrow, .csv or .tsv file.",
)
@click.option(
    "--sampler",
    help="Draw with this row sampler.  "
    "[default: uniform, or reservoir if the number of rows is not known]",
)
@click.option(
    "--label", help="Keep the proportions of this column's classes, with the stratified sampler."
)
@click.option(
    "--group", help="Keep rows with the same id in this column together, with the group sampler."
)
@click.option("--weight", help="Draw rows in proportion to this column, with the weighted sampler.")
@click.option(
    "--escape-formulas",
    is_flag=True,
    help="Put ' before each CSV cell that a spreadsheet would run, such as =1+1.",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**64 - 1),
    default=0,
    show_default=True,
    help="The same seed draws the same rows.",
)
@memory_limit_option
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@file_options
@click.pass_obj
def sample(
    registry: aliquot.Registry,
    /,
    file: str,
    size: int | None,
    rate: float | None,
    output: Path,
    sampler: str | None,
    label: str | None,
    group: str | None,
    weight: str | None,
    escape_formulas: bool,
    seed: int,
    memory_limit: str | None,
    as_json: bool,
    as_data: Callable[[str], Any],
) -> None:
    """Write a random sample of the rows of FILE, in their order."""
    from aliquot._cli.draw_rows import Request, draw, read_columns  # these import pyarrow, slowly
    from aliquot._cli.write_rows import Writer

    if (size is None) == (rate is None):
        raise click.UsageError("give one of --size and --rate")
    check_output(output, [file])
    source = aliquot.sources.open_source(as_data(file), registry=registry)
    writer = Writer(source, output, escape_formulas)
    columns = read_columns(source, {"label": label, "group": group, "weight": weight}, memory_limit)
    request = Request(size, rate, sampler, seed, memory_limit, registry)
    table, n_rows = draw(writer.source_as_stored(), columns, request)
    with atomic_write(output) as draft:
        writer.write(table, draft)
    if as_json:
        facts = {"rows_read": n_rows, "rows_written": len(table), "output": str(output)}
        click.echo(json.dumps(facts))
    else:
        click.echo(printable(f"{len(table):,} of {n_rows:,} rows -> {output}"))
