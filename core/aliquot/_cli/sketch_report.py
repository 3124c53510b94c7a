"""What `aliquot sketch` prints: a report that JSON can hold, and the same report as a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aliquot.quantiles import QuantileSketch

_BARS = " ▁▂▃▄▅▆▇█"
_HISTOGRAM_BINS = 12
_HISTOGRAM_POINTS = 1000  # This many evenly spaced quantiles stand in for a column's values.


def describe(
    sketch: QuantileSketch, given_names: Sequence[str], quantiles: Sequence[float]
) -> dict[str, Any]:
    """Return the report on a sketch. `given_names` serve if the sketch has no names of its own."""
    names = sketch.names or given_names or [f"f{column}" for column in range(sketch.n_columns)]
    counts = sketch.count.tolist()
    missing_counts = sketch.missing_count.tolist()
    minima = sketch.minimum
    maxima = sketch.maximum
    rank_errors = sketch.rank_errors.tolist()
    keys = [f"{quantile:.15g}" for quantile in quantiles]
    values = sketch.quantiles(quantiles)
    points = sketch.quantiles((np.arange(_HISTOGRAM_POINTS) + 0.5) / _HISTOGRAM_POINTS)
    columns = [
        {
            "name": name,
            "count": counts[column],
            "missing": missing_counts[column],
            "min": _for_json(minima[column]),
            "quantiles": dict(zip(keys, map(_for_json, values[:, column]), strict=True)),
            "max": _for_json(maxima[column]),
            "rank_error": rank_errors[column],
            "histogram": _histogram(points[:, column]),
        }
        for column, name in enumerate(names)
    ]
    return {"rows": sketch.n_rows, "columns": columns}


def as_table(report: dict[str, Any]) -> str:
    """Return a report as aligned text, with a line for each column of the data."""
    columns = report["columns"]
    quantiles = columns[0]["quantiles"] if columns else []
    percents = [f"{float(quantile) * 100:.12g}%" for quantile in quantiles]
    header = ["column", "count", "missing", "min", *percents, "max", "rank error", "histogram"]
    rows = [header, *map(_cells_of, columns)]

    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    name_width, *figure_widths, _ = widths
    lines = []
    for name, *figures, bars in rows:
        cells = [name.ljust(name_width), *map(str.rjust, figures, figure_widths), bars]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def _for_json(value: float) -> float | str | None:
    """Return a number as JSON can hold it: NaN as `None`, and an infinity as text."""
    if np.isnan(value):
        return None
    return str(value) if np.isinf(value) else float(value)


def _histogram(points: Any) -> list[float]:
    """Return the fraction of ascending points in each of some equal bins.

    The bins span the 1st to the 99th percentile, and the outer two take in what lies beyond.
    """
    values = points[np.isfinite(points)] / 2  # halved, so that no difference overflows
    if not len(values):
        return []
    n_beyond = len(values) // 100
    low = values[n_beyond]
    high = values[-1 - n_beyond]
    positions = (np.clip(values, low, high) - low) / ((high - low) or 1) * _HISTOGRAM_BINS
    bins = np.minimum(positions.astype(int), _HISTOGRAM_BINS - 1)
    counts = np.bincount(bins, minlength=_HISTOGRAM_BINS)
    return [float(count) / len(values) for count in counts]


def _cells_of(column: dict[str, Any]) -> list[str]:
    """Return the cells of the table's line for one column of the data."""
    name = column["name"]
    values = [column["min"], *column["quantiles"].values(), column["max"]]
    return [
        name if name.isprintable() else ascii(name),
        f"{column['count']:,}",
        f"{column['missing']:,}",
        *map(_format_value, values),
        f"{column['rank_error']:.3%}" if column["rank_error"] else "exact",
        _as_bars(column["histogram"]),
    ]


def _format_value(value: float | str | None) -> str:
    if value is None:
        return "-"
    number = float(value)
    digits = 10 if abs(number) >= 1e6 else 6  # times in seconds and long ids need their digits
    return f"{number:.{digits}g}"


def _as_bars(histogram: list[float]) -> str:
    tallest = len(_BARS) - 1
    heights = [int(np.ceil(fraction / max(histogram) * tallest)) for fraction in histogram]
    return "".join(_BARS[height] for height in heights)
