"""The account of a build: kept as it runs, and given to the user at the end."""

import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot._plumbing import printable
from aliquot_lance._build.model import Model
from aliquot_lance._build.stages import Stages


@dataclass
class BuildLog:
    """Gathers the times, counts and warnings of a build's steps, and reports their progress."""

    registry: aliquot.Registry
    depth: int
    """The `stacklevel` at which a warning from `warn` points at the user's line."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    seconds: dict[str, float] = field(default_factory=dict)
    rows_sampled: int = 0
    reads: NDArray[np.int64] = field(default_factory=lambda: np.zeros(2, np.int64))
    """The number of reads that the sample took, and their bytes."""
    warnings: list[str] = field(default_factory=list)
    """The messages that `warn` has yet to issue."""
    clustered_whole_table: bool = False
    """Whether clustering sampled from all the rows, so that the partitions' sizes are by design."""
    stages: Stages | None = None
    """The adapter for the user's `progress_callback`, if aliquot is to call one."""

    @contextmanager
    def phase(self, name: str) -> Iterator[Callable[[float], None]]:
        """Time a phase, and give it a function to call with the fraction that is done."""

        def progress(done: float) -> None:
            phase.reach(done)
            self._report_stage(name, "progress", done)
            self.raise_if_cancelled()

        with self.registry.phase(name) as phase:
            self._report_stage(name, "start", 0)
            self.raise_if_cancelled()
            yield progress
        self._report_stage(name, "complete", 1)
        self.seconds[name] = phase.seconds

    def raise_if_cancelled(self) -> None:
        """Raise `CancelledError` if the build has been cancelled."""
        if self.cancelled.is_set():
            raise CancelledError

    def warn(self, deeper: int = 0) -> None:
        """Issue the warnings that have gathered. The caller is `deeper` calls below `depth`."""
        while self.warnings:
            message = self.warnings.pop(0)
            warnings.warn(message, aliquot.AliquotWarning, stacklevel=self.depth + deeper)

    def _report_stage(self, phase: str, event: str, done: float) -> None:
        if self.stages:
            self.stages.report(phase, event, done)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report:
    """What `create_index` did. It prints as a summary."""

    name: str
    index_type: str
    version: int
    """The version of the dataset that first has the index."""
    model: Model
    seconds: dict[str, float]
    """The time of each phase that ran: sample, cluster, codebook, encode and write."""
    rows_sampled: int
    sample_reads: int
    """The number of reads of storage that the sample took, including those for a filter."""
    sample_bytes: int
    """The bytes of those reads."""
    rows_indexed: int
    rows_left_out: dict[str, int]
    """Live rows that no search will find, by reason: null, not finite, too long or zero."""
    partition_sizes: NDArray[np.int64]
    """The number of vectors in each partition."""
    device_peak_bytes: int | None
    """The most memory that a process which encoded rows has held on its GPU, if any did."""
    why_lance_wrote: str | None = None
    """Why Lance wrote the index's files, or `None` if aliquot did."""

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON's types, with the model's shape in place of the model."""
        codebook = self.model.codebook
        return {
            **{name: value for name, value in vars(self).items() if name != "model"},
            "metric": self.model.metric,
            "num_partitions": len(self.partition_sizes),
            "num_sub_vectors": None if codebook is None else len(codebook),
            "num_bits": None if codebook is None else codebook.shape[1].bit_length() - 1,
            "partition_sizes": self.partition_sizes.tolist(),
        }

    def __repr__(self) -> str:
        facts = self.to_dict()
        index = f"{printable(self.name)}: {self.index_type}, {self.model.metric}"
        if facts["num_bits"]:
            index += f", {facts['num_sub_vectors']} sub-vectors of {facts['num_bits']} bits"
        left_out = describe_left_out(self.rows_left_out)
        lines = [
            f"index       {index}",
            f"rows        {self.rows_indexed:,} indexed, {self.rows_sampled:,} sampled, {left_out}",
            f"sample      {self.sample_reads:,} reads, {self.sample_bytes / 1e6:,.1f} MB",
            f"partitions  {describe_sizes(self.partition_sizes)}",
            f"seconds     {describe_seconds(self.seconds)}",
        ]
        if self.why_lance_wrote:
            lines.append(f"writer      Lance, because {self.why_lance_wrote}")
        return "\n".join(lines)


def describe_left_out(left_out: dict[str, int]) -> str:
    """Return, for example, `7 left out (5 null, 2 zero)`."""
    summary = f"{sum(left_out.values()):,} left out"
    if not left_out:
        return summary
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())
    return f"{summary} ({reasons})"


def describe_seconds(seconds: dict[str, float]) -> str:
    """Return, for example, `1.50: encode 1.00, write 0.50`."""
    phases = ", ".join(f"{phase} {spent:.2f}" for phase, spent in seconds.items())
    return f"{sum(seconds.values()):.2f}: {phases}"


def describe_sizes(sizes: NDArray[np.int64]) -> str:
    """Return a summary of the partitions' balance."""
    return (
        f"{len(sizes):,}, of {sizes.min():,} to {sizes.max():,} rows; "
        f"the largest is {sizes.max() / max(sizes.mean(), 1e-9):.2f} times the mean"
    )
