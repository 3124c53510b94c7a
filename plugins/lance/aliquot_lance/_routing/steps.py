"""LanceDB's `optimize` as its three steps, for a table with an index that Lance must not touch.

LanceDB cannot be told to leave an index alone. Even with no rows to add it splits and joins
partitions, and under dot it gives wrong PQ codes to the rows that it moves. pylance can be told
which indexes to optimize, so the steps run through pylance.
"""

from collections.abc import Collection
from datetime import timedelta
from typing import Any, NamedTuple

import lance
from lance.optimize import Compaction

from aliquot.hosts import Call
from aliquot_lance import _host

_DEFAULT_MAX_AGE = timedelta(days=7)  # By default, LanceDB removes versions older than this.


class RemovalStats(NamedTuple):
    """The fields of LanceDB's class of this name, which Python cannot construct."""

    bytes_removed: int
    old_versions_removed: int


class OptimizeStats(NamedTuple):
    """The fields of LanceDB's class of this name, which Python cannot construct."""

    compaction: Any
    prune: RemovalStats


def optimize_in_steps(
    dataset: lance.LanceDataset, done: Collection[str], call: Call
) -> OptimizeStats:
    """Compact the files, remove old versions, and optimize the indexes that are not yet `done`."""
    given = call.named()
    dataset.checkout_latest()
    options: Any = given.get("compaction_options") or {}
    compaction = Compaction.execute(dataset, options)

    max_age_ms = given["cleanup_since_ms"]
    max_age = _DEFAULT_MAX_AGE if max_age_ms is None else timedelta(milliseconds=max_age_ms)
    removed = dataset.cleanup_old_versions(
        max_age,
        delete_unverified=given["delete_unverified"],
        error_if_tagged_old_versions=False,
    )

    remaining = [index.name for index in dataset.describe_indices() if index.name not in done]
    _host.optimize_by_lance(dataset, index_names=remaining)
    return OptimizeStats(compaction, RemovalStats(removed.bytes_removed, removed.old_versions))
