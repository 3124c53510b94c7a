"""Routing XGBoost's own calls through aliquot.

`patch` runs inside the import of XGBoost, which another module of this plugin may have begun. So
this module imports no other that needs XGBoost, and names its routes as text.
"""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from aliquot._routing import Target, switch_off, switch_on
from aliquot._trees import preload_kernels
from aliquot.hosts import Patches
from aliquot_xgboost._decorated import inner_place

_TARGETS = [Target("xgboost", "aliquot_xgboost._plugin")]


def enable() -> AbstractContextManager[None]:
    """Have `xgb.train`, `xgb.cv` and the stock estimators' `fit` train with aliquot.

    This is `aliquot.enable()` for XGBoost alone. A call whose trees aliquot cannot grow goes to
    XGBoost untouched. `report(model)` gives the reason, and the log `aliquot_xgboost` says it once.
    """
    return switch_on(_TARGETS)


def disable() -> None:
    """Undo every `enable`, for XGBoost."""
    switch_off(_TARGETS)


def patch(xgboost: Any, patches: Patches) -> None:
    """Route `xgb.train`, `xgb.cv`, the estimators' `fit` and Dask's workers through aliquot."""
    for name in "train", "cv":
        route = f"aliquot_xgboost._routing.native:{name}"
        patches.route(*inner_place(xgboost, name), f"xgb.{name}", route)
    # From 3.5, XGBoost imports its estimators at their first use, as scikit-learn is slow to load.
    patches.when_imported("xgboost.sklearn", partial(_patch_estimators, patches))
    patches.when_imported("xgboost.dask", partial(_patch_dask, patches))
    preload_kernels()


def _patch_estimators(patches: Patches, estimators: Any) -> None:
    for owner in estimators.XGBModel, estimators.XGBClassifier, estimators.XGBRanker:
        patches.route(*inner_place(owner, "fit"), "fit", "aliquot_xgboost._routing.fit:fit")


def _patch_dask(patches: Patches, dask: Any) -> None:
    patches.replace(dask, "worker_train", train_on_worker)


def train_on_worker(*arguments: Any, **keywords: Any) -> Any:
    """Run `xgb.train` on a Dask worker, with aliquot enabled.

    Dask sends this function with the job, so workers on other machines need no `enable` of their
    own.
    """
    import xgboost

    with enable():
        return xgboost.train(*arguments, **keywords)
