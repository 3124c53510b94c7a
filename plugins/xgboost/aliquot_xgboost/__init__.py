"""XGBoost on samples of the rows, and on streamed cuts. Models need no aliquot to load."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

import aliquot

if TYPE_CHECKING:
    from aliquot_xgboost._matrix import matrix
    from aliquot_xgboost._subsample import Subsample
    from aliquot_xgboost._train import train

__all__ = ["Subsample", "matrix", "train"]

_INSTALL = "pip install xgboost"


def __dir__() -> list[str]:
    return __all__ if importlib.util.find_spec("xgboost") else []


if not TYPE_CHECKING:  # a type checker would let this answer for every misspelt name

    def __getattr__(name: str) -> Any:
        """Import a public name on first use, so that the package loads without XGBoost."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if importlib.util.find_spec("xgboost") is None:
            raise aliquot.UnavailableError(f"{name} needs XGBoost; install it with: {_INSTALL}")
        return getattr(importlib.import_module(f"{__name__}._{name.lower()}"), name)
