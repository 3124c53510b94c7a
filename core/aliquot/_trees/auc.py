"""The kernels of AUC, in the order in which they run.

AUC needs the rows in the order of their predictions. Chunks of rows are scattered into buckets of
predictions, and each bucket is then sorted by itself, so every pass over the rows runs on all the
threads.

A row's key sorts by its prediction. Its payload is its weight, which is negated for a negative row.
"""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import address_of, clear, local_array
from aliquot._jit.vectors import view_scalar
from aliquot._trees.evaluation import AreaScoring
from aliquot._trees.functions import ONE
from aliquot._trees.metrics import predict
from aliquot._trees.sorting import radix_sort, sort_key, weight_of
from aliquot._trees.targets import TASK_ROWS

_PILOT_ROWS = 64


@helper
def _order_of(key: Any) -> Any:
    """Return a key's high half as an unsigned number, which grows with the prediction."""
    return key >> 32 & 0xFFFFFFFF


@helper
def _bucket_of(scoring: AreaScoring, key: Any) -> int:
    bucket = int((_order_of(key) - scoring.lowest_key) * scoring.buckets_per_key)
    return min(max(bucket, 0), scoring.n_buckets - 1)


@helper
def _rows_of(scoring: AreaScoring, chunk: int) -> tuple[int, int]:
    return chunk * scoring.chunk_rows, min((chunk + 1) * scoring.chunk_rows, scoring.n_rows)


def choose_buckets(scoring: AreaScoring, task: int, thread: int) -> None:
    """Spread the buckets over the predictions of a few rows. The outer two take the rest."""
    pilot = local_array(_PILOT_ROWS, np.float32)
    for i in range(_PILOT_ROWS):
        pilot[i] = scoring.margins[i * scoring.n_rows // _PILOT_ROWS]
    predict(scoring.transform, pilot, _PILOT_ROWS, pilot)
    lowest = highest = _order_of(sort_key(pilot[0], 0))
    for i in range(_PILOT_ROWS):
        lowest = min(lowest, _order_of(sort_key(pilot[i], 0)))
        highest = max(highest, _order_of(sort_key(pilot[i], 0)))
    scoring.lowest_key = lowest
    scoring.buckets_per_key = scoring.n_buckets / (highest - lowest + 1)


def count_chunk(scoring: AreaScoring, chunk: int, thread: int) -> None:
    """Write the keys of a chunk's rows, and count those of each bucket."""
    counts = scoring.positions + chunk * scoring.n_buckets
    clear(counts, scoring.n_buckets)
    predictions = local_array(TASK_ROWS, np.float32)
    first, stop = _rows_of(scoring, chunk)
    for start in range(first, stop, TASK_ROWS):
        count = min(TASK_ROWS, stop - start)
        predict(scoring.transform, scoring.margins + start, count, predictions)
        for row in range(start, start + count):
            weight = scoring.weights[row] if address_of(scoring.weights) else ONE
            signed_weight = weight * (scoring.labels[row] + scoring.labels[row] - ONE)
            key = sort_key(predictions[row - start], view_scalar(signed_weight, np.int32))
            scoring.keys[row] = key
            counts[_bucket_of(scoring, key)] += 1


def position_chunks(scoring: AreaScoring, task: int, thread: int) -> None:
    """Replace the count of each chunk in each bucket by the position of its first key."""
    n_chunks = -(-scoring.n_rows // scoring.chunk_rows)
    position = 0
    for bucket in range(scoring.n_buckets):
        for chunk in range(n_chunks):
            count = scoring.positions[chunk * scoring.n_buckets + bucket]
            scoring.positions[chunk * scoring.n_buckets + bucket] = position
            position += count
        scoring.bucket_starts[bucket + 1] = position


def scatter_chunk(scoring: AreaScoring, chunk: int, thread: int) -> None:
    """Move a chunk's keys into their buckets."""
    positions = scoring.positions + chunk * scoring.n_buckets
    first, stop = _rows_of(scoring, chunk)
    for row in range(first, stop):
        bucket = _bucket_of(scoring, scoring.keys[row])
        scoring.bucketed_keys[positions[bucket]] = scoring.keys[row]
        positions[bucket] += 1


def sum_bucket(scoring: AreaScoring, bucket: int, thread: int) -> None:
    """Sort a bucket, and sum the weight of its correctly ordered pairs of rows. A tie is half."""
    start = scoring.bucket_starts[bucket]
    count = scoring.bucket_starts[bucket + 1] - start
    keys = radix_sort(scoring.bucketed_keys + start, scoring.keys + start, count)
    area = positives = negatives = positives_below = negatives_below = 0.0
    for i in range(count):
        signed_weight = np.float64(weight_of(keys[i]))
        positives += (abs(signed_weight) + signed_weight) / 2
        negatives += (abs(signed_weight) - signed_weight) / 2
        if i == count - 1 or _order_of(keys[i]) != _order_of(keys[i + 1]):
            area += (positives - positives_below) * (negatives + negatives_below) / 2
            positives_below = positives
            negatives_below = negatives
    scoring.sums[3 * bucket] = area
    scoring.sums[3 * bucket + 1] = positives
    scoring.sums[3 * bucket + 2] = negatives
