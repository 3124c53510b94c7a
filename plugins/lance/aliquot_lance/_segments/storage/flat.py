"""Storage without a quantizer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot.backends import Array
from aliquot_lance._segments.storage.base import Storage


class Flat(Storage):
    """Stores the vectors themselves, in the column's dtype. Under cosine they have unit length."""

    def _set_up(self) -> None:
        self.columns = {"flat": np.dtype((self._spec.centroids.dtype, (self._dim,)))}
        self.metadata = {"dim": self._dim}
        self.details = {}
        self.nullable = self._spec.metric == "hamming"

    def encode(self, values: Array, stored: NDArray[Any], labels: Array) -> list[NDArray[Any]]:
        if self._spec.metric != "cosine":
            return [stored]
        if stored.dtype == np.float64:  # `values` is float32, and has lost precision.
            return [stored / np.linalg.norm(stored, axis=1, keepdims=True)]
        return [self._backend.to_host(values).astype(stored.dtype, copy=False)]
