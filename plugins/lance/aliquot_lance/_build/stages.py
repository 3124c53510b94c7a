"""The phases of a build, as the events that Lance gives to a `progress_callback`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lance.progress import IndexProgress

_ITERATIONS = 50  # Lance's default, which stands for the whole of clustering


@dataclass(frozen=True)
class Stages:
    callback: Callable[[IndexProgress], None]
    max_iters: int | None
    n_rows: int
    n_partitions: int

    def tell(self, phase: str, event: Any, done: float) -> None:
        """Tell of a phase's start, progress or completion, if Lance has a stage like it."""
        stages = {
            "cluster": ("train_ivf", self.max_iters or _ITERATIONS, "iterations"),
            "codebook": ("train_quantizer", None, ""),
            "encode": ("shuffle", self.n_rows, "rows"),
            "write": ("merge_partitions", self.n_partitions, "partitions"),
        }
        if phase in stages:
            stage, total, unit = stages[phase]
            if total or event != "progress":
                self.callback(IndexProgress(event, stage, round(done * (total or 0)), total, unit))
