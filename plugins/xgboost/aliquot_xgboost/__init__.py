"""XGBoost on samples of the rows, and on streamed cuts. Models need no aliquot to load."""

import sys
from typing import TYPE_CHECKING

from aliquot.hosts import lazy_exports

if TYPE_CHECKING:
    from aliquot_xgboost._boosting.cv import cv
    from aliquot_xgboost._boosting.report import Report, report
    from aliquot_xgboost._boosting.train import train
    from aliquot_xgboost._callback.subsample import Subsample
    from aliquot_xgboost._data.matrix import matrix
    from aliquot_xgboost._data.predict import classes, predict
    from aliquot_xgboost._data.prepared import Prepared, prepare
    from aliquot_xgboost._routing.enable import disable, enable
    from aliquot_xgboost._routing.estimators import XGBClassifier, XGBRanker, XGBRegressor

__all__ = [
    "Prepared",
    "Report",
    "Subsample",
    "XGBClassifier",
    "XGBRanker",
    "XGBRegressor",
    "classes",
    "cv",
    "disable",
    "enable",
    "matrix",
    "predict",
    "prepare",
    "report",
    "train",
]

_INSTALL = "pip install xgboost"
_MODULES = {
    "Subsample": "_callback.subsample",
    "cv": "_boosting.cv",
    "matrix": "_data.matrix",
    "train": "_boosting.train",
    **dict.fromkeys(["Report", "report"], "_boosting.report"),
    **dict.fromkeys(["Prepared", "prepare"], "_data.prepared"),
    **dict.fromkeys(["classes", "predict"], "_data.predict"),
    **dict.fromkeys(["disable", "enable"], "_routing.enable"),
    **dict.fromkeys(["XGBClassifier", "XGBRanker", "XGBRegressor"], "_routing.estimators"),
}

sys.modules[f"{__name__}._subsample"] = sys.modules[__name__]  # where released pickles look

if not TYPE_CHECKING:  # a type checker would let this answer for every misspelt name
    __getattr__, __dir__ = lazy_exports(__name__, _MODULES, "xgboost", _INSTALL)
