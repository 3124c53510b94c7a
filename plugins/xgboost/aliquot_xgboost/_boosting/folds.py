"""The folds of a cross-validation. Where `xgb.cv` has them too, a seed gives the same."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot_xgboost._data.targets import Targets, arrow_ids, on_host

Rows = NDArray[np.int64]


class FoldOptions(NamedTuple):
    """As in `xgb.cv`."""

    nfold: int = 3
    stratified: bool = False
    folds: Any = None
    seed: int = 0
    shuffle: bool = True


def folds_of(options: FoldOptions, targets: Targets) -> list[tuple[Rows, Rows]]:
    """Return each fold's rows for training and for testing. Given ones keep their order."""
    nfold, stratified, folds, seed, shuffle = options
    n_rows, groups = len(targets.label), _groups(targets)
    if folds is None:
        count = n_rows if groups is None else groups.max() + 1
        aliquot.hosts.check_integer("nfold", nfold, 2, max(int(count), 2))
        if stratified:
            from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

            splitter = StratifiedKFold if groups is None else StratifiedGroupKFold
            folds = splitter(nfold, shuffle=True, random_state=seed)
        else:
            order = np.random.RandomState(seed).permutation(count) if shuffle else np.arange(count)
            fold = np.empty(count, np.int32)
            for number, part in enumerate(np.array_split(order, nfold)):
                fold[part] = number
            fold = fold if groups is None else fold[groups]
            folds = [(fold != number, fold == number) for number in range(nfold)]
    if hasattr(folds, "get_n_splits"):
        folds = folds.split(targets.label, targets.label, groups)
    if not isinstance(folds, Iterable) or not (pairs := list(folds)):
        raise aliquot.InvalidTypeError(
            "folds must be a splitter, or pairs of training and test rows"
        )
    if any(not hasattr(pair, "__len__") or len(pair) != 2 for pair in pairs):
        raise aliquot.InvalidTypeError("each of folds is a pair: training rows, and test rows")
    return [(_checked(train, targets), _checked(test, targets)) for train, test in pairs]


def _groups(targets: Targets) -> Rows | None:
    """Return the number of each row's group, or else of its query."""
    if targets.group is not None:
        if (ids := arrow_ids(targets.group, "group")).null_count:
            raise aliquot.InvalidValueError("the group of a row is missing")
        return np.asarray(ids.dictionary_encode().indices.to_numpy())
    sizes = targets.group_sizes
    return None if sizes is None else np.arange(len(sizes)).repeat(sizes)


def _checked(given: Any, targets: Targets) -> Rows:
    rows, n_rows = on_host(given), len(targets.label)
    rows = np.flatnonzero(rows) if rows.dtype == bool and rows.shape == (n_rows,) else rows
    if not rows.size:
        raise aliquot.InvalidValueError("a fold has no rows for training, or none for testing")
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or not 0 <= rows.min() <= rows.max() < n_rows:
        raise aliquot.InvalidValueError(f"a fold's rows must be numbers from 0 to {n_rows - 1:,}")
    if targets.group_sizes is not None:
        counts = np.bincount(rows, minlength=n_rows)
        firsts = counts[np.cumsum(targets.group_sizes) - 1].repeat(targets.group_sizes)
        if counts.max() > 1 or (counts != firsts).any():
            raise aliquot.InvalidValueError(
                "a fold must have all the rows of a query once, or none"
            )
    return rows.astype(np.int64, copy=False)
