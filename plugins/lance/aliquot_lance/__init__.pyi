# `__init__.py` imports each of these names at its first use.

from ._build.create_index import create_index
from ._build.model import Model
from ._build.report import Report
from ._build.train import train
from ._quality.evaluate import evaluate
from ._quality.evaluation import Drift, Evaluation, OperatingPoint
from ._quality.tuning.choice import Candidate, Choice
from ._quality.tuning.tune import tune
from ._routing.enable import disable, enable
from ._tables.loader import Sampler
from ._upkeep.retrain import retrain
from ._upkeep.update import Update, update_index

_INSTALL: str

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
