"""XGBoost on samples of the rows, and on streamed cuts. Models need no aliquot to load."""

import sys
from typing import TYPE_CHECKING

from aliquot.hosts import lazy_exports

if TYPE_CHECKING:
    from aliquot_xgboost._boosting.report import Report, report
    from aliquot_xgboost._boosting.train import train
    from aliquot_xgboost._callback.subsample import Subsample
    from aliquot_xgboost._data.matrix import matrix

__all__ = ["Report", "Subsample", "matrix", "report", "train"]

_INSTALL = "pip install xgboost"
_MODULES = {"Subsample": "_callback.subsample", "matrix": "_data.matrix"}
_MODULES |= {"train": "_boosting.train", **dict.fromkeys(["Report", "report"], "_boosting.report")}

sys.modules[f"{__name__}._subsample"] = sys.modules[__name__]  # where released pickles look

if not TYPE_CHECKING:  # a type checker would let this answer for every misspelt name
    __getattr__, __dir__ = lazy_exports(__name__, _MODULES, "xgboost", _INSTALL)
