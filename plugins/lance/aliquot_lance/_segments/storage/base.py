"""The interface that the storage of every quantizer implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot.backends import Array, Backend
from aliquot_lance._segments.spec import IndexSpec

BLOCK_ROWS = 32
"""Without `whole_partitions`, a partition may be arranged in pieces of a multiple of this."""


class Storage(ABC):
    """Encodes vectors for one quantizer, and describes how `auxiliary.idx` stores the codes."""

    columns: dict[str, np.dtype[Any]]
    """The dtype of one row of each column, in the order that Lance relies on to merge segments."""
    metadata: dict[str, Any]
    """The file's `storage_metadata`."""
    details: dict[str, int]
    """The quantizer's fields in the index's details."""
    buffers: Sequence[bytes] = ()
    """The quantizer's global buffers in the file, which are numbered from 2."""
    nullable = True
    """Whether the file's schema declares the columns nullable, which must be as Lance has it."""
    whole_partitions = False
    """Whether `arrange` needs all the rows of a partition at once."""

    def __init__(self, spec: IndexSpec, backend: Backend) -> None:
        self._spec = spec
        self._backend = backend
        self._dim = spec.centroids.shape[1]
        self._set_up()

    @abstractmethod
    def _set_up(self) -> None:
        """Set `columns`, `metadata` and `details`, and whatever else `encode` needs."""

    @abstractmethod
    def encode(self, values: Array, stored: NDArray[Any], labels: Array) -> list[NDArray[Any]]:
        """Return an array in main memory for each of `columns`, with a row for each vector.

        Args:
            values: The vectors as they are searched, on the device.
            stored: The same vectors as the dataset holds them.
            labels: The partition of each vector, on the device.
        """

    def arrange(self, codes: NDArray[Any]) -> None:
        """Reorder the first column's bytes within one partition into Lance's layout, in place."""
        return


def byte_rows(width: int) -> np.dtype[Any]:
    """Return the dtype of a row of `width` bytes."""
    return np.dtype((np.uint8, (width,)))
