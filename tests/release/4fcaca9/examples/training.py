import numpy as np

import aliquot

rows = np.random.default_rng(0).normal(size=(10_000, 32)).astype(np.float32)
means = aliquot.cluster.kmeans(rows, 50).centroids  # for squared error
centroids = aliquot.cluster.train_ivf(rows, 50).centroids  # for search; Lance builds use this
codebook = aliquot.cluster.train_pq(rows, 4, centroids=centroids).codebook
print(means.shape, centroids.shape, codebook.shape)
