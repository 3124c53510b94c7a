"""XGBoost on samples of the rows, and on streamed cuts. Models need no aliquot to load."""

from typing import TYPE_CHECKING

from aliquot.hosts import lazy_exports

if TYPE_CHECKING:
    from aliquot_xgboost._matrix import matrix
    from aliquot_xgboost._report import Report, report
    from aliquot_xgboost._subsample import Subsample
    from aliquot_xgboost._train import train

__all__ = ["Report", "Subsample", "matrix", "report", "train"]

_INSTALL = "pip install xgboost"
_HOMES = {"Subsample": "_subsample", "matrix": "_matrix", "train": "_train"}
_HOMES |= {"Report": "_report", "report": "_report"}

if not TYPE_CHECKING:  # a type checker would let this answer for every misspelt name
    __getattr__, __dir__ = lazy_exports(__name__, _HOMES, "xgboost", _INSTALL)
