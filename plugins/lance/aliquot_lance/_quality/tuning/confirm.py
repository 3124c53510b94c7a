"""Building the chosen index beside the table, to see what Lance's own search finds in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import lance

from aliquot.hosts import temporary_folder
from aliquot_lance import _host
from aliquot_lance._build.create_index import create_index
from aliquot_lance._quality.evaluation import OperatingPoint
from aliquot_lance._quality.search import Exam, SearchTrials
from aliquot_lance._quality.tuning.candidates import best_of
from aliquot_lance._quality.tuning.choice import Candidate
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.index import IndexRows, find_index
from aliquot_lance._tables.reader import VectorReader

_AS_QUICK = 1.03  # times the quickest search, within which the smaller index is preferred
_WIDENINGS = 2


def confirmed(
    candidates: list[Candidate], reader: VectorReader, exam: Exam, target: float
) -> tuple[Candidate, list[Candidate]]:
    """Measure the best candidate, until one stays the best. Return that, and all of them."""
    candidates = list(candidates)
    measured: list[Candidate] = []
    with _copy_of(reader.column) as copy:
        while (best := best_of(candidates, _AS_QUICK)) not in measured:
            measured.append(_measured(best, copy, reader, exam, target))
            candidates[candidates.index(best)] = measured[-1]
    return best, candidates


@contextmanager
def _copy_of(column: VectorColumn) -> Iterator[lance.LanceDataset]:
    """Yield a table of the same rows and no index. It only points to rows that are on disk."""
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


def _measured(
    candidate: Candidate, copy: lance.LanceDataset, reader: VectorReader, exam: Exam, target: float
) -> Candidate:
    """Return the candidate with its real recall, and with a wider search if it needs one."""
    options: dict[str, Any] = {"device": reader.backend, "registry": exam.registry}
    create_index(copy, reader.column.name, replace=True, **candidate.build | options)
    column = VectorColumn.find(copy, reader.column.name)
    rows = IndexRows.of(column, find_index(column, "tune"))
    trials = exam.trials(replace(reader, column=column), rows)
    trials.map = reader.backend.map
    search = candidate.search
    first = point = _point(trials, search)
    for _ in range(_WIDENINGS if candidate.reaches_target else 0):
        if point.recall >= target:
            break
        search = _wider(search, candidate)
        point = _point(trials, search)
    return replace(
        candidate,
        search=search,
        recall=point.recall,
        milliseconds=candidate.milliseconds
        * max(point.rows_scanned / max(first.rows_scanned, 1), 1),
        reaches_target=candidate.reaches_target and point.recall >= target,
    )


def _point(trials: SearchTrials, search: dict[str, int]) -> OperatingPoint:
    trials.ef = search.get("ef")
    return trials.at(search["nprobes"], search.get("refine_factor"))


def _wider(search: dict[str, int], candidate: Candidate) -> dict[str, int]:
    wider = {name: -(-3 * value // 2) for name, value in search.items()}
    wider["nprobes"] = min(wider["nprobes"], candidate.build["num_partitions"])
    if "ef" in wider and "refine_factor" in wider:
        # Lance refuses a width under `k` times the factor.
        wider["ef"] = 2 * search["ef"]
    return wider
