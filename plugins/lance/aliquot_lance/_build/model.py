"""A trained model, and its stored form."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._indexes import Shaping
from aliquot.hosts import atomic_write, stored_arrays

_FORMAT = "aliquot_lance_model"
_VERSION = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """Centroids and a codebook in the column's dtype, as `LanceDataset.create_index` takes them."""

    index_type: str
    """What it was trained for, and builds unless another type is asked for."""
    metric: str
    centroids: NDArray[Any]
    """`(num_partitions, dim)`; of unit length under `dot`, and packed bits under `hamming`."""
    codebook: NDArray[Any] | None
    """`(num_sub_vectors, 2**num_bits, dim // num_sub_vectors)`, or `None` without PQ."""
    _shaping: Shaping | None = None

    def __repr__(self) -> str:
        codebook = None if self.codebook is None else self.codebook.shape
        return (
            f"Model({self.index_type}, {self.metric}, {self.centroids.shape}, codebook {codebook})"
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path`, whole or not at all, as a NumPy `.npz` archive."""
        arrays: dict[str, Any] = {_FORMAT: _VERSION, **vars(self)}
        with atomic_write(path) as draft, draft.open("wb") as file:
            np.savez(file, **{name: part for name, part in arrays.items() if part is not None})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Model":
        """Read a model that `save` wrote. Nothing in the file is run."""
        with stored_arrays(path, "a model", _FORMAT, _VERSION) as stored:
            names: dict[str, Any] = {name: str(stored[name]) for name in ("index_type", "metric")}
            if "_shaping" in stored:
                dot, bias, gain = stored["_shaping"].tolist()
                names["_shaping"] = Shaping(bool(dot), float(bias), float(gain))
            model = cls(**names, centroids=stored["centroids"], codebook=stored.get("codebook"))
            model._check()
        return model

    def _check(self) -> None:
        parts = [part for part in (self.centroids, self.codebook) if part is not None]
        if self.metric == "hamming":
            if self.centroids.dtype != np.uint8 or self.centroids.ndim != 2 or len(parts) > 1:
                raise ValueError("its metric is hamming, but it is not just a matrix of bytes")
            return
        if not all(part.dtype.kind == "f" and np.isfinite(part).all() for part in parts):
            raise ValueError("it has values that are not finite floats")
        if not np.isfinite(self._shaping or 0).all():
            raise ValueError("its settings for encoding are not finite")
        _, dim = self.centroids.shape
        m, words, width = (1, 16, dim) if self.codebook is None else self.codebook.shape
        if self.metric not in ("l2", "cosine", "dot") or words not in (16, 256) or m * width != dim:
            raise ValueError("its metric, centroids and codebook do not fit together")
