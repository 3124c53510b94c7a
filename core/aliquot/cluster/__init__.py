"""k-means, and the centroids and codebooks of vector indexes, written once over any backend."""

from aliquot.cluster._api import kmeans, train_ivf, train_pq
from aliquot.cluster._protocol import Clusterer, Clustering, ClusterRequest
from aliquot.cluster._quantizer import Quantizer

__all__ = [
    "ClusterRequest",
    "Clusterer",
    "Clustering",
    "Quantizer",
    "kmeans",
    "train_ivf",
    "train_pq",
]
