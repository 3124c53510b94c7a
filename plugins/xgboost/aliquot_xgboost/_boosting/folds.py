"""The folds of a cross-validation. For options that `xgb.cv` has too, a seed gives its folds."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot_xgboost._data.arrays import arrow_ids, to_numpy
from aliquot_xgboost._data.targets import Targets

Rows = NDArray[np.int64]


class FoldOptions(NamedTuple):
    """The arguments of `xgb.cv` that choose the folds."""

    nfold: int = 3
    stratified: bool = False
    folds: Any = None
    seed: int = 0
    shuffle: bool = True


def folds_of(options: FoldOptions, targets: Targets) -> list[tuple[Rows, Rows]]:
    """Return each fold's rows for training and for testing. Given ones keep their order."""
    groups = _group_of_row(targets)
    folds = options.folds
    if folds is None:
        folds = _default_folds(options, len(targets.label), groups)
    if hasattr(folds, "get_n_splits"):
        folds = folds.split(targets.label, targets.label, groups)
    pairs = list(folds) if isinstance(folds, Iterable) else []
    if not pairs:
        message = "folds must be a splitter, or pairs of training and test rows"
        raise aliquot.InvalidTypeError(message)
    if any(not hasattr(pair, "__len__") or len(pair) != 2 for pair in pairs):
        raise aliquot.InvalidTypeError("each of folds is a pair: training rows, and test rows")
    return [(_checked_rows(train, targets), _checked_rows(test, targets)) for train, test in pairs]


def _default_folds(options: FoldOptions, n_rows: int, groups: Rows | None) -> Any:
    """Return a splitter or pairs of masks, which deal out the rows, or else whole groups."""
    n_units = n_rows if groups is None else groups.max() + 1
    aliquot.hosts.check_integer("nfold", options.nfold, 2, max(int(n_units), 2))
    if options.stratified:
        from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

        splitter = StratifiedKFold if groups is None else StratifiedGroupKFold
        return splitter(options.nfold, shuffle=True, random_state=options.seed)
    if options.shuffle:
        order = np.random.RandomState(options.seed).permutation(n_units)
    else:
        order = np.arange(n_units)
    fold_of_unit = np.empty(n_units, np.int32)
    for fold, units in enumerate(np.array_split(order, options.nfold)):
        fold_of_unit[units] = fold
    fold_of_row = fold_of_unit if groups is None else fold_of_unit[groups]
    return [(fold_of_row != fold, fold_of_row == fold) for fold in range(options.nfold)]


def _group_of_row(targets: Targets) -> Rows | None:
    """Return the number of each row's group, or else of its query."""
    if targets.group is not None:
        ids = arrow_ids(targets.group, "group")
        if ids.null_count:
            raise aliquot.InvalidValueError("the group of a row is missing")
        return np.asarray(ids.dictionary_encode().indices.to_numpy())
    sizes = targets.query_sizes
    return None if sizes is None else np.arange(len(sizes)).repeat(sizes)


def _checked_rows(given: Any, targets: Targets) -> Rows:
    """Return one side of a fold, which is given as a mask or as row numbers, as row numbers."""
    n_rows = len(targets.label)
    rows = to_numpy(given)
    if rows.dtype == bool and rows.shape == (n_rows,):
        rows = np.flatnonzero(rows)
    if not rows.size:
        raise aliquot.InvalidValueError("a fold has no rows for training, or none for testing")
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or not 0 <= rows.min() <= rows.max() < n_rows:
        raise aliquot.InvalidValueError(f"a fold's rows must be numbers from 0 to {n_rows - 1:,}")
    sizes = targets.query_sizes
    if sizes is not None:
        counts = np.bincount(rows, minlength=n_rows)
        count_of_query = counts[np.cumsum(sizes) - 1]
        if counts.max() > 1 or (counts != count_of_query.repeat(sizes)).any():
            message = "a fold must have all the rows of a query once, or none"
            raise aliquot.InvalidValueError(message)
    return rows.astype(np.int64, copy=False)
