import multiprocessing
import os
import time
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import aliquot
from aliquot.backends._ranking import Partitions

KINDS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "ties": lambda rng, shape: rng.integers(-1, 2, shape),
    "zeros": lambda rng, shape: np.zeros(shape),
    "far from the origin": lambda rng, shape: 1e4 + rng.normal(size=shape),
    "tight and far apart": lambda rng, shape: (
        rng.integers(3, size=(shape[0], 1)) * 1e3 + rng.normal(size=shape) / 100
    ),
    "every length": lambda rng, shape: (
        rng.normal(size=shape) * 10.0 ** rng.integers(-25, 16, (shape[0], 1))
    ),
    "one long axis": lambda rng, shape: rng.normal(size=shape) * 0.01 ** np.arange(shape[1]),
    "tiny": lambda rng, shape: rng.normal(size=shape) * 1e-22,
}


@pytest.fixture
def tuned(kernels, backend, plain):
    if backend is plain:
        pytest.skip("NumPy checks its own bounds")
    return kernels


def vectors(kind, seed, *shape):
    values = KINDS[kind](np.random.default_rng(seed), shape).astype(np.float32)
    values.flags.writeable = False
    return values


def scores(rows, points, dot=False):
    wide = rows.astype(np.float64)
    return -(wide[:, None] * points).sum(axis=2) if dot else cdist(wide, points, "sqeuclidean")


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@given(
    n=st.integers(0, 70),
    k=st.integers(1, 70),
    dim=st.integers(1, 40) | st.just(300),
    count=st.sampled_from([1, 1, 3, 70]),
    dot=st.booleans(),
)
def test_nearest_is_exact(kernels, kind, n, k, dim, count, dot):
    rows = vectors(kind, n, n, dim)
    points = vectors(kind, 100 + k, k, dim)
    count = min(count, k)
    found = kernels.nearest(rows, points, count, dot=dot)
    exact = scores(rows, points, dot)
    assert found.dtype == np.int32
    np.testing.assert_allclose(
        np.take_along_axis(exact, found, axis=1), np.sort(exact, axis=1)[:, :count], rtol=1e-12
    )
    if kind in ("ties", "zeros"):  # their arithmetic is exact, so ties are true ones
        np.testing.assert_array_equal(found, np.argsort(exact, axis=1, kind="stable")[:, :count])


def test_nearest_settles_gaps_far_finer_than_sixteen_bits(kernels):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(64, 128)).astype(np.float32)
    halfway = (points[rng.integers(64, size=5000)] + points[rng.integers(64, size=5000)]) / 2
    rows = (halfway + rng.normal(size=halfway.shape) * 1e-5).astype(np.float32)
    found = kernels.nearest(rows, points)[:, 0]
    np.testing.assert_array_equal(found, scores(rows, points).argmin(1))


@given(n=st.integers(1, 200), groups=st.integers(1, 9), choices=st.integers(1, 40))
def test_nearest_keeps_to_each_groups_candidates(kernels, n, groups, choices):
    rng = np.random.default_rng(n)
    rows = vectors("normal", 1, n, 20)
    points = vectors("normal", 2, 50, 20)
    lists = np.sort([rng.choice(50, choices, replace=False) for _ in range(groups)]).astype("i4")
    group = rng.integers(groups, size=n, dtype=np.int32)
    ranks = np.take_along_axis(scores(rows, points), lists[group], axis=1).argmin(axis=1)
    found = kernels.nearest(rows, points, among=(group, lists))
    np.testing.assert_array_equal(found[:, 0], lists[group, ranks])


@given(
    kind=st.sampled_from(["normal", "ties", "zeros", "far from the origin"]),
    n=st.integers(0, 140),
    m=st.integers(1, 4),
    k=st.sampled_from([1, 16, 17, 256]),
    width=st.integers(1, 20),
    residual=st.booleans(),
)
def test_codes_are_the_nearest_codewords(kernels, kind, n, m, k, width, residual):
    rows = given_rows = vectors(kind, 1, n, m * width)
    codebook = vectors(kind, 2, m * k, width).reshape(m, k, width)
    origins = None
    if residual:
        origins = vectors("normal", 3, 5, m * width), np.arange(n, dtype=np.int32) % 5
        rows = rows - origins[0][origins[1]]
    codes = kernels.codes(given_rows, codebook, origins)
    assert (codes.dtype, codes.shape) == (np.uint8, (n, m))
    for part in range(m):
        exact = scores(rows[:, part * width :][:, :width], codebook[part])
        chosen = exact[np.arange(n), codes[:, part]]
        np.testing.assert_allclose(chosen, exact.min(axis=1), rtol=2**-13, atol=1e-5)


