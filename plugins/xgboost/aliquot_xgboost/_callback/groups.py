"""Groups of rows that are sampled together: the queries of a matrix, or the ids of `group=`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot_xgboost._data.arrays import arrow_ids
from aliquot_xgboost._data.collective import Collective
from aliquot_xgboost._lazy import pa, pc


class Groups(NamedTuple):
    """The one row that a sampler sees for each group, and the group that each real row is in."""

    ids: NDArray[Any]
    group_of_row: NDArray[Any]
    """For each of this worker's rows, the position of its group in `ids`."""
    label: NDArray[Any]
    """The greatest label in each group."""
    weight: NDArray[Any]
    """The weight of each query, or the sum of the weights of each group's rows."""
    workers: Collective
    """The workers that have rows of these same groups. A query lies with one worker alone."""


def groups_by_query(
    sizes: NDArray[Any], label: NDArray[Any], weight: NDArray[Any], collective: Collective
) -> Groups:
    """Return this worker's queries, numbered on from those of the workers before it."""
    n_queries = len(sizes)
    first_query, _ = collective.offset(n_queries)
    query_of_row = np.repeat(np.arange(n_queries), sizes)
    return Groups(
        ids=first_query + np.arange(n_queries),
        group_of_row=query_of_row,
        label=_greatest_labels(label, query_of_row, n_queries),
        weight=np.bincount(query_of_row, weight, n_queries) / np.maximum(sizes, 1),
        workers=Collective.alone(),
    )


def groups_by_id(
    given: Any,
    query_sizes: NDArray[Any],
    label: NDArray[Any],
    weight: NDArray[Any],
    collective: Collective,
) -> Groups:
    """Return the groups of every worker, since the rows of one group may lie with several."""
    ids = arrow_ids(given, "group")
    first_row, _ = collective.offset(len(label))
    _check_lengths(len(ids), len(label), collective)
    if ids.null_count:
        row = first_row + pc.index(ids.is_null(), True).as_py()
        raise aliquot.InvalidValueError(f"the group of row {row} is missing")

    ids_by_worker = collective.allgather(ids.unique())
    distinct = pa.concat_arrays([each for each in ids_by_worker if len(each)]).unique()
    group_of_row = pc.index_in(ids.cast(distinct.type), distinct).to_numpy()
    if len(query_sizes):
        _check_queries_are_whole(group_of_row, query_sizes, first_row)

    own_labels = _greatest_labels(label, group_of_row, len(distinct))
    own_weights = np.bincount(group_of_row, weight, len(distinct)).astype(np.float64)
    return Groups(
        ids=distinct.to_numpy(zero_copy_only=False),
        group_of_row=group_of_row,
        label=np.max(collective.allgather(own_labels), axis=0),
        weight=collective.allreduce(own_weights),
        workers=collective,
    )


def _check_lengths(own_ids: int, own_rows: int, collective: Collective) -> None:
    """Raise an error on every worker if any of them does not have an id for each row."""
    for n_ids, n_rows in collective.allgather((own_ids, own_rows)):
        if n_ids == n_rows:
            continue
        if collective.size == 1:
            hint = (
                "it takes an id for each row, and so cannot follow the folds of a cross-validation"
            )
        else:
            hint = "give each worker the ids of its own rows, or under Dask give the matrix a qid"
        message = f"group has {n_ids:,} rows, the training matrix {n_rows:,}; {hint}"
        raise aliquot.InvalidValueError(message)


def _check_queries_are_whole(
    group_of_row: NDArray[Any], query_sizes: NDArray[Any], first_row: int
) -> None:
    group_starts = np.flatnonzero(np.diff(group_of_row)) + 1
    inside_queries = np.setdiff1d(group_starts, np.cumsum(query_sizes))
    if len(inside_queries):
        row = first_row + inside_queries[0]
        raise aliquot.InvalidValueError(f"group changes inside a query, at row {row}")


def _greatest_labels(
    label: NDArray[Any], group_of_row: NDArray[Any], n_groups: int
) -> NDArray[Any]:
    greatest = np.full((n_groups, label.shape[1]), label.min(initial=0))
    np.maximum.at(greatest, group_of_row, label)
    return greatest
