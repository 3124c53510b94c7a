"""What a graph costs in recall: measured on two samples, and carried on to the table's size."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import aliquot
from aliquot_lance import _host
from aliquot_lance._build.create_index import create_index
from aliquot_lance._quality.exact_search import Queries
from aliquot_lance._quality.search import SearchTrials
from aliquot_lance._quality.tuning.neighbours import Neighbours
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.index import IndexRows
from aliquot_lance._tables.reader import VectorReader

_SMALLER = 4  # the second sample, than the first
_STEP, _STEPS = 2.5, 5  # from one `ef` to the next
_GROWTH = (0.15, 0.6)  # bounds on the power of the rows that `ef` must follow
_LEAST_MISSED = 1e-4


@dataclass(frozen=True)
class Curve:
    """Of a search in a graph, at some widths."""

    ef: NDArray[np.float64]
    recall: NDArray[np.float64]
    least_recall: NDArray[np.float64]
    """The low end of its confidence interval."""
    scanned: NDArray[np.float64]

    def at(self, ef: Any, recall: NDArray[np.float64]) -> Any:
        """What is missed falls about as a power of `ef`. Below the first width, it is all."""
        missed = np.log(np.maximum(1 - recall, _LEAST_MISSED))
        steps = np.log(ef), np.log(np.append(self.ef[0] / 8, self.ef))
        return 1 - np.exp(np.interp(*steps, np.append(0, missed)))

    def scanned_at(self, ef: Any) -> Any:
        return np.interp(ef, self.ef, self.scanned)


def graph_curve(
    near: Neighbours, reader: VectorReader, n_rows: int, target: float, seed: int, folder: Path
) -> Curve:
    """Return the curve that is to be expected of one graph of `n_rows`."""
    places = near.sampled[~np.isin(near.sampled, near.own)]
    large = _measured(near, places, reader, target, seed, folder / "large")
    if n_rows < 1.1 * len(places):
        return large
    small = _measured(
        near, places[: len(places) // _SMALLER], reader, target, seed, folder / "small"
    )
    level = min(target, large.recall.max(), small.recall.max())
    widths = np.geomspace(large.ef[0] / 8, large.ef[-1], 200)
    needed = [widths[np.argmax(c.at(widths, c.recall) >= level - 1e-3)] for c in (large, small)]
    power = np.clip(math.log(needed[0] / needed[1], _SMALLER), *_GROWTH)
    factor = (n_rows / len(places)) ** power
    return Curve(large.ef * factor, large.recall, large.least_recall, large.scanned * factor)


def _measured(
    near: Neighbours, places: Any, reader: VectorReader, target: float, seed: int, folder: Path
) -> Curve:
    rows, k, quiet = near.rows[places], near.true.shape[1], aliquot.Registry()
    rows = reader.as_stored(rows) if reader.column.binary else rows
    with aliquot.hosts.spilling():
        dataset = lance.write_dataset(pa.table({"v": _host.as_lists(rows)}), folder)
    options: Any = {"metric": reader.metric, "seed": seed, "device": "cpu", "registry": quiet}
    create_index(dataset, "v", "IVF_HNSW_FLAT", ivf_centroids=_centre(rows, reader), **options)
    sample = VectorReader(VectorColumn.find(dataset, "v"), reader.backend, reader.metric)
    asked = Queries(sample, list(near.queries[:, None]), None)
    limits = asked.kth_distances(k, lambda done: None)
    trials = SearchTrials(asked, limits, k, quiet, IndexRows(np.array([len(rows)])))
    trials.map, found = reader.backend.map, []
    for step in range(_STEPS):
        trials.ef = round(1.5 * k * _STEP**step)
        point = trials.at(1, None)
        found.append((point.ef, point.recall, point.recall_interval[0], point.rows_scanned))
        if 1 - point.recall_interval[0] < 0.7 * (1 - target) or point.recall == 1:
            break
    return Curve(*np.array(found, float).T)


def _centre(rows: NDArray[Any], reader: VectorReader) -> NDArray[Any]:
    return rows[:1] if reader.column.binary else rows.mean(axis=0, keepdims=True)
