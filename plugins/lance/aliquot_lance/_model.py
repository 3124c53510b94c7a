"""A trained model, and its stored form."""

import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import aliquot

_FORMAT = "aliquot_lance_model"
_VERSION = 1


@dataclass(frozen=True, eq=False)
class Model:
    """Centroids and a codebook in the column's dtype, as `LanceDataset.create_index` takes them."""

    metric: str
    centroids: NDArray[Any]
    """`(num_partitions, dim)`; of unit length under `dot`, and packed bits under `hamming`."""
    codebook: NDArray[Any] | None
    """`(num_sub_vectors, 2**num_bits, dim // num_sub_vectors)`, or `None` without PQ."""

    def __repr__(self) -> str:
        codebook = None if self.codebook is None else self.codebook.shape
        return f"Model({self.metric}, centroids {self.centroids.shape}, codebook {codebook})"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path`, whole or not at all, as a NumPy `.npz` archive."""
        arrays: dict[str, Any] = {_FORMAT: _VERSION, **vars(self)}
        with aliquot.hosts.whole_or_not_at_all(Path(path)) as draft, draft.open("wb") as file:
            np.savez(file, **{name: part for name, part in arrays.items() if part is not None})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Model":
        """Read a model that `save` wrote. Nothing in the file is run."""
        with Path(path).open("rb") as file:
            try:
                stored = np.lib.npyio.NpzFile(file, allow_pickle=False)
                if (version := int(stored[_FORMAT])) != _VERSION:
                    raise ValueError(f"its format is version {version}; upgrade aliquot")
                model = cls(str(stored["metric"]), stored["centroids"], stored.get("codebook"))
                model._check()
            except (KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile) as error:
                message = f"{os.fspath(path)!r} is not a model that can be read: {error}"
                raise aliquot.InvalidValueError(message) from error
        return model

    def _check(self) -> None:
        parts = [part for part in (self.centroids, self.codebook) if part is not None]
        if self.metric == "hamming":
            if self.centroids.dtype != np.uint8 or self.centroids.ndim != 2 or len(parts) > 1:
                raise ValueError("its metric is hamming, but it is not just a matrix of bytes")
            return
        if not all(part.dtype.kind == "f" and np.isfinite(part).all() for part in parts):
            raise ValueError("it has values that are not finite floats")
        _, dim = self.centroids.shape
        m, words, width = (1, 16, dim) if self.codebook is None else self.codebook.shape
        if self.metric not in ("l2", "cosine", "dot") or words not in (16, 256) or m * width != dim:
            raise ValueError("its metric, centroids and codebook do not fit together")
