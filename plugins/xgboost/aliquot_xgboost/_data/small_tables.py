"""A small table has XGBoost's own cuts, so that a first comparison shows the same model."""

from typing import Any

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

from aliquot._trees import Survey
from aliquot_xgboost import _host
from aliquot_xgboost._lazy import sparse

_MAX_VALUES = 1 << 15  # XGBoost sketches this many values in about five milliseconds


@_host.apart_from_workers
def cuts_if_small(
    survey: Survey, is_categorical: NDArray[np.bool_], max_bin: int
) -> dict[int, NDArray[Any]]:
    """Return XGBoost's inner cuts for each numeric column, or none if the table is not small."""
    lengths = np.diff(survey.sample_starts)
    n_rows = int(lengths.max())
    is_small = survey.has_all_rows and n_rows * len(lengths) <= _MAX_VALUES
    has_spare_bins = n_rows < max_bin  # XGBoost and aliquot then both make every value a cut
    if not is_small or has_spare_bins or np.isinf(survey.sample).any():
        return {}
    is_dense = survey.sample.ndim == 2
    table = survey.sample.T if is_dense else _a_row_for_each_value(survey.sample, lengths)
    # `fit` passes only keywords, and code that wraps this constructor may take nothing else.
    matrix = xgb.QuantileDMatrix(data=table, weight=survey.weights, max_bin=max_bin, nthread=1)
    cuts = _host.inner_cuts(matrix)
    return {column: cuts[column] for column in np.flatnonzero(~is_categorical).tolist()}


def _a_row_for_each_value(values: NDArray[np.float32], lengths: NDArray[np.int64]) -> Any:
    """Return a sparse table's sample as a matrix in which each value is alone in its row.

    Each of those values has a weight of its own, and XGBoost takes weights only for whole rows.
    """
    columns = np.repeat(np.arange(len(lengths)), lengths)
    row_starts = np.arange(len(values) + 1)
    return sparse.csr_matrix((values, columns, row_starts), (len(values), len(lengths)))
