"""What every quantizer's columns offer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot.backends import Array, Backend
from aliquot_lance._segments.spec import IndexSpec

BLOCK_ROWS = 32
"""A partition may be arranged in pieces of a multiple of this, unless `whole_partitions`."""


class Storage(ABC):
    columns: dict[str, np.dtype[Any]]
    """One row of each, in the order that merging segments relies on."""
    metadata: dict[str, Any]
    details: dict[str, int]
    """The quantizer's fields in the index's details."""
    buffers: Sequence[bytes] = ()
    """The file's global buffers, from number 2."""
    nullable = True
    whole_partitions = False

    def __init__(self, spec: IndexSpec, backend: Backend) -> None:
        self._spec, self._backend, self._dim = spec, backend, spec.centroids.shape[1]
        self._describe()

    @abstractmethod
    def _describe(self) -> None:
        """Set the attributes."""

    @abstractmethod
    def encode(self, values: Array, stored: NDArray[Any], labels: Array) -> list[NDArray[Any]]:
        """Return the columns of some vectors: as they are searched, and as the dataset has them."""

    def arrange(self, codes: NDArray[Any]) -> None:
        """Reorder the first column's bytes within one partition, in place."""
        return


def byte_rows(width: int) -> np.dtype[Any]:
    return np.dtype((np.uint8, (width,)))
