"""Recall beside an index that Lance trains at its defaults.

Lance takes no seed, so its side is the mean of several builds. Recall at equal rows scanned is
worked out from each index's own centroids, which allows thousands of queries. The rest is Lance's
search.
"""

import numpy as np
import pytest

import aliquot
import aliquot_lance
from vector_data import batch_recall, bits_of, clustered, partition_sizes

QUERIES = 2000
BUILDS = 5
MARGIN = 0.005
SPREAD = 0.015  # the usual standard deviation of the recall of Lance's builds, over 300 queries


def tokens(n, dim=64):
    """Like a table of token embeddings: faint topics, a common direction, and unequal lengths."""
    rng = np.random.default_rng(0)
    topics = rng.normal(size=(300, dim))[rng.integers(300, size=n)]
    rows = (0.5 * topics + rng.normal(size=(n, dim))) * rng.lognormal(0, 0.25, (n, 1))
    return (rows + 0.5).astype(np.float32)


def heavy_tails(n):
    rng = np.random.default_rng(0)
    return (rng.normal(size=(n, 32)) * rng.lognormal(0, 2, (n, 1))).astype(np.float32)


class Judge:
    def __init__(self, vectors, metric):
        self.metric = metric
        vectors = self.numbers(vectors)
        if metric == "cosine":
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        self.queries, self.rows = np.split(vectors, [QUERIES])
        self.neighbours = np.argpartition(self.far(self.queries, self.rows), 10)[:, :10]

    def numbers(self, stored):
        bits = self.metric == "hamming"
        return np.array(np.unpackbits(np.uint8(stored), axis=1) if bits else stored, np.float32)

    def far(self, a, b):
        return -a @ b.T if self.metric == "dot" else (b * b).sum(axis=1) - 2 * a @ b.T

    def recalls(self, dataset):
        """Return the recall of IVF_FLAT with 3% and 10% of the rows scanned."""
        centroids = self.numbers(dataset.stats.index_stats("v_idx")["indices"][0]["centroids"])
        order = self.far(self.queries, centroids).argsort()
        homes = self.far(self.rows, centroids).argmin(axis=1)[self.neighbours]
        probes = np.take_along_axis(order.argsort(), homes, axis=1).ravel()
        found = np.bincount(probes, minlength=len(centroids)).cumsum() / len(probes)
        scanned = np.array(partition_sizes(dataset))[order].mean(axis=0).cumsum() / len(self.rows)
        return np.interp([0.03, 0.1], [0, *scanned], [0, *found])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the largest partition")
@pytest.mark.parametrize(
    ("make", "metric"),
    [
        *((make, metric) for make in (tokens, clustered) for metric in ("l2", "cosine", "dot")),
        (heavy_tails, "l2"),
        (lambda n: bits_of(tokens(n, 128) - 0.5), "hamming"),
    ],
)
def test_train_ivf_finds_no_less_than_lance_for_the_rows_scanned(write, make, metric):
    vectors = make(QUERIES + 12_000)
    dataset = write(vectors[QUERIES:])
    judge = Judge(vectors, metric)
    options = {"metric": metric, "num_partitions": 100, "replace": True}
    rows = vectors[QUERIES:] if metric == "hamming" else judge.rows
    trained = aliquot.cluster.train_ivf(rows, 100, metric=metric.replace("cosine", "l2"))
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT", ivf_centroids=trained.centroids, **options)
    ours = judge.recalls(dataset)
    largest = max(partition_sizes(dataset))
    theirs = [
        judge.recalls(dataset.create_index("v", "IVF_FLAT", **options)) for _ in range(BUILDS)
    ]
    assert (ours > np.mean(theirs, axis=0) - MARGIN).all()
    if make is heavy_tails:
        assert largest < max(partition_sizes(dataset)) / 3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the largest partition")
