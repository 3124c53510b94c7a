import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

import aliquot
from aliquot.backends._reference.graphs import NO_KEY
from aliquot.graphs import Hnsw, _search
from aliquot.graphs._nodes import Packing
from aliquot.hosts import limit_threads

METRICS = ("l2", "dot", "hamming")


def vectors(n, dim, metric, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n, 8)) @ rng.normal(size=(8, dim)) + 0.3 * rng.normal(size=(n, dim))
    return np.packbits(rows > 0, axis=1) if metric == "hamming" else rows.astype(np.float32)


def build(backend, rows, metric, **options):
    hnsw = Hnsw(backend, rows.shape[1], metric, **options)
    return hnsw.build(np.array_split(hnsw.pack(rows), 3), len(rows))


def assert_same(a, b):
    for one, other in zip(a, b, strict=True):
        for part, same in zip(one, other, strict=True):
            np.testing.assert_array_equal(part, same)


def assert_sound(levels, n, m):
    assert levels[0].nodes.tolist() == list(range(n))
    for depth, (nodes, offsets, neighbors) in enumerate(levels):
        assert np.diff(offsets).max(initial=0) <= (m if depth else 2 * m + 2)
        assert np.isin(neighbors, nodes).all()
        assert np.isin(nodes, levels[max(depth - 1, 0)].nodes).all()
        owners = np.repeat(nodes.astype(int), np.diff(offsets))
        assert (owners != neighbors).all()
        assert len(np.unique(owners * n + neighbors)) == len(neighbors)
    _, offsets, neighbors = levels[0]
    links = sparse.csr_array((np.ones(len(neighbors)), neighbors, offsets), (n, n))
    for start in levels[min(len(levels) - 1, 1)].nodes[:50]:
        assert len(breadth_first_order(links, start, return_predecessors=False)) == n


@pytest.mark.slow
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("n", "dim"), [(90, 3), (300, 40), (130, 600)])
def test_the_tuned_kernels_build_the_graph_of_the_plain_ones(plain, cpu, metric, n, dim):
    rows = vectors(n, dim, metric)
    rows[::7] = rows[0]
    assert_same(*(build(each, rows, metric, m=4, ef_construction=16) for each in (plain, cpu)))


@pytest.mark.slow
@pytest.mark.parametrize("metric", METRICS)
def test_they_also_agree_on_a_scan_of_some_lists(plain, cpu, metric):
    rows = vectors(1500, 40, metric)
    found = []
    for backend in plain, cpu:
        packing = Packing(backend, rows.shape[1], metric)
        nodes = packing.nodes([packing.pack(rows)], 1500)
        file = _search.InvertedFile(packing, nodes, rows[:5], _search.Effort(4, 0.9, 10**6))
        found.append(file.search(np.arange(0, 1500, 7, dtype=np.int32), 9, 3))
    np.testing.assert_array_equal(*found)
    assert (found[0][0] == NO_KEY).all()
    assert (found[0][-1] != NO_KEY).all()


@settings(max_examples=40)
@given(
    st.integers(0, 400),
    st.sampled_from([1, 2, 5, 400]),
    st.sampled_from(METRICS),
    st.integers(4, 7),
)
def test_every_node_is_reachable_among_duplicates_and_zeros(cpu, n, distinct, metric, m):
    pool = vectors(distinct, 16, metric, n) * (np.arange(distinct) > 0)[:, None]
    rows = pool[np.random.default_rng(n).integers(distinct, size=n)]
    assert_sound(build(cpu, rows, metric, m=m, ef_construction=2 * m), n, m)


@pytest.mark.slow
@pytest.mark.parametrize("metric", METRICS)
def test_a_large_graph_is_sound_and_the_same_with_any_threads(cpu, metric, monkeypatch):
    monkeypatch.setenv("ALIQUOT_NUM_THREADS", "5")
    monkeypatch.setattr(_search, "_WORTH_LEARNING", 0)
    rows = vectors(12_000, 32, metric)
    rows[::3] = 0
    levels = build(cpu, rows, metric, m=8)
    assert_sound(levels, len(rows), 8)
    assert [len(level.nodes) for level in levels] == [12_000, 1500, 187, 23, 2]
    with limit_threads(1):
        assert_same(levels, build(cpu, rows, metric, m=8))
    assert not np.array_equal(levels[1].nodes, build(cpu, rows, metric, m=8, seed=1)[1].nodes)


@pytest.mark.slow
@pytest.mark.parametrize("recall", [0.7, 0.95])
def test_a_search_finds_the_share_that_was_asked_for(cpu, recall):
    packing = Packing(cpu, 32, "l2")
    rows = vectors(20_000, 32, "l2")
    nodes = packing.nodes([packing.pack(rows)], len(rows))
    file = _search.plan(packing, nodes, _search.Effort(10, recall, 10**6), 0)
    last = file.stages[-1]
    batch = np.arange(10_001, 20_000, 11, dtype=np.int32)
    found, exact = (file.search(batch, 10, n_probes) for n_probes in (last.n_probes, None))
    hits = (found[:, :, None] == exact[:, None]).any(axis=2).mean()
    assert recall - 0.02 < hits < recall + 0.08
    assert last.scanned < 4000
    bounded = _search.plan(packing, nodes, _search.Effort(10, 1, 500), 0)
    assert bounded.stages[-1].scanned < 700


def test_an_origin_keeps_apart_rows_that_are_far_from_zero(cpu):
    rows = (10_000 + np.arange(200.0)[:, None] / 100).astype(np.float32)
    hnsw = Hnsw(cpu, 1, m=4, ef_construction=8)
    lowest = hnsw.build([hnsw.pack(rows, (rows[:1], np.zeros(200, int)))], 200)[0]
    links = np.split(lowest.neighbors, lowest.offsets[1:-1])
    assert all(row + 1 in links[row] for row in range(199))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda hnsw: hnsw.pack(np.ones((2, 3))), "must have 4 values"),
        (lambda hnsw: hnsw.pack(np.full((2, 4), np.nan)), "finite"),
        (lambda hnsw: hnsw.pack(np.ones((1, 4)), (np.ones((1, 4)), [1])), "a label for each"),
        (lambda hnsw: hnsw.build([np.ones((2, 4))], 2), "what `pack` gave"),
        (lambda hnsw: hnsw.build([hnsw.pack(np.ones((2, 4)))], 3), "2 rows, not 3"),
        (lambda hnsw: Hnsw(hnsw.backend, 4, "hamming").pack(np.ones((1, 4))), "uint8"),
        (lambda hnsw: Hnsw(hnsw.backend, 4, ef_construction=5), "ef_construction"),
    ],
)
def test_bad_input_is_named(cpu, call, message):
    with pytest.raises(aliquot.InvalidValueError, match=message):
        call(Hnsw(cpu, 4))
