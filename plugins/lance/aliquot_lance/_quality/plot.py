"""Drawing an evaluation, or the candidates of `tune`, with Matplotlib.

The results are typed as `Any`, since their modules import this one.
"""

import os
from pathlib import Path
from typing import Any

import aliquot
from aliquot._plumbing import check_writable


def figure_for(path: str | os.PathLike[str]) -> Any:
    """Return an empty figure, or raise an error now if none could be saved at `path`."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        message = "a plot needs Matplotlib; install it with: pip install matplotlib"
        raise aliquot.UnavailableError(message) from error
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise aliquot.InvalidValueError(f"a plot's name must end in .png, .svg or .pdf, not {path}")
    folder = Path(path).parent
    if not folder.is_dir():
        raise aliquot.InvalidValueError(f"there is no folder {str(folder)!r}")
    check_writable(path)
    return Figure(figsize=(13, 4), layout="constrained")


def draw_evaluation(evaluation: Any, path: str | os.PathLike[str]) -> None:
    """Draw an `Evaluation`: recall against rows scanned and against time, and partition sizes."""
    figure = figure_for(path)
    figure.suptitle(evaluation.name, parse_math=False)
    rows_axes, time_axes, size_axes = figure.subplots(1, 3)

    _draw_recall(rows_axes, evaluation, "rows_scanned")
    rows_axes.set_xscale("log")
    rows_axes.legend()
    _draw_recall(time_axes, evaluation, "milliseconds")
    size_axes.hist(evaluation.partition_sizes, bins=30)
    size_axes.set(xlabel="rows in a partition", ylabel="partitions")
    _save(figure, path)


def draw_frontier(choice: Any, labels: list[str], path: str | os.PathLike[str]) -> None:
    """Draw the time and the recall of each candidate of a `Choice` against its size."""
    figure = figure_for(path)
    time_axes, recall_axes = figure.subplots(1, 2)
    for candidate, label in zip(choice.frontier, labels, strict=True):
        marker = "*" if candidate.build == choice.build else "o"
        style = {"marker": marker, "markersize": 9, "linestyle": ""}
        megabytes = candidate.index_bytes / 1e6
        time_axes.plot(megabytes, candidate.milliseconds, **style)
        recall_axes.plot(megabytes, candidate.recall, label=label, **style)
    recall_axes.axhline(choice.target_recall, color="grey", linestyle=":", label="target")
    time_axes.set(xlabel="index, MB", ylabel="milliseconds", xscale="log")
    recall_axes.set(xlabel="index, MB", ylabel=f"recall@{choice.k}", xscale="log")
    figure.legend(loc="outside right")
    _save(figure, path)


def _draw_recall(axes: Any, evaluation: Any, cost_field: str) -> None:
    """Draw recall against the field of `OperatingPoint` that `cost_field` names."""
    points = evaluation.points
    costs = [getattr(point, cost_field) for point in points]
    recalls = [point.recall for point in points]
    axes.plot(costs, recalls, "o-", label="by nprobes")
    for point, cost in zip(points, costs, strict=True):
        position = (cost, point.recall)
        axes.annotate(point.nprobes, position, (4, -11), textcoords="offset points", size="small")

    def mark(point: Any, marker: str, size: int, label: str) -> None:
        axes.plot(getattr(point, cost_field), point.recall, marker, markersize=size, label=label)

    if evaluation.default is not None:
        mark(evaluation.default, "s", 9, "default")
    if evaluation.replaced is not None:
        mark(evaluation.replaced, "x", 9, "replaced")
    if evaluation.target_recall is not None:
        axes.axhline(evaluation.target_recall, color="grey", linestyle=":", label="target")
    best = evaluation.recommended
    if best is not None:
        mark(best, "*", 14, f"nprobes={best.nprobes}, refine_factor={best.refine_factor}")
    axes.set(xlabel=cost_field.replace("_", " "), ylabel=f"recall@{evaluation.k}")


def _save(figure: Any, path: str | os.PathLike[str]) -> None:
    with aliquot.hosts.atomic_write(path) as draft:
        figure.savefig(draft)
