"""Lance vector indexes, trained by aliquot. What it writes is an ordinary Lance index."""

import sys
from typing import TYPE_CHECKING

from aliquot.hosts import lazy_exports

if TYPE_CHECKING:
    from aliquot_lance._build.create_index import create_index
    from aliquot_lance._build.model import Model
    from aliquot_lance._build.report import Report
    from aliquot_lance._build.train import train
    from aliquot_lance._quality.evaluate import evaluate
    from aliquot_lance._quality.evaluation import Drift, Evaluation, OperatingPoint
    from aliquot_lance._quality.tuning.choice import Candidate, Choice
    from aliquot_lance._quality.tuning.tune import tune
    from aliquot_lance._routing.enable import disable, enable
    from aliquot_lance._tables.loader import Sampler
    from aliquot_lance._upkeep.retrain import retrain
    from aliquot_lance._upkeep.update import Update, update_index

__all__ = [
    "Candidate",
    "Choice",
    "Drift",
    "Evaluation",
    "Model",
    "OperatingPoint",
    "Report",
    "Sampler",
    "Update",
    "create_index",
    "disable",
    "enable",
    "evaluate",
    "retrain",
    "train",
    "tune",
    "update_index",
]

_INSTALL = "pip install pylance"
_MODULES = {
    **dict.fromkeys(["Drift", "Evaluation", "OperatingPoint"], "_quality.evaluation"),
    **dict.fromkeys(["disable", "enable"], "_routing.enable"),
    **dict.fromkeys(["Candidate", "Choice"], "_quality.tuning.choice"),
    **dict.fromkeys(["Update", "update_index"], "_upkeep.update"),
    "Model": "_build.model",
    "Report": "_build.report",
    "Sampler": "_tables.loader",
    "create_index": "_build.create_index",
    "evaluate": "_quality.evaluate",
    "retrain": "_upkeep.retrain",
    "train": "_build.train",
    "tune": "_quality.tuning.tune",
}

for _old in "_evaluation", "_loader", "_model", "_report":  # where released pickles look
    sys.modules[f"{__name__}.{_old}"] = sys.modules[__name__]

if not TYPE_CHECKING:  # a type checker would let this answer for every misspelt name
    __getattr__, __dir__ = lazy_exports(__name__, _MODULES, "lance", _INSTALL)
