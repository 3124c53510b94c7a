"""`aliquot sketch`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np

import aliquot
from aliquot._cli.files import check_output, file_options
from aliquot._files import atomic_write
from aliquot.quantiles import QuantileSketch
from aliquot.quantiles._format import MAGIC

_BARS = " ▁▂▃▄▅▆▇█"
_BINS = 12


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option("-c", "--column", "columns", multiple=True, help="[default: all that hold numbers]")
@click.option("--weight", help="The column that weights the rows.")
@click.option(
    "-q",
    "--quantile",
    "shares",
    type=click.FloatRange(0, 1),
    multiple=True,
    default=(0.01, 0.25, 0.5, 0.75, 0.99),
    show_default=True,
)
@click.option("--eps", type=float, help="The most rank error.  [default: 0.002]")
@click.option("--missing", type=float, help="A value that stands for a missing one.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Save the sketch here.")
@click.option("--memory-limit", help="For reading.  [default: 64MB]")
@click.option("--device", default="auto", show_default=True, help="Where to compute.")
@click.option("--ray", "engine", flag_value="ray", help="Read on the running Ray cluster.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@file_options
@click.pass_obj
def sketch(
    registry: aliquot.Registry,
    /,
    files: tuple[str, ...],
    columns: tuple[str, ...],
    shares: tuple[float, ...],
    eps: float | None,
    output: Path | None,
    as_json: bool,
    as_data: Callable[[str], Any],
    **options: Any,
) -> None:
    """Print the quantiles of each column of FILES, which are tables or saved sketches, together."""
    if output is not None:
        check_output(output, files)
    saved = {file: _load(file, registry) for file in files if _is_sketch(file)}
    if len(saved) == len(set(files)) and (
        columns or options["weight"] or options["missing"] is not None
    ):
        raise click.UsageError("--column, --weight and --missing apply to tables, not to sketches")
    first = next(iter(saved.values()), QuantileSketch(registry=registry))  # tables follow its lead
    eps = first.eps if eps is None else eps
    options["missing"] = first.missing if options["missing"] is None else options["missing"]
    whole = QuantileSketch(
        eps, missing=options["missing"], device=options["device"], registry=registry
    )
    for file in files:
        part = saved.get(file) or aliquot.sketch(
            as_data(file), columns or first.names, eps=eps, registry=registry, **options
        )
        try:
            whole.merge(part)
        except aliquot.InvalidValueError as error:
            raise aliquot.InvalidValueError(f"{file} does not fit: {error}") from error
    if output is not None:
        with atomic_write(output) as draft:
            draft.write_bytes(whole.to_bytes())
    facts = _describe(whole, columns, shares)
    click.echo(json.dumps(facts, allow_nan=False) if as_json else _table(facts))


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


def _describe(
    sketch: QuantileSketch, columns: tuple[str, ...], shares: tuple[float, ...]
) -> dict[str, Any]:
    fields = {
        "name": sketch.names or columns or [f"f{column}" for column in range(sketch.n_columns)],
        "count": sketch.count.tolist(),
        "missing": sketch.missing_count.tolist(),
        "min": map(_plain, sketch.minimum),
        "quantiles": (
            {f"{share:.15g}": _plain(value) for share, value in zip(shares, column, strict=True)}
            for column in sketch.quantiles(shares).T
        ),
        "max": map(_plain, sketch.maximum),
        "rank_error": sketch.rank_errors.tolist(),
        "histogram": map(_histogram, sketch.quantiles((np.arange(1000) + 0.5) / 1000).T),
    }
    rows = zip(*fields.values(), strict=True)
    return {"rows": sketch.n_rows, "columns": [dict(zip(fields, row, strict=True)) for row in rows]}


def _plain(value: float) -> float | str | None:
    """Return a number as JSON can hold it."""
    return None if np.isnan(value) else str(value) if np.isinf(value) else float(value)


def _histogram(quantiles: Any) -> list[float]:
    """Return the share in each of some even bins, from the 1st to the 99th percentile."""
    values = quantiles[np.isfinite(quantiles)] / 2  # halved, so that no difference overflows
    if not len(values):
        return []
    low, high = values[len(values) // 100], values[-1 - len(values) // 100]
    places = (np.clip(values, low, high) - low) / ((high - low) or 1) * _BINS
    counts = np.bincount(np.minimum(places.astype(int), _BINS - 1), minlength=_BINS)
    return [float(count) / len(values) for count in counts]


def _table(facts: dict[str, Any]) -> str:
    def cell(value: Any) -> str:
        if value is None:
            return "-"
        digits = 10 if _is_large(value) else 6
        return f"{float(value):.{digits}g}"

    shares = [
        f"{float(s) * 100:.12g}%" for column in facts["columns"][:1] for s in column["quantiles"]
    ]
    lines = [["column", "count", "missing", "min", *shares, "max", "rank error", "histogram"]]
    for c in facts["columns"]:
        bars = [_BARS[int(np.ceil(share / max(c["histogram"]) * 8))] for share in c["histogram"]]
        lines.append(
            [
                c["name"] if c["name"].isprintable() else ascii(c["name"]),
                f"{c['count']:,}",
                f"{c['missing']:,}",
                *map(cell, [c["min"], *c["quantiles"].values(), c["max"]]),
                f"{c['rank_error']:.3%}" if c["rank_error"] else "exact",
                "".join(bars),
            ]
        )
    first, *widths, _ = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths), bars]).rstrip()
        for name, *cells, bars in lines
    )


def _is_large(value: Any) -> bool:
    return abs(float(value)) >= 1e6  # times in seconds and long ids need their digits
