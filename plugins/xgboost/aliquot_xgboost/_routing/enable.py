"""Routing XGBoost's own calls through aliquot."""

from contextlib import AbstractContextManager
from typing import Any

import xgboost as xgb

from aliquot_xgboost._routing.fit import routed_fit
from aliquot_xgboost._routing.native import routed_cv, routed_train
from aliquot_xgboost._routing.notes import Notes

_stock: dict[tuple[Any, str], Any] = {}  # what each patch took the place of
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
        patches = {(xgb, "train"): routed_train(notes), (xgb, "cv"): routed_cv(notes)}
        owners = xgb.XGBModel, xgb.XGBClassifier, xgb.XGBRanker
        fits = {(owner, "fit"): routed_fit(owner, notes) for owner in owners}
        for (owner, name), patch in [*patches.items(), *fits.items()]:
            _stock[owner, name] = getattr(owner, name)
            setattr(owner, name, patch)
    _routings.append(_Routing())
    return _routings[-1]


def disable() -> None:
    """Undo every `enable`."""
    _routings.clear()
    while _stock:
        (owner, name), own = _stock.popitem()
        setattr(owner, name, own)
