"""What every clusterer is asked, and what it answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from aliquot._errors import PluginError
from aliquot.backends import Array, Backend
from aliquot.cluster._inputs import unit_length
from aliquot.cluster._probing import Probing


@dataclass(frozen=True, eq=False)
class ClusterRequest:
    """The arguments of `train_ivf`, which says what each means."""

    rows: Any
    """From an index, a float32 matrix on the `backend`; under cosine, of unit rows and `"l2"`."""
    k: int
    backend: Backend
    metric: str = "l2"
    max_iters: int | None = None
    start: Any = None
    queries: Any = None
    seed: int = 0
    memory_limit: int | str | None = None
    progress: Callable[[float], None] = lambda done: None
    _probing: Probing | None = None


@dataclass(frozen=True, eq=False)
class Clustering:
    """What `kmeans` or `train_ivf` found, on the backend's device."""

    centroids: Array
    """`(k, dim)`: float32, or uint8 for packed bits."""
    counts: Array
    """The rows of each cluster in the last pass: int64 `(k,)`."""


class Clusterer(ABC):
    """Base class of what trains an index's centroids. It holds its options, and no state."""

    supports: Collection[str] = ()
    """Which of `"start"`, `"queries"` and `"hamming"` it can be asked for. With `"batches"`, `rows`
    is an iterator of matrices where the sample passes `memory_limit`; without, it is thinned."""
    adaptable = False
    """Whether training a codebook may move its centroids a little, to suit the codes."""

    @abstractmethod
    def centroids(self, request: ClusterRequest) -> Any:
        """Return `(k, dim)` centroids, the same for the same seed. Under dot, of any length."""

    def fit(self, request: ClusterRequest) -> Clustering:
        """Return the checked `centroids`, with the number of rows that are nearest to each."""
        backend, rows, bits = request.backend, request.rows, request.metric == "hamming"
        points = backend.to_device(self.centroids(request), np.uint8 if bits else np.float32)
        whole = hasattr(rows, "shape")  # batches have been used up
        shape = request.k, *(rows.shape[1:] if whole else points.shape[-1:])
        if points.shape != shape or not backend.xp.isfinite(points).all():
            raise PluginError(
                f"the clusterer {type(self).__name__} must give finite centroids of shape {shape}"
            )
        rows, dot = rows if whole else points, request.metric == "dot"
        points = unit_length(points, backend) if dot else points  # or the longest get every row
        near = (
            backend.nearest_bits(rows, points) if bits else backend.nearest(rows, points, dot=dot)
        )
        return Clustering(points, backend.xp.bincount(near.reshape(-1), minlength=request.k))
