# `__init__.py` imports each of these names at its first use.

from ._boosting.cv import cv
from ._boosting.report import Report, report
from ._boosting.train import train
from ._callback.subsample import Subsample
from ._data.matrix import matrix
from ._data.predict import classes, predict
from ._data.prepared import Prepared, prepare
from ._routing.enable import disable, enable
from ._routing.estimators import XGBClassifier, XGBRanker, XGBRegressor

_INSTALL: str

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
