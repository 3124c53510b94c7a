"""Index and classify patches of the photos inside scikit-image, beside stock Lance and XGBoost."""

import os
import tempfile
import time

# Lance reads these on import. Without the first, it computes on one of two cores.
os.environ.setdefault("LANCE_CPU_THREADS", str(os.cpu_count()))
os.environ.setdefault("LANCE_LOG", "error")

import lance
import numpy as np
import pyarrow as pa
import xgboost as xgb
from skimage import data

import aliquot_lance
import aliquot_xgboost

SHAPE = {"num_partitions": 256, "num_sub_vectors": 24}


def patches(side: int, step: int) -> list[np.ndarray]:
    """Return each photo's square colour patches, on a grid, as rows of `3 * side**2` values."""
    photos = data.astronaut(), data.chelsea(), data.coffee(), data.immunohistochemistry()
    windows = [np.lib.stride_tricks.sliding_window_view(p, (side, side, 3)) for p in photos]
    return [w[::step, ::step].reshape(-1, 3 * side**2).astype(np.float32) for w in windows]


def index() -> None:
    vectors = np.concatenate(patches(8, 3))
    vectors = vectors[vectors.any(axis=1)]  # all-black ones would share one large partition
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


def boost() -> None:
    photos = patches(5, 1)
    x = np.concatenate(photos)
    y = np.repeat([0, 1, 0, 1], [len(rows) for rows in photos])
    held = np.arange(len(x)) % 10 == 0
    (x, x_test), (y, y_test) = (x[~held], x[held]), (y[~held], y[held])
    params = {"objective": "binary:logistic", "max_depth": 8, "eta": 0.1}
    print(f"\n{len(x):,} patches; is each from the cat or the tissue? 150 rounds of {params}")

    trainers = {
        "aliquot": lambda x, y: aliquot_xgboost.train(params, x, y, 150),
        "XGBoost": lambda x, y: xgb.train(params, xgb.QuantileDMatrix(x, y), 150),
    }
    aliquot_xgboost.train(params, x[::20], y[::20], 1)  # compiles the kernels
    for name, train in trainers.items():
        started = time.perf_counter()
        booster = train(x, y)
        seconds = time.perf_counter() - started

        chances = booster.inplace_predict(x_test)
        loss = -np.log(np.where(y_test, chances, 1 - chances)).mean()
        print(f"{name:8} {seconds:6.1f} s   test log loss {loss:.4f}")
    print("With other test rows, either loss moves by about 2%, and either library may lead.")


if __name__ == "__main__":
    index()
    boost()
