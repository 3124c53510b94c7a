"""Lance vector indexes, trained by aliquot. What it writes is an ordinary Lance index."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

import aliquot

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


def __dir__() -> list[str]:
    return __all__ if importlib.util.find_spec("lance") else []


if not TYPE_CHECKING:  # a type checker would let this answer for every misspelt name

    def __getattr__(name: str) -> Any:
        """Import a public name on first use, so that the package loads without Lance."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if importlib.util.find_spec("lance") is None:
            raise aliquot.UnavailableError(f"{name} needs Lance; install it with: {_INSTALL}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
