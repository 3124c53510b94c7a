import unicodedata
import warnings
from pydoc_data.topics import topics

import lance
import numpy as np
import pyarrow as pa
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

import aliquot_lance

lines = {line.strip() for text in topics.values() for line in text.splitlines()}
lines = np.random.default_rng(0).permutation(sorted(line for line in lines if len(line) > 30))
letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3))
model = make_pipeline(letters, TruncatedSVD(64, random_state=0)).fit(lines)


def embed(texts):
    vectors = model.transform(texts).astype(np.float32)
    return pa.table(
        {"text": texts, "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 64)}
    )


dataset = lance.write_dataset(embed(lines[500:]), "manual.lance")
choice = aliquot_lance.tune(dataset, "vector", metric="cosine", target_recall=0.95)
aliquot_lance.create_index(dataset, "vector", **choice.build)

query = embed(["an exception that no handler catches"])["vector"][0].as_py()
answers = dataset.to_table(nearest={"column": "vector", "q": query, "k": 10, **choice.search})


def verdict():
    return aliquot_lance.evaluate(dataset, "vector", num_queries=200, **choice.search).verdict


print("built:", verdict())
dataset.insert(embed(lines[:500]))
print("with more of the same:", verdict())
aliquot_lance.update_index(dataset, "vector")
print("updated:", verdict())

names = [unicodedata.name(chr(code), "") for code in range(0x100, 0x6000)]
dataset.insert(embed([name for name in names if len(name) > 5]))
print("with the names of characters:", verdict())
with warnings.catch_warnings(action="ignore"):  # it tells us to choose nprobes anew, as we do next
    aliquot_lance.retrain(dataset, "vector")
after = aliquot_lance.evaluate(dataset, "vector", num_queries=200, target_recall=0.95)
print("retrained:", after.verdict, "with nprobes =", after.recommended.nprobes)

print(aliquot_lance.evaluate(dataset, "vector", num_queries=100, nprobes=[1]))
