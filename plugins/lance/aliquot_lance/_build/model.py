"""A trained model, and its stored form."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._indexes import Shaping
from aliquot._plumbing import stored_arrays
from aliquot.hosts import atomic_write

_FORMAT = "aliquot_lance_model"
_VERSION = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """Centroids and a codebook in the column's dtype, as `LanceDataset.create_index` takes them."""

    index_type: str
    """The type that the model was trained for. It builds that type unless asked for another."""
    metric: str
    centroids: NDArray[Any]
    """`(num_partitions, dim)`; of unit length under `dot`, and packed bits under `hamming`."""
    codebook: NDArray[Any] | None
    """`(num_sub_vectors, 2**num_bits, dim // num_sub_vectors)`, or `None` without PQ."""
    _shaping: Shaping | None = None
    """How PQ's codes are chosen, or `None` if they are simply the nearest codewords."""

    def __repr__(self) -> str:
        codebook = None if self.codebook is None else self.codebook.shape
        return (
            f"Model({self.index_type}, {self.metric}, {self.centroids.shape}, codebook {codebook})"
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path`, whole or not at all, as a NumPy `.npz` archive."""
        arrays: dict[str, Any] = {_FORMAT: _VERSION}
        arrays |= {name: value for name, value in vars(self).items() if value is not None}
        with atomic_write(path) as draft, draft.open("wb") as file:
            np.savez(file, **arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Model":
        """Read a model that `save` wrote. Nothing in the file is run."""
        with stored_arrays(path, "a model", _FORMAT, _VERSION) as stored:
            shaping = None
            if "_shaping" in stored:
                dot, bias, gain = stored["_shaping"].tolist()
                shaping = Shaping(bool(dot), float(bias), float(gain))
            model = cls(
                index_type=str(stored["index_type"]),
                metric=str(stored["metric"]),
                centroids=stored["centroids"],
                codebook=stored.get("codebook"),
                _shaping=shaping,
            )
            model._check()
        return model

    def _check(self) -> None:
        """Refuse a loaded model whose parts are invalid. `stored_arrays` adds the file's name."""
        if self.metric == "hamming":
            is_matrix_of_bytes = self.centroids.dtype == np.uint8 and self.centroids.ndim == 2
            if not is_matrix_of_bytes or self.codebook is not None:
                raise ValueError("its metric is hamming, but it is not just a matrix of bytes")
            return
        parts = [part for part in (self.centroids, self.codebook) if part is not None]
        if not all(part.dtype.kind == "f" and np.isfinite(part).all() for part in parts):
            raise ValueError("it has values that are not finite floats")
        if self._shaping is not None and not np.isfinite(self._shaping).all():
            raise ValueError("its settings for encoding are not finite")
        _, dim = self.centroids.shape
        fits = self.metric in ("l2", "cosine", "dot")
        if self.codebook is not None:
            n_sub_vectors, n_codewords, sub_dim = self.codebook.shape
            fits = fits and n_codewords in (16, 256) and n_sub_vectors * sub_dim == dim
        if not fits:
            raise ValueError("its metric, centroids and codebook do not fit together")
