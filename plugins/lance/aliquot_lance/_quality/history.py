"""When an index was trained and what was added since, as far as the dataset's versions show.

Lance keeps no record of training. The index is taken to have been trained in the first version in
which it shares a centroid with today's index. A row counts as added if it is in a later fragment
that no compaction made.
"""

from bisect import bisect_left
from itertools import pairwise
from typing import Any, NamedTuple

import lance

from aliquot_lance import _host


class History(NamedTuple):
    """When an index was trained, and how many rows were added to the table afterwards."""

    trained_version: int
    rows_added: int
    is_complete: bool
    """Whether the version before `trained_version` is kept, which rules out an earlier training."""


class _VectorFile(NamedTuple):
    """The file that holds a fragment's vectors. Rewriting them in place changes the path."""

    fragment_id: int
    path: str | None


def history_of(dataset: lance.LanceDataset, name: str) -> History:
    """Return the history of the index called `name`, up to the version that `dataset` is at."""
    versions = [version for version in _kept_versions(dataset) if version <= dataset.version]
    since_training = _versions_since_training(dataset, name, versions)
    trained_version = since_training[0]
    return History(
        trained_version=trained_version,
        rows_added=_count_rows_added(dataset, name, since_training),
        is_complete=trained_version - 1 in versions,
    )


def replaced_version(dataset: lance.LanceDataset, index: Any) -> int | None:
    """Return the last version in which the column had another index than this, if one is kept."""
    trained_version = history_of(dataset, index.name).trained_version
    for version in reversed(_kept_versions(dataset)):
        if version >= dataset.version:
            continue
        indexes = dataset.checkout_version(version).describe_indices()
        on_column = [each for each in indexes if each.fields == index.fields]
        is_searchable = len(on_column) == 1 and on_column[0].num_rows_indexed
        if not is_searchable:
            continue
        if version < trained_version or _kind_of(on_column[0]) != _kind_of(index):
            return int(version)
    return None


def _kept_versions(dataset: lance.LanceDataset) -> list[int]:
    return sorted(each["version"] for each in dataset.versions())


def _versions_since_training(
    dataset: lance.LanceDataset, name: str, versions: list[int]
) -> list[int]:
    """Return `versions` from the first whose index shares a centroid with today's, or the last."""
    todays_centroids = {centroid.tobytes() for centroid in _host.centroids_of(dataset, name)}

    def shares_a_centroid(version: int) -> bool:
        earlier = dataset.checkout_version(version)
        indexes = earlier.describe_indices()
        if not any(index.name == name and index.num_rows_indexed for index in indexes):
            return False
        centroids = _host.centroids_of(earlier, name)
        return any(centroid.tobytes() in todays_centroids for centroid in centroids)

    first = bisect_left(versions, True, key=shares_a_centroid)
    return versions[min(first, len(versions) - 1) :]


def _count_rows_added(dataset: lance.LanceDataset, name: str, versions: list[int]) -> int:
    """Count the rows that the index did not cover in the first of `versions`."""
    trained = dataset.checkout_version(versions[0])
    (index,) = (index for index in trained.describe_indices() if index.name == name)
    field_id = index.fields[0]
    covered = {id for segment in index.segments for id in segment.fragment_ids}
    known = {file for file in _vector_files(trained, field_id) if file.fragment_id in covered}

    n_added = 0
    for previous, version in pairwise(versions):
        if _host.is_compaction(dataset, version):
            # A compaction mixes old rows with new ones, so the new are counted just before it.
            n_added += _count_rows_outside(known, dataset.checkout_version(previous), field_id)
            known = set(_vector_files(dataset.checkout_version(version), field_id))
    return n_added + _count_rows_outside(known, dataset, field_id)


def _count_rows_outside(known: set[_VectorFile], dataset: lance.LanceDataset, field_id: int) -> int:
    fragments = _vector_files(dataset, field_id)
    return sum(fragments[file].count_rows() for file in fragments.keys() - known)


def _vector_files(
    dataset: lance.LanceDataset, field_id: int
) -> dict[_VectorFile, lance.LanceFragment]:
    """Return the dataset's fragments, each under the file that holds its vectors."""
    fragments = {}
    for fragment in dataset.get_fragments():
        paths = (file.path for file in fragment.data_files() if field_id in file.fields)
        fragments[_VectorFile(fragment.fragment_id, next(paths, None))] = fragment
    return fragments


def _kind_of(index: Any) -> list[Any]:
    """Return the settings that tell apart two indexes with the same centroids."""
    settings = [index.details.get(key) for key in ("metric_type", "compression", "hnsw")]
    return [index.index_type, *settings]
