"""The usual metrics of an evaluation set, as XGBoost defines them. `metrics` has their kernels."""

import enum
import math
import re
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from aliquot._jit.native import load_kernel
from aliquot._jit.structs import Float64s, Int64s, struct
from aliquot._jit.team import current_team
from aliquot._trees.targets import TASK_ROWS, Labels, Predictions, Queries

Metric = Callable[[], float]
"""A function that returns the metric of the margins as they are at the call."""

_BUCKET_ROWS = 4096
_MAX_BUCKETS = 256


class Transform(enum.IntEnum):
    """How an objective turns margins into the predictions that metrics score."""

    IDENTITY = 0
    SIGMOID = 1
    EXP = 2
    SOFTMAX = 3


@struct
class Scoring(Predictions):
    """The argument of a metric's kernel. Each task writes its part of the metric to `sums`."""

    transform: int
    sums: Float64s
    queries: Queries
    empty_score: float
    """The NDCG of a query with no relevant row."""


@struct
class AreaScoring(Scoring):
    """The argument of the kernels in `auc`, which sort the rows by buckets of predictions.

    Its `sums` are each bucket's area, and the weights of its positive and of its negative rows.
    """

    chunk_rows: int
    n_buckets: int
    lowest_key: int
    buckets_per_key: float
    positions: Int64s
    """`[chunk, bucket]`: first the count of its rows, and then where they go."""
    bucket_starts: Int64s
    keys: Int64s
    """Each row's key for sorting, in the order of the rows."""
    bucketed_keys: Int64s
    """The same keys, bucket by bucket."""


def metric_named(
    name: str, transform: Transform, margins: NDArray[np.float32], labels: Labels, ndcg_top: int
) -> Metric | None:
    """Return a metric of these margins, or `None` if no kernel can compute it for these labels.

    `ndcg_top` is the number of ranks that `ndcg` counts when its name gives none.
    """
    n_rows, n_targets = labels.values.shape
    if not n_rows or (labels.weights is not None and not labels.weights.any()):
        return None
    if transform is Transform.SOFTMAX:
        return _multiclass_loss(name, margins, labels)
    if n_targets != len(margins):
        return None
    ranking = re.fullmatch(r"ndcg(?:@([1-9]\d*))?(-?)", name)
    if ranking:
        top, minus = ranking.groups()
        return _ndcg(int(top or ndcg_top), bool(minus), transform, margins, labels)
    if labels.query_sizes is not None:
        return None
    if name == "auc":
        return _auc(transform, margins, labels)
    if name in ("rmse", "mae", "error") or (name == "logloss" and transform is Transform.SIGMOID):
        return _mean_loss(name, transform, margins, labels)
    return None


def _multiclass_loss(name: str, margins: NDArray[np.float32], labels: Labels) -> Metric | None:
    if name not in ("mlogloss", "merror") or labels.query_sizes is not None:
        return None
    classes = labels.values
    has_one_class_a_row = classes.shape[1] == 1
    if has_one_class_a_row and 0 <= classes.min() <= classes.max() < len(margins):
        return _mean_loss(name, Transform.SOFTMAX, margins, labels)
    return None


def _mean_loss(
    name: str, transform: Transform, margins: NDArray[np.float32], labels: Labels
) -> Metric:
    scoring = Scoring(transform=transform)
    scoring.point_to(margins, labels)
    scoring.sums = np.zeros(scoring.n_tasks)
    n_rows, n_targets = labels.values.shape
    weight = n_rows if labels.weights is None else labels.weights.sum(dtype=np.float64)
    kernel = load_kernel(f"_trees.metrics.{name}", Scoring)

    def mean_loss() -> float:
        current_team().run(kernel, scoring, scoring.n_tasks)
        mean = float(scoring.sums.sum() / (weight * n_targets))
        return math.sqrt(mean) if name == "rmse" else mean

    return mean_loss


def _ndcg(
    top: int, minus: bool, transform: Transform, margins: NDArray[np.float32], labels: Labels
) -> Metric | None:
    """Return NDCG of the first `top` ranks. With `minus`, a query with no relevant row scores 0."""
    grades = labels.values
    is_graded = 0 <= grades.min() <= grades.max() <= 31 and not (grades % 1).any()
    has_unweighted_queries = (
        labels.weights is None and labels.query_sizes is not None and len(margins) == 1
    )
    if not (is_graded and has_unweighted_queries and transform is Transform.IDENTITY):
        return None
    queries = Queries.of(labels, top, exponential=True, normalized=True)
    scoring = Scoring(queries=queries, sums=np.zeros(queries.n_tasks), empty_score=not minus)
    scoring.point_to(margins, labels)
    kernel = load_kernel("_trees.metrics.ndcg", Scoring)

    def ndcg() -> float:
        current_team().run(kernel, scoring, queries.n_tasks)
        return min(float(scoring.sums.sum()) / (len(queries.starts) - 1), 1.0)

    return ndcg


def _auc(transform: Transform, margins: NDArray[np.float32], labels: Labels) -> Metric | None:
    is_positive = labels.values[:, 0] == 1
    is_negative = labels.values[:, 0] == 0
    counted = slice(None) if labels.weights is None else labels.weights > 0
    has_both = is_positive[counted].any() and is_negative[counted].any()
    if len(margins) > 1 or not has_both or not (is_positive | is_negative).all():
        return None
    scoring = AreaScoring(transform=transform)
    scoring.point_to(margins, labels)
    n_rows = scoring.n_rows
    scoring.n_buckets = min(-(-n_rows // _BUCKET_ROWS), _MAX_BUCKETS)
    scoring.chunk_rows = -(-scoring.n_tasks // scoring.n_buckets) * TASK_ROWS
    n_chunks = -(-n_rows // scoring.chunk_rows)
    scoring.positions = np.zeros((n_chunks, scoring.n_buckets), np.int64)
    scoring.bucket_starts = np.zeros(scoring.n_buckets + 1, np.int64)
    scoring.keys = np.empty(n_rows, np.int64)
    scoring.bucketed_keys = np.empty(n_rows, np.int64)
    scoring.sums = np.zeros((scoring.n_buckets, 3))
    return partial(_area_under_curve, scoring)


def _area_under_curve(scoring: AreaScoring) -> float:
    n_chunks = len(scoring.positions)
    for step, n_tasks in (
        ("choose_buckets", 1),
        ("count_chunk", n_chunks),
        ("position_chunks", 1),
        ("scatter_chunk", n_chunks),
        ("sum_bucket", scoring.n_buckets),
    ):
        current_team().run(load_kernel(f"_trees.auc.{step}", AreaScoring), scoring, n_tasks)
    areas, positives, negatives = scoring.sums.T
    # Each positive row also outranks all the negative rows of the buckets below its own.
    negatives_so_far = negatives.cumsum()
    area = (areas + positives * (negatives_so_far - negatives)).sum()
    return float(area / (positives.sum() * negatives_so_far[-1]))
