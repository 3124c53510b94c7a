"""The protocol that every sketcher follows."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray


class Sketcher(Protocol):
    """What aliquot and its hosts ask of a sketch. `QuantileSketch` documents each member.

    A batch is an array or an Arrow table, and may be empty. To be built on a cluster, a sketch must
    be picklable.
    """

    def update(self, batch: Any, weights: Any = None) -> None: ...

    def merge(self, other: Any) -> None: ...

    def quantiles(self, q: Any) -> NDArray[np.float64]: ...

    def cuts(self, max_bin: int = 256) -> list[NDArray[np.float64]]: ...

    @property
    def minimum(self) -> NDArray[np.float64]: ...

    @property
    def maximum(self) -> NDArray[np.float64]: ...
