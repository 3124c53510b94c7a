"""The record of calls, added up for people to read."""

from collections import defaultdict
from typing import NamedTuple

from aliquot._errors import printable
from aliquot._routing.record import current_record


class Line(NamedTuple):
    """The calls of one function that had one outcome."""

    call: str
    reason: str | None
    """Why they were left alone, or `None` if they were taken over."""
    calls: int
    in_workers: int
    """How many of those were made by other processes."""
    seconds: float
    """Their sum, so with workers it can be more than the program took."""


class Summary:
    """What became of the hosts' calls. Print it for a table."""

    def __init__(self, lines: list[Line]) -> None:
        self.lines = lines

    def __repr__(self) -> str:
        if not self.lines:
            return "aliquot has seen no call that it could take over"
        width = max(len(line.call) for line in self.lines)
        rows = [f"{'call':<{width}}  {'calls':>6}  in workers  {'seconds':>8}  outcome"]
        for line in self.lines:
            outcome = f"left alone, because {line.reason}" if line.reason else "taken over"
            figures = f"{line.calls:>6,}  {line.in_workers:>10,}  {line.seconds:>8.2f}"
            rows.append(f"{line.call:<{width}}  {figures}  {outcome}")
        return printable("\n".join(rows))


def summary() -> Summary:
    """Return what became of each kind of call under any `enable` so far, with those of workers.

    It prints as a table. Each of its `lines` has the fields `call`, `reason` (which is `None` if
    the calls were taken over), `calls`, `in_workers` and `seconds`.
    """
    record = current_record()
    own = defaultdict[tuple[str, str | None], list[float]](list)
    others = defaultdict[tuple[str, str | None], list[float]](list)
    for times, entries in (own, record.own), (others, record.of_workers()):
        for entry in entries:
            times[entry.call, entry.reason].append(entry.seconds)
    lines = []
    for kind in sorted({*own, *others}, key=lambda kind: (kind[0], kind[1] or "")):
        seconds = own[kind] + others[kind]
        lines.append(Line(*kind, len(seconds), len(others[kind]), sum(seconds)))
    return Summary(lines)