@pytest.mark.parametrize(("metric", "partitions"), [("l2", 128), ("cosine", 128), ("dot", 256)])
def test_the_default_search_finds_no_less_than_in_lances_index(write, metric, partitions):
    like, rows = np.split(tokens(12_300), [300])
    unlike = np.random.default_rng(1).normal(-0.2, 0.5, like.shape).astype("f4")
    dataset = write(rows)
    options = {"metric": metric, "num_partitions": partitions, "replace": True}

    def recalls():
        searches = (like, None), (unlike, None), (like, "id % 10 = 0")
        return np.array([batch_recall(dataset, q, metric, filter) for q, filter in searches])

    aliquot_lance.create_index(dataset, "v", "IVF_FLAT", **options)
    ours = recalls()
    builds = (dataset.create_index("v", "IVF_FLAT", **options) for _ in range(2 * BUILDS))
    theirs = [recalls() for _ in builds]
    for_like, for_unlike, filtered = ours - np.mean(theirs, axis=0)
    assert min(for_like, filtered) > -MARGIN - 2 * SPREAD / BUILDS**0.5
    # Under dot, queries that point against the rows' mean do lose a little, as the manual says.
    assert for_unlike > -MARGIN - 2 * SPREAD


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["cosine", "dot"])
def test_shaped_codes_find_more_than_the_nearest_codewords_do(write, metric):
    queries, rows = np.split(tokens(6500, dim=96), [500])
    dataset = write(rows)
    options = {"metric": metric, "num_sub_vectors": 24, "replace": True}
    model = aliquot_lance.create_index(dataset, "v", "IVF_PQ", **options).model
    shaped = batch_recall(dataset, queries, metric)
    parts = {"ivf_centroids": model.centroids, "pq_codebook": model.codebook}
    aliquot_lance.create_index(dataset, "v", "IVF_PQ", **parts, **options)
    assert shaped > batch_recall(dataset, queries, metric) + 0.005


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_recall_with_codes_is_no_worse_through_lances_search(write, metric):
    queries, rows = np.split(tokens(6500, dim=32), [500])
    dataset = write(rows)
    recalls = []
    for build in aliquot_lance.create_index, type(dataset).create_index:
        build(dataset, "v", "IVF_PQ", "i", metric, True, 40, num_sub_vectors=8)
        curve = aliquot_lance.evaluate(dataset, "v", queries, nprobes=[1, 3, 6])
        recalls.append(curve.recall_at(450))
    assert recalls[0] > recalls[1] - MARGIN


@pytest.mark.slow
def test_under_dot_many_partitions_stay_even_enough_for_a_fixed_number_of_probes(write):
    rng = np.random.default_rng(0)
    rows = 0.5 + rng.normal(size=(40_000, 96)) * rng.lognormal(0, 0.2, (40_000, 1))
    options = {"metric": "dot", "num_partitions": 500}
    report = aliquot_lance.create_index(write(rows.astype("f4")), "v", "IVF_FLAT", **options)
    probed = np.argsort(-rows[:200] @ report.model.centroids.T)[:, :144]
    scanned = report.partition_sizes[probed].sum(axis=1).mean() / len(rows)
    assert scanned < 1.1 * 0.307  # Lance's own index gives from 0.306 to 0.308


def items_and_users():
    """The users point away from the items' mean. The first 500 are searched for."""
    rng = np.random.default_rng(0)
    items = rng.normal(size=(10_000, 32)) * rng.lognormal(0, 0.5, (10_000, 1))
    items = (items / np.sqrt(np.arange(1, 33)) + 0.2).astype(np.float32)
    return items, *np.split(rng.normal(-0.5, size=(4500, 32)).astype("f4"), [500])


@pytest.mark.slow
def test_users_that_point_away_from_the_items_still_find_theirs(write):
    items, asked, _ = items_and_users()
    dataset = write(items)
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT", metric="dot", num_partitions=400)
    assert batch_recall(dataset, asked, "dot") > 0.985  # Lance's own index gives about 0.99


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the largest partition")
@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_queries_unlike_the_rows_can_be_trained_for(write, metric):
    items, asked, users = items_and_users()
    dataset = write(items)
    options = {"metric": metric, "num_partitions": 400, "replace": True}
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT", **options)
    untrained = batch_recall(dataset, asked, metric)
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT", queries=users, **options)
    assert batch_recall(dataset, asked, metric) > untrained + 0.03
    with pytest.raises(ValueError, match="2,048 or more, not 9"):
        aliquot_lance.create_index(dataset, "v", queries=users[:9], **options)


def test_a_tiny_sample_does_not_hide_a_lopsided_index(write):
    vectors = clustered(20_000) * (np.arange(20_000) % 5 < 3)[:, None]
    with pytest.warns(aliquot.AliquotWarning, match="the largest partition"):
        aliquot_lance.create_index(write(vectors), "v", num_partitions=100, sample_rate=3)


def test_codes_leave_centroids_that_were_trained_to_rank_as_they_are(write):
    def moved(vectors, name):
        dataset = write(vectors, name=name)
        flat, coded = (
            aliquot_lance.train(dataset, "v", kind, num_partitions=128).centroids
            for kind in ("IVF_FLAT", "IVF_PQ")
        )
        return bool((flat != coded).any())

    assert not moved(heavy_tails(12_000), "hubs")
    assert moved(clustered(2000), "means")
