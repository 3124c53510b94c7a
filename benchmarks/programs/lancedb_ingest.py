"""Put vectors in LanceDB, index them, add more, and search with the defaults."""

import sys

import lancedb
import numpy as np
import pyarrow as pa

vectors = np.load(sys.argv[1])
queries, vectors = vectors[:100], vectors[100:]
lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
rows = pa.table({"id": np.arange(len(vectors)), "vector": lists})

table = lancedb.connect("vectors").create_table("items", rows[:-5000])
table.create_index("vector", config=lancedb.index.IvfPq())
table.add(rows[-5000:])
table.optimize()

distances = np.einsum("ij,ij->i", vectors, vectors) - 2 * queries @ vectors.T
n_found = 0
for query, nearest in zip(queries, distances.argpartition(10)[:, :10], strict=True):
    found = table.search(query).select(["id", "_distance"]).limit(10).to_arrow()["id"]
    n_found += np.isin(found, nearest).sum()
print(f"recall {n_found / (10 * len(queries)):.3f}")
