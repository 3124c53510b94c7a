"""Index patches of the photos inside scikit-image, with aliquot and with stock Lance."""

import os
import tempfile
import time

# Lance reads these on import. Without the first, it computes on one of two cores.
os.environ.setdefault("LANCE_CPU_THREADS", str(os.cpu_count()))
os.environ.setdefault("LANCE_LOG", "error")

import lance
import numpy as np
import pyarrow as pa
from skimage import data

import aliquot_lance

SHAPE = {"num_partitions": 256, "num_sub_vectors": 24}


def patches() -> np.ndarray:
    """Return 8 x 8 colour patches on a 3-pixel grid, as vectors of 192 values."""
    photos = data.astronaut(), data.chelsea(), data.coffee(), data.immunohistochemistry()
    windows = [np.lib.stride_tricks.sliding_window_view(photo, (8, 8, 3)) for photo in photos]
    return np.concatenate([w[::3, ::3].reshape(-1, 192) for w in windows]).astype(np.float32)


def main() -> None:
    vectors = patches()
    queries, rows = vectors[::100], np.delete(vectors, np.s_[::100], axis=0)
    table = pa.table({"vector": pa.FixedSizeListArray.from_arrays(rows.ravel(), 192)})
    print(f"{len(rows):,} patches, {len(queries):,} held-out queries; IVF_PQ with {SHAPE}")

    builders = {"aliquot": aliquot_lance.create_index, "Lance": lance.LanceDataset.create_index}
    for name, create_index in builders.items():
        with tempfile.TemporaryDirectory() as folder:
            # The first call ever compiles aliquot's kernels, so each side warms up on a few rows.
            few = lance.write_dataset(table.slice(0, 300), f"{folder}/few")
            create_index(few, "vector", "IVF_PQ", num_partitions=1, num_sub_vectors=24)

            dataset = lance.write_dataset(table, f"{folder}/all")
            started = time.perf_counter()
            create_index(dataset, "vector", "IVF_PQ", **SHAPE)
            seconds = time.perf_counter() - started

            curve = aliquot_lance.evaluate(dataset, "vector", queries, nprobes=[6, 10, 16])
            recall = curve.recall_at(len(rows) / 20)
            print(f"{name:8} {seconds:6.1f} s   recall@10 {recall:.3f} with 5% of rows scanned")


if __name__ == "__main__":
    main()
