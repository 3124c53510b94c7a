import lance
import numpy as np
import pyarrow as pa

import aliquot_lance

vectors = np.random.default_rng(0).normal(size=(20_000, 64)).astype(np.float32)
table = pa.table({"vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 64)})
dataset = lance.write_dataset(table, "vectors.lance")

report = aliquot_lance.create_index(dataset, "vector", "IVF_PQ", num_partitions=64)
print(report)

with aliquot_lance.enable(seed=0):  # or a bare call, and later disable()
    dataset.create_index("vector", "IVF_SQ", num_partitions=64, replace=True)

model = aliquot_lance.train(dataset, "vector", "IVF_PQ", num_partitions=64)
model.save("model.npz")

model = aliquot_lance.Model.load("model.npz")
aliquot_lance.create_index(dataset, "vector", model=model, replace=True)  # on any like table
aliquot_lance.create_index(dataset, "vector", start=model, replace=True)  # retrain from it

sampler = aliquot_lance.Sampler(1000, seed=0)
sampler.set_epoch(3)
assert sum(len(batch) for batch in sampler(dataset, batch_size=256)) == 1000
print(sampler.sample_reads, "reads,", sampler.sample_bytes, "bytes")
