import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster.vq import kmeans2, vq

import aliquot
from aliquot.cluster import kmeans, train_pq


def blobs(sizes, dim=16, apart=20, seed=0):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(len(sizes), dim)) * apart
    rows = np.repeat(centres, sizes, axis=0) + rng.normal(size=(sum(sizes), dim))
    return rows.astype(np.float32), centres


def sizes_of(rows, centroids):
    return np.bincount(vq(rows, centroids)[0], minlength=len(centroids))


def decode(rows, quantizer):
    origins = 0
    if quantizer.centroids is not None:
        origins = quantizer.centroids[vq(rows, quantizer.centroids)[0]]
    parts = np.split(rows - origins, len(quantizer.codebook), axis=1)
    pairs = zip(parts, quantizer.codebook, strict=True)
    return origins + np.hstack([words[vq(part, words)[0]] for part, words in pairs])


@pytest.mark.parametrize("k", [1, 2, 7, 30])
@pytest.mark.parametrize("seed", range(3))
def test_kmeans_finds_separate_clusters_in_sorted_rows(backend, k, seed):
    rows, centres = blobs([200] * k, seed=seed)
    clustering = kmeans(rows, k, seed=seed, device=backend)
    assert vq(centres, backend.to_host(clustering.centroids).astype(float))[1].max() < 0.6
    assert (backend.to_host(clustering.counts) == 200).all()


