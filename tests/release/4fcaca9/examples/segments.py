import numpy as np

import aliquot

rows = np.random.default_rng(0).normal(size=(10_000, 16)).astype(np.float32)
hnsw = aliquot.graphs.Hnsw(aliquot.Registry.default().backend("cpu"), dim=16, m=20)
levels = hnsw.build([hnsw.pack(rows)], len(rows))
print([len(level.nodes) for level in levels])
