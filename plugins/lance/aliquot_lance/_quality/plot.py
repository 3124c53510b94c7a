"""An evaluation, or a choice of index, as a picture."""

import os
from pathlib import Path
from typing import Any

import aliquot


def figure_for(path: str | os.PathLike[str]) -> Any:
    """Return an empty figure, or say now why none could be saved at `path`."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        message = "a plot needs Matplotlib; install it with: pip install matplotlib"
        raise aliquot.UnavailableError(message) from error
    figure = Figure(figsize=(13, 4), layout="constrained")
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise aliquot.InvalidValueError(f"a plot's name must end in .png, .svg or .pdf, not {path}")
    if not Path(path).parent.is_dir():
        raise aliquot.InvalidValueError(f"there is no folder {str(Path(path).parent)!r}")
    aliquot.hosts.check_writable(path)
    return figure


def draw(evaluation: Any, path: str | os.PathLike[str]) -> None:
    figure, points, best = figure_for(path), evaluation.points, evaluation.recommended
    figure.suptitle(evaluation.name, parse_math=False)
    *curves, balance = figure.subplots(1, 3)
    for axes, cost in zip(curves, ("rows_scanned", "milliseconds"), strict=True):
        places = [(getattr(point, cost), point.recall) for point in points]
        axes.plot(*zip(*places, strict=True), "o-", label="by nprobes")
        for point, place in zip(points, places, strict=True):
            axes.annotate(point.nprobes, place, (4, -11), textcoords="offset points", size="small")
        for label, marker in ("default", "s"), ("replaced", "x"):
            if point := getattr(evaluation, label):
                axes.plot(getattr(point, cost), point.recall, marker, markersize=9, label=label)
        if evaluation.target_recall is not None:
            axes.axhline(evaluation.target_recall, color="grey", linestyle=":", label="target")
        if best is not None:
            setting = f"nprobes={best.nprobes}, refine_factor={best.refine_factor}"
            axes.plot(getattr(best, cost), best.recall, "*", markersize=14, label=setting)
        axes.set(xlabel=cost.replace("_", " "), ylabel=f"recall@{evaluation.k}")
    curves[0].set_xscale("log")
    curves[0].legend()
    balance.hist(evaluation.partition_sizes, bins=30)
    balance.set(xlabel="rows in a partition", ylabel="partitions")
    with aliquot.hosts.atomic_write(path) as draft:
        figure.savefig(draft)


def draw_frontier(choice: Any, labels: list[str], path: str | os.PathLike[str]) -> None:
    figure = figure_for(path)
    times, recalls = figure.subplots(1, 2)
    for each, label in zip(choice.frontier, labels, strict=True):
        style = {
            "marker": "*" if each.build == choice.build else "o",
            "markersize": 9,
            "linestyle": "",
        }
        times.plot(each.index_bytes / 1e6, each.milliseconds, **style)
        recalls.plot(each.index_bytes / 1e6, each.recall, label=label, **style)
    recalls.axhline(choice.target_recall, color="grey", linestyle=":", label="target")
    times.set(xlabel="index, MB", ylabel="milliseconds", xscale="log")
    recalls.set(xlabel="index, MB", ylabel=f"recall@{choice.k}", xscale="log")
    figure.legend(loc="outside right")
    with aliquot.hosts.atomic_write(path) as draft:
        figure.savefig(draft)
