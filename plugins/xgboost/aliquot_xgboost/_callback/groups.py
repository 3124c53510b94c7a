"""Rows that are in or out together, and the one row that a sampler sees for each group of them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot_xgboost._data.collective import Collective
from aliquot_xgboost._data.targets import arrow_ids
from aliquot_xgboost._lazy import pa, pc


class Groups(NamedTuple):
    ids: NDArray[Any]
    owners: NDArray[Any]
    """The place among `ids` of each of this worker's rows."""
    label: NDArray[Any]
    """Each group's greatest."""
    weight: NDArray[Any]
    """A query's own, or else the sum of a group's rows'."""
    holders: Collective
    """The workers that have rows of these same groups. A query lies with one worker alone."""


def by_query(
    sizes: NDArray[Any], label: NDArray[Any], weight: NDArray[Any], collective: Collective
) -> Groups:
    """Return this worker's queries, numbered on from those of the workers before it."""
    first, _ = collective.offset(len(sizes))
    owners = np.repeat(np.arange(len(sizes)), sizes)
    mean = np.bincount(owners, weight, len(sizes)) / np.maximum(sizes, 1)
    greatest = _greatest(label, owners, len(sizes))
    return Groups(first + np.arange(len(sizes)), owners, greatest, mean, Collective(0, 1))


def by_id(
    given: Any,
    queries: NDArray[Any],
    label: NDArray[Any],
    weight: NDArray[Any],
    collective: Collective,
) -> Groups:
    """Return the groups of every worker, since the rows of one may lie with several."""
    own, (first, _) = arrow_ids(given, "group"), collective.offset(len(label))
    if misfits := [(a, b) for a, b in collective.allgather((len(own), len(label))) if a != b]:
        hint = (
            "it takes an id for each row, and so cannot follow the folds of a cross-validation"
            if collective.size == 1
            else "give each worker the ids of its own rows, or under Dask give the matrix a qid"
        )
        raise aliquot.InvalidValueError(
            "group has {:,} rows, the training matrix {:,}; ".format(*misfits[0]) + hint
        )
    if own.null_count:
        row = first + pc.index(own.is_null(), True).as_py()
        raise aliquot.InvalidValueError(f"the group of row {row} is missing")
    distinct = pa.concat_arrays(filter(len, collective.allgather(own.unique()))).unique()
    owners = pc.index_in(own.cast(distinct.type), distinct).to_numpy()
    inside = np.setdiff1d(np.flatnonzero(np.diff(owners)) + 1, np.cumsum(queries))
    if len(queries) and len(inside):
        raise aliquot.InvalidValueError(f"group changes inside a query, at row {first + inside[0]}")
    greatest = np.max(collective.allgather(_greatest(label, owners, len(distinct))), axis=0)
    total = collective.allreduce(np.bincount(owners, weight, len(distinct)).astype(np.float64))
    return Groups(distinct.to_numpy(zero_copy_only=False), owners, greatest, total, collective)


def _greatest(label: NDArray[Any], owners: NDArray[Any], count: int) -> NDArray[Any]:
    greatest = np.full((count, label.shape[1]), label.min(initial=0))
    np.maximum.at(greatest, owners, label)
    return greatest
