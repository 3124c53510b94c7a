"""Train word vectors on WordNet's glosses with a sampled softmax, and index them with Lance.

The model guesses a word from the mean vector of its four neighbours. The glosses are Princeton
WordNet's, from `apt-get install wordnet-base`.
"""

import collections
import os
import re
import tempfile
import time
from pathlib import Path

os.environ.setdefault("LANCE_LOG", "error")

import lance
import numpy as np
import pyarrow as pa

import aliquot_lance
from aliquot import candidates

WORDNET = Path("/usr/share/wordnet")
WORDS, DIM, BATCH, NEGATIVES, EPOCHS = 2000, 48, 512, 64, 2


def read_glosses():
    """Return the commonest words, and each run of five of them, as ids in order of frequency."""
    files = [WORDNET / f"data.{part}" for part in ("noun", "verb", "adj", "adv")]
    lines = [line for file in files for line in file.read_text().splitlines() if line[0] != " "]
    glosses = [re.findall("[a-z]+", line.partition("|")[2].lower()) for line in lines]
    counts = collections.Counter(word for gloss in glosses for word in gloss)
    ids = {word: id for id, (word, _) in enumerate(counts.most_common(WORDS))}
    kept = ([ids[word] for word in gloss if word in ids] for gloss in glosses)
    runs = [gloss[at : at + 5] for gloss in kept for at in range(len(gloss) - 4)]
    return list(ids), np.random.default_rng(0).permutation(runs)


def softmax(logits):
    chances = np.exp(logits - logits.max(axis=1, keepdims=True))
    return chances / chances.sum(axis=1, keepdims=True)


class Model:
    """Input and output vectors. The last input is held at 1, so the last output is a bias."""

    def __init__(self):
        self.tables = np.random.default_rng(0).normal(0, 0.1, (2, WORDS, DIM)).astype(np.float32)
        self.inputs, self.outputs = self.tables
        self.squares = np.full((2, WORDS), 1e-3, np.float32)

    def hidden(self, runs):
        hidden = self.inputs[runs[:, [0, 1, 3, 4]]].mean(axis=1)
        hidden[:, -1] = 1
        return hidden

    def loss(self, runs):
        """The full softmax's, however the model was trained."""
        chances = softmax(self.hidden(runs) @ self.outputs.T)
        return -np.log(chances[np.arange(len(runs)), runs[:, 2]]).mean()

    def full_step(self, runs):
        hidden = self.hidden(runs)
        errors = softmax(hidden @ self.outputs.T)
        errors[np.arange(len(runs)), runs[:, 2]] -= 1
        self.descend(runs, errors @ self.outputs, np.arange(WORDS), errors.T @ hidden)

    def sampled_step(self, runs, sampler, correct):
        hidden, true = self.hidden(runs), runs[:, 2]
        drawn = sampler.sample(NEGATIVES, true)
        right, wrong = self.outputs[true], self.outputs[drawn.ids]
        true_logits, sampled_logits = (hidden * right).sum(axis=1), hidden @ wrong.T
        if correct:
            true_logits, sampled_logits = drawn.correct(true_logits, sampled_logits)
        sampled_logits[drawn.accidental_hits()] = -np.inf
        errors = softmax(np.column_stack([true_logits, sampled_logits]))
        missed, errors = errors[:, :1] - 1, errors[:, 1:]
        slopes = np.concatenate([missed * hidden, errors.T @ hidden])
        self.descend(runs, missed * right + errors @ wrong, np.append(true, drawn.ids), slopes)

    def descend(self, runs, hidden_slopes, output_ids, output_slopes):
        """Take a step of AdaGrad on the vectors that had a part."""
        neighbours = runs[:, [0, 1, 3, 4]].ravel(), np.repeat(hidden_slopes / 4, 4, axis=0)
        for side, (ids, slopes) in enumerate([neighbours, (output_ids, output_slopes)]):
            order = np.argsort(ids, kind="stable")
            ids, starts = np.unique(ids[order], return_index=True)
            slopes = np.add.reduceat(slopes[order], starts)
            self.squares[side, ids] += (slopes**2).mean(axis=1)
            self.tables[side, ids] -= 0.3 * slopes / np.sqrt(self.squares[side, ids, None])


def train(name, step, runs, held_out):
    model, started = Model(), time.perf_counter()
    for _ in range(EPOCHS):
        for at in range(0, len(runs), BATCH):
            step(model, runs[at : at + BATCH])
    seconds = time.perf_counter() - started
    print(f"{name:28} {seconds:5.1f} s   held-out loss {model.loss(held_out):.3f}")
    return model


def show_neighbours(words, vectors):
    lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), DIM)
    with tempfile.TemporaryDirectory() as folder:
        dataset = lance.write_dataset(pa.table({"word": words, "vector": lists}), folder)
        aliquot_lance.create_index(
            dataset, "vector", "IVF_FLAT", metric="cosine", num_partitions=16
        )
        for word in "red", "river", "three", "music":
            query = {"column": "vector", "q": vectors[words.index(word)], "k": 6, "nprobes": 4}
            found = dataset.to_table(["word", "_distance"], nearest=query)["word"].to_pylist()
            print(f"{word:8} {', '.join(found[1:])}")


def main():
    if not WORDNET.is_dir():
        raise SystemExit(f"{WORDNET} is missing: run `apt-get install wordnet-base`")
    words, runs = read_glosses()
    data = runs[10_000:], runs[:10_000]
    print(f"{len(runs):,} runs of five words, from a vocabulary of {WORDS:,}")
    sampler = candidates.FixedUnigram(np.bincount(runs[:, 2], minlength=WORDS) + 1, 0.75)
    sampler.sample(NEGATIVES)  # compiles the kernels

    train("full softmax", Model.full_step, *data)
    train(
        f"{NEGATIVES} negatives, uncorrected", lambda m, r: m.sampled_step(r, sampler, False), *data
    )
    model = train(f"{NEGATIVES} negatives", lambda m, r: m.sampled_step(r, sampler, True), *data)
    show_neighbours(words, model.inputs * (np.arange(DIM) < DIM - 1))


if __name__ == "__main__":
    main()
