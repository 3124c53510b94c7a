"""How far the rows that came after an index was trained lie from those that it was trained on.

Lance keeps no record of training, so it is found in the dataset's history: the first version whose
index shares a centroid with today's. Later rows are those of fragments that no compaction made.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import lance
import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot.backends import Array
from aliquot_lance import _host
from aliquot_lance._quality.evaluation import Drift
from aliquot_lance._tables.column import VectorColumn, vector_names
from aliquot_lance._tables.reader import VectorReader

_SAMPLE_ROWS = 8192  # of each kind
_ENOUGH_ADDED = 0.1  # of the rows that there are now
_FARTHER, _MORE_CROWDED = 1.2, 2.0

_VectorFile = tuple[int, str | None]
"""A fragment, and its file of vectors, which is another once they are rewritten in place."""


class _Fragments(NamedTuple):
    """Some fragments of one version."""

    dataset: lance.LanceDataset
    starts: NDArray[np.int64]
    lengths: NDArray[np.int64]

    @classmethod
    def of(cls, dataset: lance.LanceDataset, ids: set[int]) -> "_Fragments":
        fragments = dataset.get_fragments()
        lengths = np.array([fragment.count_rows() for fragment in fragments], np.int64)
        chosen = np.array([fragment.fragment_id in ids for fragment in fragments], bool)
        return cls(dataset, (np.cumsum(lengths) - lengths)[chosen], lengths[chosen])


def measure_drift(reader: VectorReader, name: str, seed: int) -> Drift | None:
    """Return the drift under the index called `name`, or `None` if nothing has been added."""
    dataset, centroids = reader.column.dataset, _host.centroids_of(reader.column.dataset, name)
    versions = sorted(v["version"] for v in dataset.versions() if v["version"] <= dataset.version)
    today = {row.tobytes() for row in centroids}

    def has_them(version: int) -> bool:
        then = dataset.checkout_version(version)
        return any(index.name == name for index in then.describe_indices()) and any(
            row.tobytes() in today for row in _host.centroids_of(then, name)
        )

    versions = versions[bisect_left(versions, True, key=has_them) :]
    trained = dataset.checkout_version(versions[0])
    (index,) = (index for index in trained.describe_indices() if index.name == name)
    covered = {id for segment in index.segments for id in segment.fragment_ids}
    added = list(
        _added(dataset, versions, _vector_files(trained, index.fields[0], covered), index.fields[0])
    )
    if not (rows_added := sum(int(run.lengths.sum()) for run in added)):
        return None

    points = reader.on_device(_host.centroids_of(trained, name))
    old, new = (
        _fit(reader, name, runs, points, seed)
        for runs in ([_Fragments.of(trained, covered)], added)
    )
    if old is None or new is None:
        return None
    ratio, crowding = (
        after / before if before else float(after > 0) + 1
        for before, after in zip(old, new, strict=True)
    )
    return Drift(
        trained_version=versions[0],
        rows_added=rows_added,
        distance_ratio=ratio,
        crowding=crowding,
        retrain=rows_added >= _ENOUGH_ADDED * reader.column.n_rows
        and (ratio > _FARTHER or crowding > _MORE_CROWDED),
    )


def _added(
    dataset: lance.LanceDataset, versions: list[int], known: set[_VectorFile], field: int
) -> Iterator[_Fragments]:
    """Yield the new fragments as they stood before each compaction, and as they stand now."""
    for before, version in pairwise(versions):
        if _host.is_compaction(dataset, version):
            then = dataset.checkout_version(before)
            yield _Fragments.of(then, {id for id, _ in _vector_files(then, field) - known})
            known = _vector_files(dataset.checkout_version(version), field)
    yield _Fragments.of(dataset, {id for id, _ in _vector_files(dataset, field) - known})


def _vector_files(
    dataset: lance.LanceDataset, field: int, among: set[int] | None = None
) -> set[_VectorFile]:
    return {
        (part.fragment_id, next((f.path for f in part.data_files() if field in f.fields), None))
        for part in dataset.get_fragments()
        if among is None or part.fragment_id in among
    }


def _fit(
    reader: VectorReader, name: str, runs: list[_Fragments], points: Array, seed: int
) -> tuple[float, float] | None:
    """Return a sample's mean distance to its centroids, and the chance that two share one."""
    backend, dot = reader.backend, reader.metric == "dot"
    counts, total = np.zeros(len(points), np.int64), 0.0
    for values in _sample(reader, name, runs, seed):
        labels = backend.nearest(values, points, dot=dot)[:, 0]
        if dot:  # centroids are directions
            lengths = backend.xp.sqrt(backend.squared_lengths(values)).astype(np.float32)
            values = values / backend.xp.where(lengths > 0, lengths, 1)[:, None]
        total += float(backend.xp.sqrt(backend.squared_lengths(values - points[labels])).sum())
        np.add.at(counts, backend.to_host(labels), 1)
    if not (n := int(counts.sum())):
        return None
    # The 1 and the count of centroids stand for a pair that is drawn evenly, and steady a few rows.
    return total / n, (int((counts * (counts - 1)).sum()) + 1) / (n * (n - 1) + len(points))


def _sample(reader: VectorReader, name: str, runs: list[_Fragments], seed: int) -> Iterator[Array]:
    n_rows = sum(int(run.lengths.sum()) for run in runs)
    size = min(int(_SAMPLE_ROWS / reader.column.vectors_per_row**0.5), n_rows)
    numbers, before = aliquot.sample(n_rows, size, seed=seed).indices, 0
    for dataset, starts, lengths in runs:
        edges = before + np.append(0, np.cumsum(lengths))
        own, before = numbers[(numbers >= before) & (numbers < edges[-1])], edges[-1]
        if len(own):
            fragments = np.searchsorted(edges, own, "right") - 1
            column = _indexed_column(dataset, name)
            for batch in replace(reader, column=column).take(
                own + (starts - edges[:-1])[fragments]
            ):
                yield batch.values


def _indexed_column(dataset: lance.LanceDataset, name: str) -> VectorColumn:
    """Find the column by its index, since it may have had another name in that version."""
    (index,) = (index for index in dataset.describe_indices() if index.name == name)
    columns = (VectorColumn.find(dataset, path) for path in vector_names(dataset))
    return next(column for column in columns if column.is_indexed_by(index))