@given(n=st.integers(1, 60), m=st.integers(1, 5), k=st.integers(1, 9), width=st.integers(1, 40))
def test_residuals_and_their_sums_are_those_of_a_loop(kernels, n, m, k, width):
    rng = np.random.default_rng(n)
    rows = vectors("normal", 1, n, m * width)
    labels = rng.integers(k, size=(n, m))
    centroids = vectors("normal", 2, m * k, width).reshape(m, k, width)
    picks = rng.permutation(n)
    residuals = kernels.residuals(rows, picks, labels[picks], centroids)[np.argsort(picks)]
    sums = kernels.cluster_sums(rows, labels, centroids)
    for part, cluster in np.ndindex(m, k):
        members = np.flatnonzero(labels[:, part] == cluster)
        offsets = rows.reshape(n, m, width)[members, part] - centroids[part, cluster]
        errors = (offsets**2).sum(axis=1)
        np.testing.assert_array_equal(residuals.reshape(n, m, width)[members, part], offsets)
        assert sums.count[part, cluster] == len(members)
        np.testing.assert_allclose(sums.offset[part, cluster], offsets.sum(axis=0), atol=1e-4)
        assert sums.error[part, cluster] == pytest.approx(errors.sum(), rel=1e-5)
        assert sums.farthest[part, cluster] == (members[errors.argmax()] if len(members) else 0)


def test_squared_lengths_do_not_overflow_and_show_bad_values(kernels):
    rows = np.ones((5, 19), np.float32)
    rows[1] = 2.0**100
    rows[2, 0] = np.nan
    rows[3, 18] = -np.inf
    rows[4] = 0
    np.testing.assert_array_equal(
        kernels.squared_lengths(rows), [19, 19 * 2.0**200, np.nan, np.inf, 0]
    )


def test_strided_input_gives_the_same_answer(backend):
    rows = backend.to_device(vectors("normal", 0, 200, 64))[::2, ::2]
    found = backend.to_host(backend.nearest(rows, rows[:30]))
    np.testing.assert_array_equal(found[:30, 0], np.arange(30))


@pytest.mark.parametrize("dot", [False, True])
def test_nearest_and_codes_cross_the_edges_of_tiles(kernels, dot):
    rows = vectors("normal", 1, 261, 70)
    points = vectors("normal", 2, 300, 70)
    found = kernels.nearest(rows, points, dot=dot)[:, 0]
    np.testing.assert_array_equal(found, scores(rows, points, dot).argmin(axis=1))
    codes = kernels.codes(np.tile(points[:256], 2), np.stack([points[:256], points[255::-1]]))
    np.testing.assert_array_equal(codes.T, [np.arange(256), np.arange(256)[::-1]])


@pytest.mark.parametrize("kind", ["normal", "ties", "every length"])
@pytest.mark.parametrize("dot", [False, True])
def test_the_best_few_of_very_many_points_are_exact(kernels, kind, dot):
    rows = vectors(kind, 1, 5, 6)
    points = vectors(kind, 2, 2100, 6)
    found = kernels.nearest(rows, points, 11, dot=dot)
    exact = scores(rows, points, dot)
    np.testing.assert_allclose(np.take_along_axis(exact, found, 1), np.sort(exact)[:, :11], 1e-12)
    if kind == "ties":
        np.testing.assert_array_equal(found, np.argsort(exact, kind="stable")[:, :11])


@given(n=st.integers(1, 50), k=st.integers(1, 70), width=st.integers(1, 13))
def test_bits_are_compared_and_counted_as_if_unpacked(kernels, n, k, width):
    rng = np.random.default_rng([n, k])
    rows, points = (rng.integers(256, size=(size, width), dtype=np.uint8) for size in (n, k))
    bits = np.unpackbits(rows, axis=1)
    labels = kernels.nearest_bits(rows, points)
    expected = cdist(bits, np.unpackbits(points, axis=1), "hamming").argmin(axis=1)
    np.testing.assert_array_equal(labels, expected)
    np.testing.assert_array_equal(kernels.bit_counts(rows, labels, k), np.eye(k)[labels].T @ bits)


def test_a_distance_of_many_bits_does_not_wrap_around(cpu):
    points = np.packbits(np.arange(4096) < np.array([[1024], [4096], [1000]]), axis=1)
    assert cpu.nearest_bits(np.zeros((1, 512), np.uint8), points) == [2]


@pytest.mark.slow
@given(shape=st.tuples(*[st.integers(1, 70)] * 3), orders=st.tuples(*[st.sampled_from("CF")] * 2))
def test_matmul_multiplies_any_layout(kernels, shape, orders):
    a, b = (np.asarray(vectors("normal", i, *shape[i : i + 2]), order=orders[i]) for i in (0, 1))
    np.testing.assert_allclose(kernels.matmul(a, b), a.astype(float) @ b, atol=1e-4)


