"""The rows that a sketch has seen, as an immutable value, and the steps that add to them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from aliquot._errors import InvalidValueError
from aliquot.backends import Array, Backend, Summary
from aliquot.quantiles._levels import MAX_ROWS, UNCOMPACTED, Levels, carry, size_of
from aliquot.quantiles._pending import Pending
from aliquot.sources import Batch


@dataclass(frozen=True, eq=False)
class SketchState:
    """All that a sketch has seen. A change builds a new state, so a failure changes nothing."""

    pending: Pending
    """The latest rows, which do not yet fill a block."""
    names: tuple[str, ...] | None
    """The columns' names, if the rows came from a table."""
    levels: Levels = ()
    """The summaries of all the full blocks."""
    n_rows: int = 0

    @property
    def n_columns(self) -> int:
        return self.pending.n_columns

    def summaries(self, backend: Backend) -> list[Summary | None]:
        """Return the exact summary of the pending rows, and then the summary at each level."""
        return [self.pending.summary(UNCOMPACTED, backend), *self.levels]

    def whole_summary(self, backend: Backend) -> Summary:
        """Return one summary of every row, with no further compaction."""
        whole = self.pending.summary(UNCOMPACTED, backend)
        for summary in self.levels:
            if summary is not None:
                whole = backend.merge_summaries(whole, summary, UNCOMPACTED)
        return whole

    def add_rows(
        self, batch: Batch, weights: Array, missing: float, eps: float, backend: Backend
    ) -> "SketchState":
        """Return the state with a batch added, which is cut wherever it fills a block."""
        state = self
        start = 0
        while start < batch.shape[0]:
            stop = min(start + state.pending.capacity_left, batch.shape[0])
            part_weights = None if weights is None else backend.to_device(weights[start:stop])
            with backend.active():
                pending = state.pending.add(batch[start:stop], part_weights, missing, backend)
            state = replace(state, pending=pending, n_rows=state.n_rows + stop - start)
            state = state.flush_full_block(eps, backend)
            start = stop
        return state

    def merge(
        self, other: "SketchState", summaries: list[Summary | None], eps: float, backend: Backend
    ) -> "SketchState":
        """Return the state with the rows of `other` added.

        `summaries` are those of `other`, on this backend's device and in this state's column order.
        """
        n_rows = self.n_rows + other.n_rows
        if n_rows > MAX_ROWS:
            raise InvalidValueError("a sketch holds at most 2**62 rows")
        other_pending, *other_levels = summaries
        assert other_pending is not None

        levels = self.levels
        for level, summary in enumerate(other_levels):
            if summary is not None:
                levels = carry(levels, summary, level, eps, backend)

        own_pending = self.pending.summary(UNCOMPACTED, backend)
        exact = backend.merge_summaries(own_pending, other_pending, UNCOMPACTED)
        pending = Pending(self.n_columns, self.pending.n_rows + other.pending.n_rows, exact)
        return SketchState(pending, self.names, levels, n_rows).flush_full_block(eps, backend)

    def flush_full_block(self, eps: float, backend: Backend) -> "SketchState":
        """Return the state with the pending rows moved into the levels, if they fill a block."""
        if self.pending.capacity_left > 0:
            return self
        block = self.pending.summary(size_of(0, eps), backend)
        levels = carry(self.levels, block, 0, eps, backend)
        return replace(self, pending=Pending(self.n_columns), levels=levels)


def transfer_summaries(
    summaries: list[Summary | None], transfer: Callable[[Array], Array]
) -> list[Summary | None]:
    """Return the summaries with every array moved by a backend's `to_device` or `to_host`."""
    return [None if summary is None else Summary(*map(transfer, summary)) for summary in summaries]


def reorder_columns(summary: Summary, order: NDArray[Any]) -> Summary:
    """Return a summary whose column `i` is column `order[i]` of this one. No entry moves."""
    return summary._replace(
        starts=summary.starts[order],
        stops=summary.stops[order],
        error=summary.error[order],
        count=summary.count[order],
        minimum=summary.minimum[order],
        maximum=summary.maximum[order],
    )
