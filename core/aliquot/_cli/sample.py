"""`aliquot sample`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import aliquot
from aliquot._cli.files import check_output, file_options
from aliquot._errors import printable
from aliquot._files import atomic_write


@click.command()
@click.argument("file")
@click.option("-n", "--size", type=click.IntRange(0), help="The number of rows.")
@click.option("--rate", type=click.FloatRange(0, 1), help="Or the share of the rows.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    required=True,
    help="A .parquet, .arrow, .csv or .tsv file.",
)
@click.option("--sampler", help="[default: uniform, or reservoir if the length is not known]")
@click.option("--label", help="A column whose classes keep their shares: sampler stratified.")
@click.option("--group", help="A column of ids whose rows stay together: sampler group.")
@click.option("--weight", help="A column that rows are drawn in proportion to: sampler weighted.")
@click.option("--escape-formulas", is_flag=True, help="Put ' before CSV cells such as =1+1.")
@click.option("--seed", type=click.IntRange(0, 2**64 - 1), default=0, show_default=True)
@click.option("--memory-limit", help="For reading.  [default: 64MB]")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@file_options
@click.pass_obj
def sample(
    registry: aliquot.Registry,
    /,
    file: str,
    output: Path,
    as_json: bool,
    escape_formulas: bool,
    as_data: Callable[[str], Any],
    **options: Any,
) -> None:
    """Write a random sample of the rows of FILE, in their order."""
    from aliquot._cli.draw_rows import draw, read_columns  # these import pyarrow, which is slow
    from aliquot._cli.write_rows import writer_for

    if (options["size"] is None) == (options["rate"] is None):
        raise click.UsageError("give one of --size and --rate")
    check_output(output, [file])
    source = aliquot.sources.open_source(as_data(file), registry=registry)
    as_written, write = writer_for(output, source, escape_formulas)
    named = {role: options.pop(role) for role in ("label", "group", "weight")}
    columns = read_columns(source, named, options["memory_limit"])
    table, n_rows = draw(as_written, columns, registry=registry, **options)
    with atomic_write(output) as draft:
        write(table, draft)
    facts = {"rows_read": n_rows, "rows_written": len(table), "output": str(output)}
    line = printable(f"{len(table):,} of {n_rows:,} rows -> {output}")
    click.echo(json.dumps(facts) if as_json else line)
