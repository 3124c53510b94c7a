"""Routing XGBoost's own calls through aliquot."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import xgboost as xgb

from aliquot._trees import preload_kernels
from aliquot_xgboost._routing.imports import when_imported
from aliquot_xgboost._routing.native import routed_cv, routed_train, train_on_worker
from aliquot_xgboost._routing.notes import Notes

_stock: dict[tuple[Any, str], Any] = {}  # what each patch took the place of
_waiting: list[Callable[[], None]] = []  # each cancels a patch that waits for an import
_routings: list["_Routing"] = []


class _Routing(AbstractContextManager[None]):
    def __enter__(self) -> None:
        return None

    def __exit__(self, *error: object) -> None:
        if self in _routings:
            _routings.remove(self)
        if not _routings:
            disable()


def enable() -> AbstractContextManager[None]:
    """Have `xgb.train`, `xgb.cv` and the stock estimators' `fit` train with aliquot.

    It holds for the whole process, until `disable()` or the end of a `with` block. A call whose
    trees aliquot cannot grow goes to XGBoost untouched. `report(model)` gives the
    reason, and the log `aliquot_xgboost` says it once.
    """
    if not _stock:
        notes = Notes()
        _patch(xgb, "train", routed_train(notes))
        _patch(xgb, "cv", routed_cv(notes))
        _waiting.append(when_imported("xgboost.sklearn", partial(_patch_estimators, notes)))
        _waiting.append(when_imported("xgboost.dask", _patch_dask))
        preload_kernels()
    _routings.append(_Routing())
    return _routings[-1]


def _patch_estimators(notes: Notes, estimators: Any) -> None:
    from aliquot_xgboost._routing.fit import routed_fit

    for owner in estimators.XGBModel, estimators.XGBClassifier, estimators.XGBRanker:
        _patch(owner, "fit", routed_fit(owner, notes, saves_report=False))


def _patch_dask(dask: Any) -> None:
    """Dask sends this function to its workers with the job, so they need no `enable`."""
    _patch(dask, "worker_train", train_on_worker)


def _patch(owner: Any, name: str, patch: Any) -> None:
    _stock[owner, name] = getattr(owner, name)
    setattr(owner, name, patch)


def disable() -> None:
    """Undo every `enable`."""
    _routings.clear()
    while _waiting:
        _waiting.pop()()
    while _stock:
        (owner, name), own = _stock.popitem()
        setattr(owner, name, own)
