"""Building the chosen index on a copy of the table, to see what Lance's own search finds in it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import lance

from aliquot._plumbing import temporary_folder
from aliquot_lance import _host
from aliquot_lance._build.create_index import create_index
from aliquot_lance._quality.evaluation import OperatingPoint
from aliquot_lance._quality.search import SearchTrials, Workload
from aliquot_lance._quality.tuning.candidates import best_of
from aliquot_lance._quality.tuning.choice import Candidate
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.index import IndexRows, find_index
from aliquot_lance._tables.reader import VectorReader

_TIME_SLACK = 1.03  # within this many times the shortest time, the smaller index is preferred
_MAX_WIDENINGS = 2  # how often a search that misses the target is made wider


def confirm_best(
    candidates: list[Candidate], reader: VectorReader, workload: Workload, target: float
) -> tuple[Candidate, list[Candidate]]:
    """Measure the best candidate, and repeat until the best is one that has been measured.

    Return that candidate, and all the candidates with measurements in place of their estimates.
    """
    candidates = list(candidates)
    measured: list[Candidate] = []
    with _unindexed_copy(reader.column) as copy:
        while True:
            best = best_of(candidates, _TIME_SLACK)
            if best in measured:
                return best, candidates
            corrected = _measure(best, copy, reader, workload, target)
            measured.append(corrected)
            candidates[candidates.index(best)] = corrected


@contextmanager
def _unindexed_copy(column: VectorColumn) -> Iterator[lance.LanceDataset]:
    """Yield a temporary table with the same rows and no index. Rows on disk are not copied."""
    dataset = column.dataset
    with temporary_folder() as folder:
        path = str(folder / "copy.lance")
        if _host.is_in_memory(dataset):
            yield lance.write_dataset(dataset.to_batches(), path, dataset.schema)
            return
        copy = _host.shallow_clone(dataset, path)
        for index in copy.describe_indices():
            copy.drop_index(index.name)
        yield copy


def _measure(
    candidate: Candidate,
    copy: lance.LanceDataset,
    reader: VectorReader,
    workload: Workload,
    target: float,
) -> Candidate:
    """Return the candidate with its real recall, and with a wider search if it needs one."""
    options: dict[str, Any] = {"device": reader.backend, "registry": workload.registry}
    create_index(copy, reader.column.name, replace=True, **candidate.build, **options)
    column = VectorColumn.find(copy, reader.column.name)
    rows = IndexRows.of(column, find_index(column, "tune"))
    trials = workload.prepare_trials(replace(reader, column=column), rows)
    trials.map = reader.backend.map

    search = candidate.search
    planned = _run_search(trials, search)
    point = planned
    for _ in range(_MAX_WIDENINGS):
        if point.recall >= target or not candidate.reaches_target:
            break
        search = _widen(search, candidate.build["num_partitions"])
        point = _run_search(trials, search)

    slowdown = max(point.rows_scanned / max(planned.rows_scanned, 1), 1)
    return replace(
        candidate,
        search=search,
        recall=point.recall,
        milliseconds=candidate.milliseconds * slowdown,
        reaches_target=candidate.reaches_target and point.recall >= target,
    )


def _run_search(trials: SearchTrials, search: dict[str, int]) -> OperatingPoint:
    trials.ef = search.get("ef")
    return trials.at(search["nprobes"], search.get("refine_factor"))


def _widen(search: dict[str, int], n_partitions: int) -> dict[str, int]:
    """Return the search with each of its settings raised by half."""
    wider = {name: math.ceil(1.5 * value) for name, value in search.items()}
    wider["nprobes"] = min(wider["nprobes"], n_partitions)
    if "ef" in wider and "refine_factor" in wider:
        # Lance refuses an `ef` below `k` times the factor, and the factor was rounded up.
        wider["ef"] = 2 * search["ef"]
    return wider
