"""What `tune` returns, and how it prints."""

import os
from dataclasses import asdict, dataclass
from typing import Any

from aliquot._plumbing import printable
from aliquot_lance._quality.evaluation import format_keywords
from aliquot_lance._quality.plot import draw_frontier


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """An index and a search of it, with their expected recall, time and size."""

    build: dict[str, Any]
    """Keywords for `create_index`."""
    search: dict[str, int]
    """Keywords for Lance's `nearest`."""
    recall: float
    milliseconds: float
    """The estimated time of one query on two cores, with the index in Lance's cache."""
    index_bytes: int
    reaches_target: bool
    """Whether the recall reaches the target, with a margin for the number of queries."""


@dataclass(frozen=True, repr=False, kw_only=True)
class Choice(Candidate):
    """The quickest candidate that reaches the target, or else the one with the highest recall.

    Its recall was measured with Lance's search. The recalls of other candidates may be estimates.
    """

    target_recall: float
    k: int
    num_queries: int
    held_out: bool
    """Whether the queries were rows of the table."""
    max_bytes: int | None
    frontier: tuple[Candidate, ...]
    """The best candidate for each type and size of codes, from the smallest index up."""
    command: str = ""
    """The shell command that builds the index."""

    def to_dict(self) -> dict[str, Any]:
        """Return the choice as a dictionary that `json.dumps` accepts."""
        return asdict(self)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the frontier's times and recalls against size, to a .png, .svg or .pdf file."""
        labels = [_label(candidate) for candidate in self.frontier]
        draw_frontier(self, labels, path)

    def __repr__(self) -> str:
        lines = self._table_lines()
        lines.append(f"build       {format_keywords(self.build)}")
        lines.append(f"search      {format_keywords(self.search)}")
        lines.append(f"command     {self.command}")
        if not self.reaches_target:
            lines.append(f"target      {describe_missed_target(self)}")
        if self.held_out:
            source = "rows that were held out; real queries can differ, so give some if you can"
        else:
            source = "of your own"
        lines.append(f"queries     {self.num_queries:,} {source}")
        return printable("\n".join(lines))

    def _table_lines(self) -> list[str]:
        """Return a line of headings, and a line for each candidate. A star marks the choice."""
        layout = "{} {:<28}{:>10}  {:<38}{:>10}{:>8}{:>10}"
        lines = [
            layout.format(" ", "index", "partitions", "search", f"recall@{self.k}", "ms", "MB")
        ]
        for candidate in self.frontier:
            line = layout.format(
                "*" if candidate.build == self.build else " ",
                _label(candidate),
                f"{candidate.build['num_partitions']:,}",
                format_keywords(candidate.search),
                f"{candidate.recall:.3f}",
                f"{candidate.milliseconds:.2f}",
                f"{candidate.index_bytes / 1e6:,.1f}",
            )
            lines.append(line)
        return lines


def describe_missed_target(choice: Choice) -> str:
    """Return the message for a choice that does not reach its target."""
    within = "" if choice.max_bytes is None else f" within {choice.max_bytes / 1e6:,.1f} MB"
    return (
        f"a recall of {choice.target_recall:g} cannot be assured{within}; the best that can be had "
        f"is about {choice.recall:.3f}"
    )


def _label(candidate: Candidate) -> str:
    """Return the index's type and the size of its codes, such as `IVF_RQ, 3 bits`."""
    build = candidate.build
    index_type: str = build["index_type"]
    if "num_sub_vectors" in build:
        return f"{index_type}, {build['num_sub_vectors']} sub-vectors"
    if "num_bits" in build:
        unit = "bits" if build["num_bits"] > 1 else "bit"
        return f"{index_type}, {build['num_bits']} {unit}"
    return index_type
