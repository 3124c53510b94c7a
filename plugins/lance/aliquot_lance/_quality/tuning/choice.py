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
    """The quickest candidate that reaches the target, or else the one of most recall."""

    target_recall: float
    k: int
    num_queries: int
    held_out: bool
    """Whether the queries were rows of the table."""
    max_bytes: int | None
    frontier: tuple[Candidate, ...]
    """For each type and size of codes, its quickest way to the target, or else its best recall."""

    def to_dict(self) -> dict[str, Any]:
        """Return the choice as JSON's types."""
        return asdict(self)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the frontier, as query time and recall against size, in the format of the suffix."""
        draw_frontier(self, [*map(label, self.frontier)], path)

    def __repr__(self) -> str:
        lines = [
            f"  {'index':<28}{'partitions':>10}  {'search':<38}{f'recall@{self.k}':>10}{'ms':>8}{'MB':>10}"
        ]
        for each in self.frontier:
            mark = "*" if each.build == self.build else " "
            lines.append(
                f"{mark} {label(each):<28}{each.build['num_partitions']:>10,}  {spelt(each.search):<38}"
                f"{each.recall:>10.3f}{each.milliseconds:>8.2f}{each.index_bytes / 1e6:>10,.1f}"
            )
        lines += [f"build       {spelt(self.build)}", f"search      {spelt(self.search)}"]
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
        f"a recall of {choice.target_recall:g} cannot be assured{within}; the best that can be had is "
        f"about {choice.recall:.3f}"
    )
