"""Lance vector indexes, trained by aliquot. What it writes is an ordinary Lance index."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

import aliquot

if TYPE_CHECKING:
    from aliquot_lance._create_index import create_index
    from aliquot_lance._evaluate import Evaluation, OperatingPoint, evaluate
    from aliquot_lance._model import Model
    from aliquot_lance._report import Report
    from aliquot_lance._train import train

__all__ = ["Evaluation", "Model", "OperatingPoint", "Report", "create_index", "evaluate", "train"]

_INSTALL = "pip install pylance"
_HOMES = {
    "Evaluation": "_evaluate",
    "Model": "_model",
    "OperatingPoint": "_evaluate",
    "Report": "_report",
    "create_index": "_create_index",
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
