"""Our probabilities, and `counts="tensorflow"`, against TensorFlow itself."""

import warnings

import numpy as np
import pytest
from scipy import stats

from aliquot import candidates

with warnings.catch_warnings(action="ignore"):
    tf = pytest.importorskip("tensorflow")

IDS = np.arange(12)[:, None]
WEIGHTS = (2.0 ** np.arange(10)).tolist()
PAIRS = {
    "uniform": (candidates.Uniform(12), {}),
    "log_uniform": (candidates.LogUniform(12), {}),
    "fixed_unigram": (
        candidates.FixedUnigram(WEIGHTS, 0.4, num_reserved_ids=2),
        {"unigrams": WEIGHTS, "distortion": 0.4, "num_reserved_ids": 2},
    ),
}


def theirs(name, count, unique, true=IDS, size=12, **options):
    sample = getattr(tf.random, f"{name}_candidate_sampler")
    return [each.numpy() for each in sample(true, 1, count, unique, size, seed=1, **options)]


@pytest.mark.parametrize("name", PAIRS)
def test_counts_with_replacement_are_the_same(name):
    ours, options = PAIRS[name]
    expected = theirs(name, 5, False, **options)[1]
    np.testing.assert_allclose(ours.sample(5, IDS, False).true_expected, expected, rtol=1e-5)


@pytest.mark.parametrize("name", PAIRS)
def test_unique_ids_and_their_counts_have_the_same_distribution(name):
    ours, options = PAIRS[name]
    tf.random.set_seed(0)
    expected = [theirs(name, 4, True, **options) for _ in range(4000)]
    drawn = [ours.sample(4, IDS, counts="tensorflow") for _ in range(4000)]
    hits = [
        np.bincount(np.ravel(ids))[2:] for ids in ([d.ids for d in drawn], [e[0] for e in expected])
    ]
    assert stats.chi2_contingency(hits).pvalue > 1e-3
    counts = [d.true_expected[5, 0] for d in drawn], [e[1][5, 0] for e in expected]
    assert stats.ks_2samp(*np.round(counts, 4)).pvalue > 1e-3


def test_learning_gives_the_same_probabilities():
    ours, seen = candidates.LearnedUnigram(12), np.array([[3], [3], [7]])
    sample = tf.function(
        lambda true: tf.random.learned_unigram_candidate_sampler(true, 1, 1, False, 12)
    )
    for _ in range(4):
        np.testing.assert_allclose(ours.probability(seen), sample(seen)[1], rtol=1e-5)
        ours.update(seen)


def test_a_vocabulary_file_and_accidental_hits_are_read_alike(tmp_path):
    (path := tmp_path / "words.csv").write_text("a,b,1\nc,2\n\nd,5\n")
    expected = theirs("fixed_unigram", 1, False, IDS[:3], 3, vocab_file=str(path))[1]
    ours = candidates.FixedUnigram.from_file(path)
    np.testing.assert_allclose(ours.probability(IDS[:3]), expected, rtol=1e-5)
    drawn = candidates.Uniform(12).sample(6, true := IDS.reshape(4, 3))
    rows, columns, _ = tf.nn.compute_accidental_hits(true, drawn.ids, 3)
    assert sorted(np.c_[rows, columns].tolist()) == np.argwhere(drawn.accidental_hits()).tolist()
