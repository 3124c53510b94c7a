"""Lance vector indexes, trained by aliquot. What it writes is an ordinary Lance index."""

from typing import TYPE_CHECKING

from aliquot.hosts import lazy_exports

if TYPE_CHECKING:
    from aliquot_lance._create_index import create_index
    from aliquot_lance._enable import disable, enable
    from aliquot_lance._evaluate import evaluate
    from aliquot_lance._evaluation import Drift, Evaluation, OperatingPoint
    from aliquot_lance._loader import Sampler
    from aliquot_lance._model import Model
    from aliquot_lance._report import Report
    from aliquot_lance._train import train

__all__ = [
    "Drift",
    "Evaluation",
    "Model",
    "OperatingPoint",
    "Report",
    "Sampler",
    "create_index",
    "disable",
    "enable",
    "evaluate",
    "train",
]

_INSTALL = "pip install pylance"
_HOMES = {
    "Drift": "_evaluation",
    "Evaluation": "_evaluation",
    "Model": "_model",
    "OperatingPoint": "_evaluation",
    "Report": "_report",
    "Sampler": "_loader",
    "create_index": "_create_index",
    "disable": "_enable",
    "enable": "_enable",
    "evaluate": "_evaluate",
    "train": "_train",
}

if not TYPE_CHECKING:  # a type checker would let this answer for every misspelt name
    __getattr__, __dir__ = lazy_exports(__name__, _HOMES, "lance", _INSTALL)
