"""What the dataset's versions still show of when an index was trained, and what came after.

Lance keeps no record of training. It is taken to be the first version whose index shares a centroid
with today's. Later rows are those of fragments that no compaction made.
"""

from bisect import bisect_left
from itertools import pairwise
from typing import Any, NamedTuple

import lance

from aliquot_lance import _host

_VectorFile = tuple[int, str | None]
"""A fragment, and its file of vectors, which is another once they are rewritten in place."""


class History(NamedTuple):
    trained_version: int
    rows_added: int
    is_whole: bool
    """Whether the version before that one is still there, and so shows that it was the first."""


def history_of(dataset: lance.LanceDataset, name: str) -> History:
    every = sorted(v["version"] for v in dataset.versions() if v["version"] <= dataset.version)
    today = {row.tobytes() for row in _host.centroids_of(dataset, name)}

    def has_them(version: int) -> bool:
        then = dataset.checkout_version(version)
        trained = (i.name == name and i.num_rows_indexed for i in then.describe_indices())
        return any(trained) and any(
            row.tobytes() in today for row in _host.centroids_of(then, name)
        )

    versions = every[min(bisect_left(every, True, key=has_them), len(every) - 1) :]
    trained = dataset.checkout_version(versions[0])
    (index,) = (index for index in trained.describe_indices() if index.name == name)
    covered = {id for part in index.segments for id in part.fragment_ids}
    field = index.fields[0]
    known = {file for file in _vector_files(trained, field) if file[0] in covered}
    added = 0
    for before, version in pairwise(versions):
        if _host.is_compaction(dataset, version):
            added += _rows_outside(known, dataset.checkout_version(before), field)
            known = set(_vector_files(dataset.checkout_version(version), field))
    is_whole = versions[0] - 1 in every
    return History(versions[0], added + _rows_outside(known, dataset, field), is_whole)


def _rows_outside(known: set[_VectorFile], dataset: lance.LanceDataset, field: int) -> int:
    files = _vector_files(dataset, field)
    return sum(files[file].count_rows() for file in files.keys() - known)


def _vector_files(
    dataset: lance.LanceDataset, field: int
) -> dict[_VectorFile, lance.LanceFragment]:
    return {
        (
            part.fragment_id,
            next((f.path for f in part.data_files() if field in f.fields), None),
        ): part
        for part in dataset.get_fragments()
    }


def replaced_version(dataset: lance.LanceDataset, index: Any) -> int | None:
    """Return the last version in which the column had another index than this, if one is kept."""
    trained = history_of(dataset, index.name).trained_version
    for version in sorted((each["version"] for each in dataset.versions()), reverse=True):
        if version < dataset.version:
            indexes = dataset.checkout_version(version).describe_indices()
            of_column = [each for each in indexes if each.fields == index.fields]
            is_searchable = len(of_column) == 1 and of_column[0].num_rows_indexed
            if is_searchable and (version < trained or _kind_of(of_column[0]) != _kind_of(index)):
                return int(version)
    return None


def _kind_of(index: Any) -> list[Any]:
    return [index.index_type, *map(index.details.get, ("metric_type", "compression", "hnsw"))]
