"""The command `aliquot sketch`, which prints the quantiles of tables and of saved sketches."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import aliquot
from aliquot._cli.files import check_output, file_options, memory_limit_option
from aliquot._cli.sketch_report import as_table, describe
from aliquot._files import atomic_write
from aliquot.quantiles import QuantileSketch
from aliquot.quantiles._format import MAGIC
from aliquot.sources import Source, open_source
from aliquot.sources._meanings import kind_of


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option(
    "-c",
    "--column",
    "columns",
    multiple=True,
    help="Sketch this column. Repeat the option for more.  [default: all that hold numbers]",
)
@click.option("--weight", help="Weight the rows by this column.")
@click.option(
    "-q",
    "--quantile",
    "quantiles",
    type=click.FloatRange(0, 1),
    multiple=True,
    default=(0.01, 0.25, 0.5, 0.75, 0.99),
    show_default=True,
    help="Print this quantile. Repeat the option for more.",
)
@click.option("--eps", type=float, help="The largest rank error allowed.  [default: 0.002]")
@click.option("--missing", type=float, help="Treat this value as missing.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Save the sketch here.")
@memory_limit_option
@click.option("--device", default="auto", show_default=True, help="Compute on this device.")
@click.option("--ray", "engine", flag_value="ray", help="Read on the running Ray cluster.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@file_options
@click.pass_obj
def sketch(
    registry: aliquot.Registry,
    /,
    files: tuple[str, ...],
    columns: tuple[str, ...],
    weight: str | None,
    quantiles: tuple[float, ...],
    eps: float | None,
    missing: float | None,
    output: Path | None,
    memory_limit: str | None,
    device: str,
    engine: str | None,
    as_json: bool,
    as_data: Callable[[str], Any],
) -> None:
    """Print the quantiles of each column, over all of FILES: tables or saved sketches."""
    if output is not None:
        check_output(output, files)
    saved = {file: _load(file, registry) for file in files if _is_sketch(file)}
    has_tables = any(file not in saved for file in files)
    if not has_tables and (columns or weight or missing is not None):
        raise click.UsageError("--column, --weight and --missing apply to tables, not to sketches")

    # Tables are sketched as the first saved sketch was, so that they can be merged with it.
    template = next(iter(saved.values()), QuantileSketch(registry=registry))
    eps = template.eps if eps is None else eps
    missing = template.missing if missing is None else missing
    merged = QuantileSketch(eps, missing=missing, device=device, registry=registry)
    kinds: dict[str, str] = {}
    for file in files:
        part = saved.get(file) or aliquot.sketch(
            as_data(file),
            columns or template.names,
            weight=weight,
            eps=eps,
            missing=missing,
            memory_limit=memory_limit,
            device=device,
            engine=engine,
            registry=registry,
        )
        try:
            if file not in saved and len(files) > 1:
                _check_kinds(open_source(as_data(file), registry=registry), part, kinds)
            merged.merge(part)
        except aliquot.InvalidValueError as error:
            raise aliquot.InvalidValueError(f"{file} does not fit: {error}") from error

    if output is not None:
        with atomic_write(output) as draft:
            draft.write_bytes(merged.to_bytes())
    report = describe(merged, columns, quantiles)
    click.echo(json.dumps(report, allow_nan=False) if as_json else as_table(report))


def _check_kinds(source: Source, part: QuantileSketch, kinds: dict[str, str]) -> None:
    """Refuse a table whose columns hold other kinds of value than in the earlier tables.

    `kinds` has what those held, and gains what this one adds.
    """
    if source.schema is None:
        return
    for name, count in zip(part.names or (), part.count, strict=True):
        kind = kind_of(source.schema.field(name).type)
        if not count:  # the type of a column without values is only a guess
            continue
        earlier_kind = kinds.setdefault(name.casefold(), kind)
        if kind != earlier_kind:
            message = f"column {name!r} holds {kind}, and {earlier_kind} in an earlier file"
            raise aliquot.InvalidValueError(message)


def _is_sketch(file: str) -> bool:
    if not Path(file).is_file():
        return False
    with Path(file).open("rb") as opened:
        return opened.read(len(MAGIC)) == MAGIC


def _load(file: str, registry: aliquot.Registry) -> QuantileSketch:
    try:
        return QuantileSketch.from_bytes(Path(file).read_bytes(), registry=registry)
    except aliquot.InvalidValueError as error:
        raise aliquot.InvalidValueError(f"{file}: {error}") from error
