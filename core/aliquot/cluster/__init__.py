"""k-means, and the centroids and codebooks of vector indexes, written once over any backend."""

from aliquot.cluster._ivf import train_ivf
from aliquot.cluster._kmeans import Clustering, kmeans
from aliquot.cluster._quantizer import Quantizer, train_pq

__all__ = ["Clustering", "Quantizer", "kmeans", "train_ivf", "train_pq"]
