"""k-means and product quantisation, written once over any backend."""

from aliquot.cluster._kmeans import Clustering, kmeans
from aliquot.cluster._quantizer import Quantizer, train_pq

__all__ = ["Clustering", "Quantizer", "kmeans", "train_pq"]
