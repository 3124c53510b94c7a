"""What a graph costs in recall: measured on two samples, and extrapolated to the table's size."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import aliquot
from aliquot._plumbing import spilling
from aliquot_lance import _host
from aliquot_lance._build.create_index import create_index
from aliquot_lance._quality.exact_search import kth_distances
from aliquot_lance._quality.queries import Queries
from aliquot_lance._quality.search import SearchTrials
from aliquot_lance._quality.tuning.neighbours import Neighbours, Positions
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.index import IndexRows
from aliquot_lance._tables.reader import VectorReader

_SAMPLE_RATIO = 4  # the first sample has this many times the rows of the second
_EF_RATIO = 2.5  # each `ef` that is measured is this many times the one before
_MAX_MEASUREMENTS = 5
_MIN_MISS_RATE = 1e-4  # keeps the logarithm finite at a recall of 1

# The `ef` that a recall needs grows as a power of the rows. These bound the exponent.
_MIN_EXPONENT = 0.15
_MAX_EXPONENT = 0.6


@dataclass(frozen=True)
class GraphCurve:
    """The recall and the cost of searching one graph, at each of some ascending values of `ef`."""

    ef: NDArray[np.float64]
    recall: NDArray[np.float64]
    low_recall: NDArray[np.float64]
    """The low end of the recall's confidence interval."""
    rows_scanned: NDArray[np.float64]

    @property
    def zero_recall_ef(self) -> float:
        """The `ef` at which, and below which, a search is taken to find nothing."""
        return float(self.ef[0] / 8)

    def recall_at(self, ef: NDArray[np.float64]) -> NDArray[np.float64]:
        return self._interpolate(ef, self.recall)

    def low_recall_at(self, ef: NDArray[np.float64]) -> NDArray[np.float64]:
        return self._interpolate(ef, self.low_recall)

    def rows_scanned_at(self, ef: float) -> float:
        """Interpolate the rows scanned. Beyond the largest `ef` of the curve, they stay level."""
        return float(np.interp(ef, self.ef, self.rows_scanned))

    def _interpolate(
        self, ef: NDArray[np.float64], recalls: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Interpolate in logarithms, since the miss rate falls roughly as a power of `ef`."""
        log_efs = np.log(np.append(self.zero_recall_ef, self.ef))
        log_miss_rates = np.append(0, np.log(np.maximum(1 - recalls, _MIN_MISS_RATE)))
        return np.asarray(1 - np.exp(np.interp(np.log(ef), log_efs, log_miss_rates)))


def estimate_graph_curve(
    neighbours: Neighbours,
    reader: VectorReader,
    n_rows: int,
    target: float,
    seed: int,
    folder: Path,
) -> GraphCurve:
    """Return the curve to expect of one graph of `n_rows`. The samples are written in `folder`."""
    is_query = np.isin(neighbours.sample_positions, neighbours.own_positions)
    positions = neighbours.sample_positions[~is_query]
    large = _measure_curve(neighbours, positions, reader, target, seed, folder / "large")
    if n_rows < 1.1 * len(positions):
        return large
    fewer_positions = positions[: len(positions) // _SAMPLE_RATIO]
    small = _measure_curve(neighbours, fewer_positions, reader, target, seed, folder / "small")
    growth = (n_rows / len(positions)) ** _growth_exponent(large, small, target)
    return replace(large, ef=large.ef * growth, rows_scanned=large.rows_scanned * growth)


def _growth_exponent(large: GraphCurve, small: GraphCurve, target: float) -> float:
    """Return the power of the rows that `ef` follows, from the `ef` that each sample needs."""
    recall = min(target, large.recall.max(), small.recall.max())
    efs = np.geomspace(large.zero_recall_ef, large.ef[-1], 200)

    def needed_ef(curve: GraphCurve) -> float:
        is_enough = curve.recall_at(efs) >= recall - 1e-3
        return float(efs[np.argmax(is_enough)])

    exponent = math.log(needed_ef(large) / needed_ef(small), _SAMPLE_RATIO)
    return min(max(exponent, _MIN_EXPONENT), _MAX_EXPONENT)


def _measure_curve(
    neighbours: Neighbours,
    positions: Positions,
    reader: VectorReader,
    target: float,
    seed: int,
    folder: Path,
) -> GraphCurve:
    """Build a graph of some rows, and have Lance search it with an ever larger `ef`."""
    quiet = aliquot.Registry()  # The user's own registry should not hear of these phases.
    sample_reader = _build_graph(neighbours.rows[positions], reader, seed, folder, quiet)
    k = neighbours.true_positions.shape[1]
    queries = Queries(sample_reader, list(neighbours.queries[:, None]), row_ids=None)
    true_distances = kth_distances(queries, k, progress=lambda done: None)
    one_partition = IndexRows(np.array([len(positions)]))
    trials = SearchTrials(queries, true_distances, k, quiet, one_partition)
    trials.map = reader.backend.map

    points = []
    low_recalls = []
    for step in range(_MAX_MEASUREMENTS):
        trials.ef = round(1.5 * k * _EF_RATIO**step)
        point = trials.at(nprobes=1, refine_factor=None)
        low_recall, _ = point.recall_interval
        points.append(point)
        low_recalls.append(low_recall)
        is_well_past_target = 1 - low_recall < 0.7 * (1 - target)
        if is_well_past_target or point.recall == 1:
            break
    return GraphCurve(
        ef=np.array([point.ef for point in points], float),
        recall=np.array([point.recall for point in points], float),
        low_recall=np.array(low_recalls, float),
        rows_scanned=np.array([point.rows_scanned for point in points], float),
    )


def _build_graph(
    rows: NDArray[Any], reader: VectorReader, seed: int, folder: Path, registry: aliquot.Registry
) -> VectorReader:
    """Write the rows as a dataset that is indexed by a single graph, and return its reader."""
    if reader.column.binary:
        rows = reader.as_stored(rows)
        centroid = rows[:1]
    else:
        centroid = rows.mean(axis=0, keepdims=True)
    with spilling():
        dataset = lance.write_dataset(pa.table({"v": _host.as_lists(rows)}), folder)
    options: Any = {"metric": reader.metric, "seed": seed, "device": "cpu", "registry": registry}
    create_index(dataset, "v", "IVF_HNSW_FLAT", ivf_centroids=centroid, **options)
    return VectorReader(VectorColumn.find(dataset, "v"), reader.backend, reader.metric)
