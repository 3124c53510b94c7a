"""What the user has asked to read, and how, as two frozen values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

import aliquot
from aliquot._plumbing import as_bytes
from aliquot.backends import Backend
from aliquot.quantiles import Sketcher
from aliquot_xgboost._data.classes import Classes
from aliquot_xgboost._data.rows import ArrayRows

_DEFAULT_MEMORY_LIMIT = "512MB"  # XGBoost pays a fixed cost for each batch, so batches are large


@dataclass(frozen=True, eq=False)
class Inputs:
    """The options of `matrix` that say what to read."""

    data: Any
    targets: Mapping[str, Any]
    """The label, the weight and so on, as arrays or as names of columns."""
    columns: Sequence[str | int] | None = None
    filter: Any = None
    cuts: Any = None
    classes: Classes | None = None
    """The classes that text labels must be among, if they are already settled."""
    has_folds: bool = False
    """Whether the user has given folds, which choose rows by their positions."""

    @property
    def is_in_memory(self) -> bool:
        """Whether the data is an array or a pandas frame, whose batches stay as they are."""
        return isinstance(self.data, np.ndarray | ArrayRows) or hasattr(self.data, "iloc")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The options of `matrix` that say how to read the data and how to bin it."""

    missing: float | None = None
    external_memory: bool = False
    memory_limit: int | str | None = None
    nthread: int | None = None
    device: str | Backend = "cpu"
    registry: aliquot.Registry | None = None
    eps: float | None = None
    sketcher: str | Sketcher = "quantile"

    def __post_init__(self) -> None:
        if not isinstance(self.missing, Real | None):
            raise aliquot.InvalidTypeError(f"missing must be a number, not {self.missing!r}")

    @property
    def limit(self) -> int:
        """The memory limit in bytes."""
        return as_bytes(_DEFAULT_MEMORY_LIMIT if self.memory_limit is None else self.memory_limit)

    @property
    def asks_for_sketch(self) -> bool:
        """Whether the user has chosen how the cuts are to be sketched."""
        return self.eps is not None or self.sketcher != "quantile"
