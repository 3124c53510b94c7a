"""Real vectors that install from packages, built once and cached.

Set ``ALIQUOT_BENCH_CACHE`` to move the cache. ``python benchmarks/datasets.py`` fills it.
"""

import gzip
import os
from pathlib import Path

import numpy as np

CACHE = Path(os.environ.get("ALIQUOT_BENCH_CACHE", Path.home() / ".cache" / "aliquot-benchmarks"))
QUERIES = 1000


def _debian(package: str, path: str) -> Path:
    if not Path(path).exists():
        raise SystemExit(f"{path} is missing: run `apt-get install {package}`")
    return Path(path)


def fashion() -> np.ndarray:
    """Fashion-MNIST's training images (Xiao, Rasul and Vollgraf), 60,000 x 784."""
    folder = _debian("dataset-fashion-mnist", "/usr/share/datasets/fashion-mnist")
    raw = gzip.decompress((folder / "train-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(raw, np.uint8, offset=16).reshape(-1, 784).astype(np.float32)


def wordnet() -> np.ndarray:
    """Princeton WordNet's glosses, embedded by all-MiniLM-L6-v2, 117,659 x 384."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    folder = _debian("wordnet-base", "/usr/share/wordnet")
    glosses = [
        line.partition("|")[2].strip()
        for part in ("noun", "verb", "adj", "adv")
        for line in (folder / f"data.{part}").read_text().splitlines()
        if not line.startswith(" ")
    ]
    model = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    tokenizer.no_padding()
    onnxruntime.disable_telemetry_events()
    network = onnxruntime.InferenceSession(hf_hub_download(model, "onnx/model.onnx"))
    tokens = [encoding.ids for encoding in tokenizer.encode_batch(glosses)]
    lengths = np.array([len(ids) for ids in tokens])
    vectors = np.empty((len(glosses), 384), np.float32)
    for length in np.unique(lengths):  # glosses of one length need no padding
        same = np.flatnonzero(lengths == length)
        for rows in np.array_split(same, -(-len(same) // 64)):
            ids = np.array([tokens[row] for row in rows], np.int64)
            feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            vectors[rows] = network.run(None, feed)[0].mean(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def sift() -> np.ndarray:
    """Dense SIFT descriptors of the photos inside scikit-image, in photo order, 1,001,000 x 128."""
    import cv2
    import skimage

    wanted = 1_000_000 + QUERIES
    parts: list[np.ndarray] = []
    for photo in sorted(Path(skimage.data_dir).glob("*.[pj][np]g")):
        image = cv2.imread(str(photo), cv2.IMREAD_GRAYSCALE)
        grid = [
            cv2.KeyPoint(float(x), float(y), float(size))
            for size in (2, 3, 4)
            for y in range(0, image.shape[0], 4)
            for x in range(0, image.shape[1], 4)
        ]
        descriptors = cv2.SIFT_create().compute(image, grid)[1]
        parts.append(descriptors[descriptors.any(axis=1)])
        if sum(map(len, parts)) >= wanted:
            break
    return np.concatenate(parts)[:wanted]


RECIPES = {"fashion": fashion, "wordnet": wordnet, "sift": sift}


def load(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows to index, and queries that are held out of them."""
    path = CACHE / f"{name}.npy"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(partial := path.with_suffix(".partial.npy"), RECIPES[name]())
        partial.replace(path)
    vectors = np.load(path)
    held_out = np.zeros(len(vectors), bool)
    held_out[np.random.default_rng(0).choice(len(vectors), QUERIES, replace=False)] = True
    return vectors[~held_out], vectors[held_out]


if __name__ == "__main__":
    for recipe in RECIPES:
        print(recipe, load(recipe)[0].shape)
