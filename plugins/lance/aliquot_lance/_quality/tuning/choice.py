"""What `tune` returns, and how it prints."""

import os
from dataclasses import asdict, dataclass
from typing import Any

import aliquot
from aliquot_lance._quality.evaluation import spelt
from aliquot_lance._quality.plot import draw_frontier


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """An index and a search of it, with what is to be expected of them."""

    build: dict[str, Any]
    """Keywords for `create_index`."""
    search: dict[str, int]
    """Keywords for Lance's `nearest`."""
    recall: float
    milliseconds: float
    """For one query on two cores, with the index in Lance's cache."""
    index_bytes: int
    reaches_target: bool
    """With a margin for the number of queries."""


@dataclass(frozen=True, repr=False, kw_only=True)
class Choice(Candidate):
    """The quickest candidate that reaches the target, or else the one of most recall.

    Its recall was measured through Lance's search. Those of other candidates may be estimates.
    """

    target_recall: float
    k: int
    num_queries: int
    held_out: bool
    """Whether the queries were rows of the table."""
    max_bytes: int | None
    frontier: tuple[Candidate, ...]
    """For each type and size of codes, its quickest way to the target, or else its best recall."""
    command: str = ""
    """For a shell, to build the index."""

    def to_dict(self) -> dict[str, Any]:
        """Return the choice as JSON's types."""
        return asdict(self)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the frontier, as query time and recall against size, in the format of the suffix."""
        draw_frontier(self, [*map(label, self.frontier)], path)

    def __repr__(self) -> str:
        row = "{} {:<28}{:>10}  {:<38}{:>10}{:>8}{:>10}".format
        lines = [row(" ", "index", "partitions", "search", f"recall@{self.k}", "ms", "MB")]
        for c in self.frontier:
            what = label(c), f"{c.build['num_partitions']:,}", spelt(c.search)
            figures = f"{c.recall:.3f}", f"{c.milliseconds:.2f}", f"{c.index_bytes / 1e6:,.1f}"
            lines.append(row("*" if c.build == self.build else " ", *what, *figures))
        lines += [f"build       {spelt(self.build)}", f"search      {spelt(self.search)}"]
        lines.append(f"command     {self.command}")
        if not self.reaches_target:
            lines.append(f"target      {shortfall(self)}")
        source = "rows that were held out; real queries can differ, so give some if you can"
        lines.append(
            f"queries     {self.num_queries:,} {source if self.held_out else 'of your own'}"
        )
        return aliquot.hosts.printable("\n".join(lines))


def label(candidate: Candidate) -> str:
    build = candidate.build
    size = (
        f", {build['num_bits']} bit{'s' * (build['num_bits'] > 1)}" if "num_bits" in build else ""
    )
    size = f", {build['num_sub_vectors']} sub-vectors" if "num_sub_vectors" in build else size
    return f"{build['index_type']}{size}"


def shortfall(choice: Choice) -> str:
    within = "" if choice.max_bytes is None else f" within {choice.max_bytes / 1e6:,.1f} MB"
    return (
        f"a recall of {choice.target_recall:g} cannot be assured{within}; the best that can be had "
        f"is about {choice.recall:.3f}"
    )
