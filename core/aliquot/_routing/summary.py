"""The record of calls, added up for people to read."""

from collections import defaultdict
from typing import NamedTuple

from aliquot._errors import printable
from aliquot._routing.record import Entry, current_record


class Line(NamedTuple):
    """The calls of one function that had one outcome."""

    call: str
    reason: str | None
    """Why the calls were left alone, or `None` if they were taken over."""
    calls: int
    in_workers: int
    """How many of the calls were made by other processes."""
    seconds: float
    """The total time of these calls. With parallel workers it can exceed the wall time."""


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
    own = _seconds_by_outcome(record.own_entries)
    in_workers = _seconds_by_outcome(record.read_worker_entries())
    lines = []
    for call, reason in own.keys() | in_workers.keys():
        worker_seconds = in_workers[call, reason]
        seconds = own[call, reason] + worker_seconds
        lines.append(Line(call, reason, len(seconds), len(worker_seconds), sum(seconds)))
    lines.sort(key=lambda line: (line.call, line.reason or ""))
    return Summary(lines)


def _seconds_by_outcome(entries: list[Entry]) -> dict[tuple[str, str | None], list[float]]:
    """Return the time of each call, listed under its function's name and its reason."""
    seconds = defaultdict(list)
    for entry in entries:
        seconds[entry.call, entry.reason].append(entry.seconds)
    return seconds
