"""The vectors themselves, in the column's type. Under cosine they have unit length."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot.backends import Array
from aliquot_lance._segments.storage.base import Storage


class Flat(Storage):
    def _describe(self) -> None:
        self.columns = {"flat": np.dtype((self._spec.centroids.dtype, (self._dim,)))}
        self.metadata, self.details = {"dim": self._dim}, {}
        self.nullable = self._spec.metric == "hamming"

    def encode(self, values: Array, stored: NDArray[Any], labels: Array) -> list[NDArray[Any]]:
        if self._spec.metric != "cosine":
            return [stored]
        if stored.dtype == np.float64:
            return [stored / np.linalg.norm(stored, axis=1, keepdims=True)]
        return [self._backend.to_host(values).astype(stored.dtype, copy=False)]
