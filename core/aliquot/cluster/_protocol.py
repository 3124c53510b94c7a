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
    """An index gives a float32 matrix on the `backend`. Cosine comes as unit rows and `"l2"`."""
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
    """How the index's search chooses its probes, if the centroids are to be trained for that."""


@dataclass(frozen=True, eq=False)
class Clustering:
    """What `kmeans` or `train_ivf` found, on the backend's device."""

    centroids: Array
    """The centroids, `(k, dim)`: float32, or uint8 for packed bits."""
    counts: Array
    """The number of rows in each cluster in the last pass: int64 `(k,)`."""


class Clusterer(ABC):
    """Base class of what trains an index's centroids. It holds its options, and no state."""

    supports: Collection[str] = ()
    """Which of `"start"`, `"queries"`, `"hamming"` and `"batches"` the clusterer can take.

    If the sample passes `memory_limit`, a clusterer that takes `"batches"` gets `rows` as an
    iterator of matrices. Any other gets a smaller sample.
    """
    adaptable = False
    """Whether training a codebook may move its centroids a little, to suit the codes."""

    @abstractmethod
    def centroids(self, request: ClusterRequest) -> Any:
        """Return `(k, dim)` centroids, which are the same for the same seed.

        Under dot they may have any length, since `fit` scales them to unit length.
        """

    def fit(self, request: ClusterRequest) -> Clustering:
        """Return the checked `centroids`, with the number of rows that are nearest to each."""
        backend = request.backend
        are_bits = request.metric == "hamming"
        dot = request.metric == "dot"
        centroids = backend.to_device(self.centroids(request), np.uint8 if are_bits else np.float32)
        if hasattr(request.rows, "shape"):
            rows = request.rows
            shape = request.k, *rows.shape[1:]
        else:  # the batches have been used up, so the centroids stand in for them
            rows = centroids
            shape = request.k, *centroids.shape[-1:]
        if centroids.shape != shape or not backend.xp.isfinite(centroids).all():
            raise PluginError(
                f"the clusterer {type(self).__name__} must give finite centroids of shape {shape}"
            )
        if dot:  # the longest centroids would otherwise get every row
            centroids = unit_length(centroids, backend)
        if are_bits:
            labels = backend.nearest_bits(rows, centroids)
        else:
            labels = backend.nearest(rows, centroids, dot=dot)
        return Clustering(centroids, backend.xp.bincount(labels.reshape(-1), minlength=request.k))