@given(k=st.integers(2, 70), dim=st.integers(2, 40), dot=st.booleans(), are_rows=st.booleans())
def test_the_tuned_ranking_gradient_is_the_plain_one(cpu, plain, k, dim, dot, are_rows):
    rng = np.random.default_rng(k)
    given = vectors("normal", 1, 4, 9, dim)
    points = vectors("normal", 2, k, dim)
    squares = (given**2).sum(axis=2) + (np.inf if dot else 0)
    state = (1 - dot) * (points**2).sum(axis=1) / 2, rng.dirichlet(np.ones(k)), rng.random(k)
    arguments = given, squares, Partitions(points, *np.float32(state)), 2, are_rows
    pairs = zip(*(each._ranking_gradient(*arguments) for each in (cpu, plain)), strict=True)
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


@given(
    n=st.sampled_from([0, 1, 700, 70_000]),
    targets=st.integers(1, 3),
    dtype=st.sampled_from(["f2", "f4", "f8", "i8"]),
    power=st.sampled_from([0, -42]),  # float32 is subnormal there
)
@settings(max_examples=25)
def test_scores_and_their_histograms_are_the_plain_ones(plain, kernels, n, targets, dtype, power):
    grad, hess = (np.random.default_rng(n).normal(size=(2, n, targets)) * 9 * 10.0**power).astype(
        dtype
    )
    norms = plain.gradient_norms(grad, hess, 0.1)
    np.testing.assert_array_equal(kernels.gradient_norms(grad, hess, 0.1), norms, strict=True)
    for low, shift in (0, 52), (int(np.float64(8 * 10.0**power).view("i8")), 41):
        expected = plain.tally(norms, low, shift)
        np.testing.assert_array_equal(kernels.tally(-norms, low, shift), expected, strict=True)


def test_map_keeps_order_and_runs_only_a_little_ahead(backend, monkeypatch):
    monkeypatch.setenv("ALIQUOT_NUM_THREADS", "3")
    started = []

    def work(item):
        started.append(item)
        time.sleep(0.002 * (item % 3 == 0))
        return 1 / (item - 20)

    results = backend.map(work, range(10**9))
    assert [next(results) for _ in range(20)] == [1 / (item - 20) for item in range(20)]
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert len(started) <= 27


def test_a_bad_thread_count_is_named(cpu, monkeypatch):
    monkeypatch.setenv("ALIQUOT_NUM_THREADS", "many")
    with pytest.raises(aliquot.InvalidValueError, match=r"ALIQUOT_NUM_THREADS .* 'many'"):
        cpu.squared_lengths(np.ones((100_000, 64), np.float32))  # enough to want threads


def threaded_count():
    backend = aliquot.Registry.default().backend("cpu")
    return sum(backend.map(int, [len(aliquot.sample(10**6, rate=0.5, sampler="bernoulli"))]))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_threads_of_its_own(monkeypatch):
    monkeypatch.setenv("ALIQUOT_NUM_THREADS", "2")
    expected = threaded_count()
    with warnings.catch_warnings(action="ignore"), multiprocessing.get_context("fork").Pool(1) as p:
        assert p.apply_async(threaded_count).get(60) == expected


@pytest.mark.parametrize(
    "call",
    [
        lambda b, x: b.nearest(x, x, 500),
        lambda b, x: b.nearest(x, x[:, :4]),
        lambda b, x: b.nearest(x, x, among=(np.zeros(4, int), np.array([[0, 4]]))),
        lambda b, x: b.codes(x, np.ones((2, 16, 8))),
        lambda b, x: b.residuals(x, np.array([4]), np.zeros((1, 1), int), x[None]),
        lambda b, x: b.cluster_sums(x, np.full((4, 1), -1), x[None]),
    ],
)
def test_kernels_refuse_what_would_lead_them_out_of_bounds(tuned, call):
    with pytest.raises(aliquot.InvalidValueError, match="shapes and ranges"):
        call(tuned, np.ones((4, 8), np.float32))


@pytest.mark.parametrize(
    "call",
    [
        lambda b, x: b.matmul(x.astype("f4"), x.astype("f4")),
        lambda b, x: b.nearest_bits(x, x[:, :4]),
        lambda b, x: b.bit_counts(x, np.arange(4), 3),
    ],
)
def test_the_kernels_that_only_the_cpu_tunes_refuse_it_too(cpu, call):
    with pytest.raises(aliquot.InvalidValueError, match="shapes and ranges"):
        call(cpu, np.ones((4, 8), np.uint8))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_row_that_is_not_finite_still_gets_a_label_in_range(tuned, value):
    found = tuned.nearest(np.full((9, 8), value, np.float32), vectors("normal", 0, 3, 8))
    assert set(found.ravel()) <= {0, 1, 2}
