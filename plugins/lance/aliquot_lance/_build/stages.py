"""The phases of a build, as the events that Lance gives to a `progress_callback`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from lance.progress import IndexProgress

_DEFAULT_ITERATIONS = 50  # Lance's default `max_iters`, which stands for the whole of clustering.


class _Stage(NamedTuple):
    """One stage of a build, in Lance's terms."""

    name: str
    total: int | None
    """The number of units in the stage, or `None` if Lance reports only its start and end."""
    unit: str


@dataclass(frozen=True)
class Stages:
    """Reports aliquot's phases to the user's `progress_callback`, as Lance's own stages."""

    callback: Callable[[IndexProgress], None]
    max_iters: int | None
    n_rows: int
    n_partitions: int

    def report(self, phase: str, event: Any, done: float) -> None:
        """Report a phase's start, progress or completion, if Lance has a stage like it."""
        stages = {
            "cluster": _Stage("train_ivf", self.max_iters or _DEFAULT_ITERATIONS, "iterations"),
            "codebook": _Stage("train_quantizer", None, ""),
            "encode": _Stage("shuffle", self.n_rows, "rows"),
            "write": _Stage("merge_partitions", self.n_partitions, "partitions"),
        }
        stage = stages.get(phase)
        if stage is None or (event == "progress" and not stage.total):
            return
        completed = round(done * (stage.total or 0))
        self.callback(IndexProgress(event, stage.name, completed, stage.total, stage.unit))