@pytest.mark.parametrize(("k", "seed"), [(100, 0), (100, 1), (100, 2), (600, 0), (600, 1)])
def test_many_separate_clusters_each_get_a_centroid(k, seed):
    rows, centres = blobs([20_000 // k] * k, dim=32, apart=6, seed=seed)
    assert vq(centres, kmeans(rows, k, seed=seed).centroids.astype(float))[1].max() < 2


def test_kmeans_is_as_close_as_scipy_run_for_longer():
    rows, _ = blobs([50] * 400, apart=1.5)
    theirs = kmeans2(rows, 150, iter=25, minit="points", seed=0)[0]
    errors = [(vq(rows, c)[1] ** 2).mean() for c in (kmeans(rows, 150).centroids, theirs)]
    assert errors[0] < 1.01 * errors[1]


@settings(max_examples=40)
@given(distinct=st.integers(1, 40), k=st.integers(1, 40), copies=st.integers(1, 60))
def test_no_cluster_is_empty_while_another_can_be_split(distinct, k, copies):
    values = np.random.default_rng(distinct).normal(size=(distinct, 5)).astype(np.float32)
    rows = np.tile(values, (max(copies, -(-k // distinct)), 1))
    centroids = kmeans(rows, k).centroids
    assert np.isfinite(centroids).all()
    assert np.count_nonzero(sizes_of(rows.astype(float), centroids.astype(float))) == min(
        distinct, k
    )


@pytest.mark.parametrize("metric", ["cosine", "dot"])
def test_angular_metrics_cluster_by_direction(backend, metric):
    rows, centres = blobs([100] * 5)
    rows *= np.random.default_rng(1).lognormal(0, 2, (500, 1)).astype(np.float32)
    centroids = backend.to_host(kmeans(rows, 5, metric=metric, device=backend).centroids)
    np.testing.assert_allclose(np.linalg.norm(centroids, axis=1), 1, rtol=1e-6)
    cosines = centres / np.linalg.norm(centres, axis=1, keepdims=True) @ centroids.T
    assert cosines.max(axis=1).min() > 0.999


def test_threads_do_not_change_a_bit_and_the_seed_does(monkeypatch):
    rows, _ = blobs([100] * 300, dim=32, apart=1)

    def fit(threads, seed):
        monkeypatch.setenv("ALIQUOT_NUM_THREADS", threads)
        centroids = kmeans(rows, 200, seed=seed).centroids
        pq = train_pq(rows, 4, centroids=centroids, adapt_centroids=True, seed=seed)
        return centroids.tobytes() + pq.centroids.tobytes() + pq.codebook.tobytes()

    assert fit("1", 0) == fit("2", 0) == fit("7", 0) != fit("2", 1)


def error_of(rows, clustering):
    return (vq(rows, clustering.centroids)[1] ** 2).mean()


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_under_a_memory_limit_kmeans_is_as_close_and_stays_under_it(metric):
    rows = blobs([250] * 400, dim=32, apart=1)[0]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    free = kmeans(rows, 300, metric=metric)
    kmeans(rows[:20_000], 100, memory_limit="4MB")  # loads the kernels
    tracemalloc.start()
    limited = kmeans(rows, 300, metric=metric, memory_limit="4MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6 < rows.nbytes / 3
    assert error_of(rows, limited) < 1.03 * error_of(rows, free)
    assert limited.counts.sum() == len(rows)


@given(edges=st.lists(st.integers(0, 3000), max_size=6), limit=st.sampled_from([None, "200kB"]))
@settings(max_examples=10)
def test_the_lengths_of_batches_do_not_change_a_bit(edges, limit):
    rows = blobs([100] * 30, apart=1)[0]
    whole, parts = (
        kmeans(given, 20, memory_limit=limit).centroids
        for given in (rows, iter(np.split(rows, sorted(edges))))
    )
    np.testing.assert_array_equal(parts, whole)


@pytest.mark.slow
def test_very_many_centroids_take_far_less_than_quadratic_work(cpu):
    class Counting(type(cpu)):
        pairs = 0

        def nearest(self, rows, points, count=1, *, dot=False, among=None):
            self.pairs += len(rows) * (len(points) if among is None else among[1].shape[1])
            return super().nearest(rows, points, count, dot=dot, among=among)

    rows = np.random.default_rng(0).normal(size=(16 * 36_000, 4)).astype("f4")
    work = []
    for k in 9000, 36_000:
        backend = Counting()
        clustering = kmeans(rows[: 16 * k], k, device=backend)
        assert clustering.centroids.shape == (k, 4)
        assert np.mean(clustering.counts == 0) < 0.001
        work.append(backend.pairs)
    assert work[1] < 6 * work[0]


@pytest.mark.parametrize("limit", [None, "400kB"])
def test_a_start_is_refined_and_grown(limit):
    rows, centres = blobs([300] * 12)
    kept = kmeans(rows, 12, start=centres + 0.5, memory_limit=limit).centroids
    assert vq(centres, kept.astype(float))[1].max() < 0.6
    if limit is None:
        np.testing.assert_array_equal(vq(centres, kept.astype(float))[0], np.arange(12))
    grown = kmeans(rows, 20, start=centres[:5], memory_limit=limit)
    assert (len(grown.centroids), grown.counts.min() > 0) == (20, True)


def test_a_codebook_of_4_bits_nears_the_best_scalar_quantiser():
    rows = np.random.default_rng(0).normal(size=(60_000, 3)).astype(np.float32)
    error = ((decode(rows, train_pq(rows, 3, num_bits=4)) - rows) ** 2).mean()
    assert error < 1.25 * 0.009497  # the least there is, by Max (1960)


def test_a_codebook_of_8_bits_is_as_close_as_scipy_run_for_longer():
    rows = np.random.default_rng(0).normal(size=(60_000, 4)).astype(np.float32)
    theirs = vq(rows, kmeans2(rows, 256, iter=10, minit="points", seed=0)[0])[1]
    ours = np.linalg.norm(decode(rows, train_pq(rows, 1)) - rows, axis=1)
    assert (ours**2).mean() < 1.02 * (theirs**2).mean()


def test_few_distinct_sub_vectors_are_encoded_without_loss(backend):
    rows = np.random.default_rng(0).integers(3, size=(600, 6)).astype(np.float32)
    quantizer = train_pq(rows, 3, num_bits=4, keep_variance=True, device=backend)
    quantizer = replace(quantizer, codebook=backend.to_host(quantizer.codebook))
    np.testing.assert_allclose(decode(rows, quantizer), rows, atol=1e-5)


def test_adapting_the_centroids_lowers_the_error():
    rows = np.abs(blobs([300] * 40, apart=1)[0]) ** 2
    centroids = kmeans(rows, 40).centroids
    fixed, adapted = (
        train_pq(rows, 4, num_bits=4, centroids=centroids, adapt_centroids=adapt)
        for adapt in (0, 1)
    )
    np.testing.assert_array_equal(fixed.centroids, centroids)
    errors = [((decode(rows, each) - rows) ** 2).mean() for each in (fixed, adapted)]
    assert errors[1] < 0.99 * errors[0]


def test_keep_variance_undoes_part_of_the_shrinking():
    rows = np.random.default_rng(0).normal(5, 1, size=(20_000, 16)).astype(np.float32)
    assert decode(rows, train_pq(rows, 2)).var() < 0.75
    assert decode(rows, train_pq(rows, 2, keep_variance=True)).var() > 0.8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: kmeans(x, 301), "k=301 needs at least that many rows, not 300"),
        (lambda x: kmeans(x[0], 1), "must be a matrix"),
        (lambda x: kmeans(x.astype(str), 1), "must hold real numbers"),
        (lambda x: kmeans(np.vstack([x, x[:1] * np.nan]), 2), "row 300 of rows is not finite"),
        (lambda x: kmeans(x * 1e200, 2), "row 0 of rows"),
        (lambda x: kmeans(x, 2, metric="l1"), "choose from l2, cosine, dot"),
        (lambda x: kmeans(x, 2, start=x[:3]), "start must be up to 2 centroids of 8 values"),
        (lambda x: kmeans(x, 200, memory_limit="9kB"), "need a memory_limit of at least 1MB"),
        (lambda x: kmeans(iter([x, x[:, :4]]), 2), "8 columns at first, then 4"),
        (lambda x: kmeans(iter([x, x * np.inf]), 2), "row 300 of rows is not finite"),
        (lambda x: kmeans(iter([x, None]), 2), "rows must hold real numbers"),
        (lambda x: kmeans(iter([]), 2), "needs at least that many rows, not 0"),
        (lambda x: train_pq(x, 2, memory_limit="9kB"), "memory_limit leaves room for 31"),
        (lambda x: train_pq(x, 3), "must divide the dimension, 8"),
        (lambda x: train_pq(x, 2, num_bits=5), "bits must be 8 or 4"),
        (lambda x: train_pq(x[:100], 2), "needs 256 rows, not 100"),
        (lambda x: train_pq(x, 2, centroids=x[:, :4]), "centroids have 4 columns"),
    ],
)
def test_bad_input_names_its_fault(call, message):
    with pytest.raises(aliquot.AliquotError, match=message):
        call(np.ones((300, 8)))
