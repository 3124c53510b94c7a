"""Centroids for search are judged by brute force: what share of the neighbours a scan finds."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster.vq import kmeans2, vq
from scipy.spatial.distance import cdist

import aliquot
from aliquot.cluster import train_ivf
from test_cluster import blobs, sizes_of


def uneven(n, dim=48, seed=0):
    """Rows of unequal lengths, so that the short are hubs by distance, and the long by dot."""
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(n, dim)) * rng.lognormal(0, 0.3, (n, 1))).astype(np.float32)


def recall(rows, queries, centroids, metric="l2", share=0.1):
    def far(a, b):
        return -a @ b.T if metric == "dot" else (b * b).sum(axis=1) - 2 * a @ b.T

    labels, order = far(rows, centroids).argmin(axis=1), far(queries, centroids).argsort()
    homes = labels[np.argpartition(far(queries, rows), 10)[:, :10]]
    probes = np.take_along_axis(order.argsort(), homes, axis=1).ravel()
    found = np.bincount(probes, minlength=len(centroids)).cumsum() / len(probes)
    scanned = np.bincount(labels, minlength=len(centroids))[order].mean(axis=0).cumsum()
    return np.interp(share * len(rows), [0, *scanned], [0, *found])


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["l2", "dot"])
def test_partitions_find_far_more_than_those_of_kmeans_where_there_are_hubs(metric):
    rows, queries = uneven(10_000), uneven(500, seed=1)
    theirs = kmeans2(rows, 100, iter=20, minit="points", seed=0)[0]
    theirs /= np.linalg.norm(theirs, axis=1, keepdims=True) if metric == "dot" else 1
    ours = train_ivf(rows, 100, metric=metric).centroids
    assert recall(rows, queries, ours, metric) > recall(rows, queries, theirs, metric) + 0.06
    if metric == "dot":
        np.testing.assert_allclose(np.linalg.norm(ours, axis=1), 1, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e12, 0), (1, 1e3)])
def test_the_rows_units_and_origin_do_not_matter(scale, shift):
    rows, queries = uneven(6000), uneven(500, seed=1)
    usual = train_ivf(rows, 40).centroids
    moved = (train_ivf(rows * scale + shift, 40).centroids - shift) / scale
    assert recall(rows, queries, moved) == pytest.approx(recall(rows, queries, usual), abs=0.03)


def test_centroids_stay_near_enough_to_their_rows_for_codes():
    rows = uneven(10_000)
    means = kmeans2(rows, 100, iter=20, minit="points", seed=0)[0]
    errors = [(vq(rows, c)[1] ** 2).mean() for c in (train_ivf(rows, 100).centroids, means)]
    assert errors[0] < 1.12 * errors[1]


@pytest.fixture
def counting(cpu):
    class Counting(type(cpu)):
        steps = 0

        def _ranking_gradient(self, *arguments):
            self.steps += 1
            return super()._ranking_gradient(*arguments)

    return Counting


def test_rows_with_no_hubs_get_only_the_short_trial(counting):
    even, hubs = counting(), counting()
    train_ivf(np.random.default_rng(0).random((20_000, 4)), 200, device=even)
    train_ivf(uneven(20_000), 200, device=hubs)
    assert 0 < 5 * even.steps < hubs.steps


def test_a_dense_core_among_scattered_rows_is_not_one_partition():
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(13_100, 24)) * rng.lognormal(0, 1.5, (13_100, 1))).astype("f4")
    rows, queries = np.split(rows, [12_800])
    sizes = sizes_of(rows, centroids := train_ivf(rows, 100).centroids)
    assert sizes.min() > 0
    assert sizes.max() <= 7 * sizes.mean()  # by squared error, half the rows share a centroid
    assert recall(rows, queries, centroids) > 0.65


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["l2", "dot", "hamming"])
def test_threads_and_batches_do_not_change_a_bit_and_the_seed_does(monkeypatch, metric):
    rows = np.packbits(uneven(9000, 256) > 0, axis=1) if metric == "hamming" else uneven(9000)

    def fit(threads, seed, given=rows):
        monkeypatch.setenv("ALIQUOT_NUM_THREADS", threads)
        return train_ivf(given, 150, metric=metric, seed=seed).centroids.tobytes()

    assert fit("1", 0) == fit("2", 0) == fit("7", 0, iter(np.split(rows, 9))) != fit("2", 1)


@pytest.mark.slow
def test_learning_stays_under_a_memory_limit(counting):
    rows, queries = uneven(150_000), uneven(300, seed=1)
    theirs = kmeans2(rows[:20_000], 100, minit="points", seed=0)[0]
    train_ivf(rows[:4000], 9)  # loads the kernels
    tracemalloc.start()
    limited = train_ivf(rows, 100, memory_limit="12MB", device=(backend := counting())).centroids
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12e6 < rows.nbytes / 2
    assert backend.steps > 0
    assert recall(rows, queries, limited) > recall(rows, queries, theirs)


@pytest.mark.slow
@settings(max_examples=25)
@given(
    distinct=st.integers(1, 30),
    k=st.integers(1, 30),
    metric=st.sampled_from(["l2", "dot", "hamming"]),
)
def test_few_distinct_rows_are_spread_as_far_as_they_go(cpu, distinct, k, metric):
    values = uneven(distinct, 64, seed=distinct)
    values = np.packbits(values > 0, axis=1) if metric == "hamming" else values
    centroids = train_ivf(np.tile(values, (4000 // distinct, 1)), k, metric=metric).centroids
    assert np.isfinite(centroids).all()
    if metric == "hamming":
        labels = cpu.nearest_bits(values, centroids)
    else:
        labels = cpu.nearest(values, centroids, dot=metric == "dot")
    assert len(np.unique(labels)) == min(distinct, k)


def test_bits_are_clustered_around_their_majorities(backend):
    rng = np.random.default_rng(0)
    centres = rng.random((12, 72)) < 0.5
    rows = np.packbits(np.repeat(centres, 100, axis=0) ^ (rng.random((1200, 72)) < 0.1), axis=1)
    found = train_ivf(rows, 12, metric="hamming", device=backend)
    bits = np.unpackbits(backend.to_host(found.centroids), axis=1)
    assert np.count_nonzero(cdist(centres, bits, "hamming").min(axis=1) == 0) >= 10
    assert backend.to_host(found.counts).sum() == 1200


def test_a_gpu_learns_as_well_as_the_cpu(gpu, monkeypatch):
    monkeypatch.setattr(aliquot.cluster._ranking, "_TRIAL", (64, 2))
    monkeypatch.setattr(aliquot.cluster._ranking, "_TRAINING", (256, 12))
    monkeypatch.setattr(aliquot.cluster._ranking, "_VALIDATION", 128)
    rows, queries = uneven(700, 8) ** 3, uneven(500, 8, seed=1) ** 3
    ours, expected = (train_ivf(rows, 12, device=each).centroids for each in (gpu, "cpu"))
    np.testing.assert_allclose(
        recall(rows, queries, gpu.to_host(ours)), recall(rows, queries, expected), atol=0.02
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "cosine"}, "choose from l2, dot, hamming"),
        ({"metric": "hamming"}, "rows must be bits packed into uint8, not float32"),
        ({"queries": np.ones((9, 16))}, r"2,048 or more of 16 values, not \(9, 16\)"),
        ({"metric": "hamming", "queries": 1}, "no use under hamming"),
        ({"start": np.ones((3, 16))}, "start must be up to 2 centroids"),
    ],
)
def test_bad_input_names_its_fault(options, message):
    with pytest.raises(aliquot.AliquotError, match=message):
        train_ivf(blobs([9])[0], 2, **options)
