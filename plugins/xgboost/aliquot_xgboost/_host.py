"""What aliquot knows of XGBoost beyond its documented interface.

Each fact is held by a test in `tests/xgboost_plugin/`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost as xgb
from numpy.typing import NDArray

FORBIDDEN_IN_NAMES = "[]<"


def as_frame(columns: Mapping[str, NDArray[Any]], categories: Mapping[str, pa.Array]) -> Any:
    """Return float32 columns as a table from which XGBoost takes the categories' names.

    A categorical column holds codes, with NaN for missing. XGBoost reads Arrow buffers from their
    first byte, so every array is made anew. It takes names other than text only from pandas.
    """
    if all(pa.types.is_string(names.type) for names in categories.values()):
        arrays = {name: pa.array(values) for name, values in columns.items()}
        for name, names in categories.items():
            codes = pa.array(columns[name], from_pandas=True).cast(pa.int32())
            arrays[name] = pa.DictionaryArray.from_arrays(codes, pa.array(names.to_pylist()))
        return pa.table(arrays)
    import pandas

    frame: dict[str, Any] = dict(columns)
    for name, names in categories.items():
        codes = np.nan_to_num(columns[name], nan=-1).astype(np.int32)
        frame[name] = pandas.Categorical.from_codes(codes, names.to_numpy(zero_copy_only=False))
    return pandas.DataFrame(frame, copy=False)


def categories_of(matrix: xgb.DMatrix) -> dict[str, pa.Array]:
    """Return the names of the categories in each of a matrix's categorical columns."""
    if "c" not in (matrix.feature_types or ()):
        return {}
    found = matrix.get_categories(export_to_arrow=True).to_arrow()
    return {name: names for name, names in found if names is not None}


def between_ends(
    cuts: NDArray[np.float32], least: np.float32, greatest: np.float32
) -> NDArray[np.float32]:
    """Return a column of `reference_rows`, for ascending cuts in `(least, greatest]`.

    With bins to spare, XGBoost makes a cut of the last value too. So that is put just above the
    maximum, where it parts no rows.
    """
    values = np.append(least, cuts)
    above = np.nextafter(greatest, np.finfo(np.float32).max)
    return values if values[-1] == greatest else np.append(values, above)


def reference_rows(boundaries: Sequence[NDArray[np.float32]]) -> NDArray[np.float32]:
    """Return rows that XGBoost, sketching them, cuts at exactly these boundaries.

    Each column is `[minimum, *inner cuts, maximum]`, strictly ascending and padded with NaN. With
    any lower maximum, a row above it goes one way in training and another in prediction.
    """
    rows = np.full((max(1, *map(len, boundaries)), len(boundaries)), np.nan, np.float32)
    for column, values in enumerate(boundaries):
        rows[: len(values), column] = values
    return rows
