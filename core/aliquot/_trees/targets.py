"""Labels, weights and queries, which objectives and metrics compare the margins with."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._jit.native import load_kernel
from aliquot._jit.structs import Float32s, Int64s, Struct, aligned, struct
from aliquot._jit.team import current_team
from aliquot._trees.matrix import padded_rows

TASK_ROWS = 1024
"""The number of rows in one task of an objective or a metric."""

SORTING_WORDS = 3
"""The number of int64 that `ranking.rank_query` needs for each row of a query."""


@dataclass(frozen=True, eq=False)
class Labels:
    """A table's labels, weights and queries."""

    values: NDArray[Any]
    """The labels, as `(rows, targets)`."""
    weights: NDArray[Any] | None = None
    """A weight for each row. All the rows of a query have the same weight."""
    query_sizes: NDArray[Any] | None = None

    @property
    def query_starts(self) -> NDArray[np.int64]:
        """Where each query starts, and last the number of rows. With no queries there is one."""
        sizes = [len(self.values)] if self.query_sizes is None else self.query_sizes
        return np.append(0, np.cumsum(sizes, dtype=np.int64))


def by_output(n_outputs: int, n_rows: int) -> NDArray[np.float32]:
    """Return zeros of `[output, row]`, with the rows padded as kernels expect."""
    return aligned((n_outputs, padded_rows(n_rows)), np.float32)


@struct
class Predictions(Struct):
    """The margins and the labels of a table, as the kernels of objectives and metrics read them."""

    n_rows: int
    n_outputs: int
    n_targets: int
    stride: int
    """The padded number of rows."""
    margins: Float32s
    """`[output, row]`, with `stride` rows."""
    labels: Float32s
    """`[target, row]`, with `n_rows` rows."""
    weights: Float32s
    """Each row's weight, or `None` if every weight is 1."""

    def point_to(self, margins: NDArray[np.float32], labels: Labels) -> None:
        """Set all the fields. The margins are not copied, so kernels see later changes to them."""
        self.n_rows, self.n_targets = labels.values.shape
        self.n_outputs, self.stride = margins.shape
        self.margins = margins
        self.labels = np.ascontiguousarray(labels.values.T, np.float32)
        if labels.weights is not None:
            self.weights = np.ascontiguousarray(labels.weights, np.float32)

    @property
    def n_tasks(self) -> int:
        return -(-self.n_rows // TASK_ROWS)


@struct
class Queries(Struct):
    """The queries of a ranking objective or metric, in tasks of about `TASK_ROWS` rows."""

    starts: Int64s
    task_starts: Int64s
    """The first query of each task, and last the number of queries."""
    gains: Float32s
    """The gain of each row. For NDCG, that is divided by its query's best possible DCG."""
    discounts: Float32s
    """The discount of each rank, as in DCG."""
    top: int
    """How many of a query's first ranks count."""
    longest: int
    """The number of rows in the longest query, plus room for a vector after them."""
    scratch: Int64s
    """Each thread's room for sorting a query: `SORTING_WORDS` for each of `longest` rows."""

    @classmethod
    def of(cls, labels: Labels, top: int, *, exponential: bool, normalized: bool) -> "Queries":
        """Return the queries of some labels.

        With `exponential`, the gain of a label is `2**label - 1`, and otherwise the label itself.
        With `normalized`, gains are divided by their query's best possible DCG.
        """
        team = current_team()
        starts = labels.query_starts
        sizes = np.diff(starts)
        longest = int(sizes.max(initial=0)) + 32
        grades = labels.values[:, 0].astype(np.float32)
        first_queries = np.searchsorted(starts[:-1], np.arange(0, starts[-1], TASK_ROWS))
        queries = cls(
            starts=starts,
            task_starts=np.unique(np.append(first_queries, len(sizes))).astype(np.int64),
            gains=np.exp2(grades) - np.float32(1) if exponential else grades,
            discounts=(1 / np.log2(2 + np.arange(longest))).astype(np.float32),
            top=top,
            longest=longest,
            scratch=np.empty((team.size, SORTING_WORDS * longest), np.int64),
        )
        if normalized:
            kernel = load_kernel("_trees.ranking.normalize_gains", Queries)
            team.run(kernel, queries, queries.n_tasks)
        return queries

    @property
    def n_tasks(self) -> int:
        return len(self.task_starts) - 1
