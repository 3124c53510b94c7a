import numpy as np
import pytest
from scipy.spatial.distance import cdist

import aliquot
import aliquot_lance
from vector_data import clustered, partition_sizes, search, table_of


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_recall_is_that_against_brute_force(write, monkeypatch, metric):
    monkeypatch.setattr(aliquot.backends.Backend, "batch_bytes", lambda self: 1)
    queries, vectors = np.split(clustered(2040), [40])
    dataset = write(vectors)
    dataset.create_index("v", "IVF_PQ", metric=metric, num_partitions=8, num_sub_vectors=4)
    names = {"l2": "euclidean", "cosine": "cosine"}
    exact = -queries @ vectors.T if metric == "dot" else cdist(queries, vectors, names[metric])
    hits = [
        np.isin(search(dataset, query, 7, 2)["id"], row.argsort()[:7]).mean()
        for query, row in zip(queries, exact, strict=True)
    ]
    (point,) = aliquot_lance.evaluate(dataset, "v", queries, 7, nprobes=2).points
    assert 0 < point.recall == pytest.approx(np.mean(hits), abs=0.004)


@pytest.mark.parametrize("index_type", ["IVF_PQ", "IVF_FLAT"])
def test_rows_scanned_are_the_probed_partitions_and_the_unindexed_rows(write, index_type):
    dataset = write(vectors := clustered(2000))
    model = aliquot_lance.create_index(dataset, "v", index_type, num_partitions=8).model
    probed = cdist(vectors[:20], model.centroids).argsort(axis=1)[:, :3]
    expected = np.array(partition_sizes(dataset))[probed].sum(axis=1).mean()
    dataset.insert(table_of(vectors[:50]))
    curve = aliquot_lance.evaluate(dataset, "v", vectors[:20], nprobes=[99, 3])
    assert [(p.nprobes, p.rows_scanned) for p in curve.points] == [
        (3, pytest.approx(expected + 50)),
        (8, 2050),
    ]
    assert curve.points[0].recall <= curve.recall_at(2000) <= curve.points[1].recall
    assert np.isnan(curve.recall_at(expected))


def test_a_drawn_row_is_left_out_of_its_own_answer(write):
    vectors = np.random.default_rng(0).normal(size=(200, 32)).astype(np.float32)
    dataset = write(vectors)
    model = aliquot_lance.create_index(dataset, "v", "IVF_FLAT", num_partitions=5).model
    homes = cdist(vectors, model.centroids).argmin(axis=1)
    together = (homes[cdist(vectors, vectors).argsort(axis=1)[:, 1]] == homes).mean()
    points = aliquot_lance.evaluate(dataset, "v", k=1).points
    assert points[0].recall == pytest.approx(together)
    assert together < 0.9
    assert points[-1].recall == 1


def test_duplicates_cost_no_recall(write):
    dataset = write(np.tile(clustered(30), (40, 1)))
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT", num_partitions=4)
    assert [p.recall for p in aliquot_lance.evaluate(dataset, "v", num_queries=30).points] == [1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"queries": np.ones((2, 3))}, r"shape \(n, 16\)"),
        ({"queries": [[1] * 16, [np.nan] * 16]}, "query 1 is not finite"),
        ({"queries": "near"}, "array of numbers"),
        ({"k": 50}, "k=50 is more than the rows"),
        ({"k": 10**12}, "is more than the rows"),
        ({"nprobes": 0}, "nprobes must be from 1"),
    ],
)
def test_a_bad_request_names_its_fault(write, arguments, message):
    dataset = write(clustered(50))
    with pytest.raises(ValueError, match="'v' has no index"):
        aliquot_lance.evaluate(dataset, "v")
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT")
    with pytest.raises(aliquot.AliquotError, match=message):
        aliquot_lance.evaluate(dataset, "v", **arguments)
