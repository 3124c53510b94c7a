"""`evaluate`: recall against brute force, the cost of a search, drift and the verdict."""

import datetime
import itertools
from types import SimpleNamespace

import lance
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import aliquot
import aliquot_lance
from aliquot_lance._quality import search as search_module
from vector_data import batch_recall, clustered, multivectors, partition_sizes, search, table_of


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
    vectors = clustered(2000)
    dataset = write(vectors)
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
        ({"ef": 20}, "this index has none"),
        ({"filter": "no > 1"}, "bad filter"),
        ({"filter": "id < 5"}, "k=10 is more than the rows"),
        ({"search_effort": 2}, "search_effort must be from 0 to 1"),
        ({"search_effort": 1, "nprobes": 1}, "give only one"),
        ({"nprobes": 0}, "nprobes must be at least 1"),
    ],
)
def test_a_bad_request_names_its_fault(write, arguments, message):
    dataset = write(clustered(50))
    with pytest.raises(ValueError, match="'v' has no index"):
        aliquot_lance.evaluate(dataset, "v")
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT")
    with pytest.raises(aliquot.AliquotError, match=message):
        aliquot_lance.evaluate(dataset, "v", **arguments)


@pytest.mark.slow
def test_the_recommended_setting_reaches_the_target(write, tmp_path):
    queries, vectors = np.split(clustered(4050, dim=32), [50])
    dataset = write(vectors)
    dataset.create_index("v", "IVF_PQ", num_partitions=60, num_sub_vectors=4)
    found = aliquot_lance.evaluate(dataset, "v", queries, target_recall=0.9)
    best = found.recommended
    exact = cdist(queries, vectors).argsort(axis=1)[:, :10]
    assert max(point.recall for point in found.points) < 0.9 <= best.recall
    answers = [
        search(dataset, q, 10, best.nprobes, refine_factor=best.refine_factor) for q in queries
    ]
    hits = [np.isin(answer["id"], row).mean() for answer, row in zip(answers, exact, strict=True)]
    assert np.mean(hits) == pytest.approx(best.recall)
    assert best.nprobes < 15
    assert list(found.partition_sizes) == partition_sizes(dataset)
    assert f"nprobes={best.nprobes}, refine_factor={best.refine_factor}" in str(found)

    found.plot(tmp_path / "recall.svg")
    assert "rows in a partition" in (tmp_path / "recall.svg").read_text()
    pinned = aliquot_lance.evaluate(dataset, "v", queries, refine_factor=1, target_recall=0.9)
    assert pinned.recommended is None
    assert "no setting" in str(pinned)


def test_multivector_recall_is_that_against_brute_force(tmp_path):
    vectors = clustered(1260, dim=32)
    dataset = lance.write_dataset(multivectors(vectors[:1200], [4] * 300), tmp_path)
    aliquot_lance.create_index(dataset, "v", num_partitions=6)
    queries = vectors[1200:].reshape(20, 3, 32)
    hits = []
    for query in queries:
        exact = cdist(query, vectors[:1200], "cosine").reshape(3, 300, 4).min(axis=2).sum(axis=0)
        hits.append(np.isin(search(dataset, query, 10, 2)["id"], exact.argsort()[:10]).mean())
    (point,) = aliquot_lance.evaluate(dataset, "v", queries, nprobes=2).points
    assert 0 < point.recall == pytest.approx(np.mean(hits))


@pytest.mark.slow
@pytest.mark.parametrize("upkeep", ["none", "optimized", "compacted", "renamed", "cleaned"])
@pytest.mark.parametrize(
    ("added", "retrain"),
    [("alike", False), ("shifted", True), ("of one kind", True), ("a few shifted", False)],
)
def test_drift_is_found_whatever_upkeep_came_after(write, upkeep, added, retrain):
    old, new = np.split(clustered(6000), [4000])
    new = {
        "shifted": new + 2,
        "a few shifted": new[:100] + 2,
        "of one kind": new[cdist(new[:1], new)[0].argsort()[:80]].repeat(25, axis=0),
    }.get(added, new)
    dataset = write(old, max_rows_per_file=1500)
    column = "v"
    centroids = aliquot.cluster.kmeans(old, 20).centroids  # Lance's own training takes no seed
    dataset.create_index("v", "IVF_FLAT", num_partitions=20, ivf_centroids=centroids)
    assert aliquot_lance.evaluate(dataset, "v", num_queries=2, nprobes=1).drift is None
    for part in np.split(new, 2):
        dataset.insert(table_of(part))
        if upkeep != "none":
            dataset.optimize.optimize_indices()
        if upkeep in ("compacted", "cleaned"):
            dataset.optimize.compact_files()
    if upkeep == "renamed":
        column = "w"
        dataset.alter_columns({"path": "v", "name": column})
    if added == "of one kind" and upkeep != "none":  # Lance has split the crowded partition
        assert len(dataset.stats.index_stats("v_idx")["indices"][0]["partitions"]) > 22
        retrain = False
    if upkeep == "cleaned":
        dataset.cleanup_old_versions(datetime.timedelta(0))
    found = aliquot_lance.evaluate(dataset, column, num_queries=2, nprobes=1)
    if retrain:
        assert found.verdict == "retrain"
    else:
        assert found.verdict == ("update" if upkeep == "none" else "fine")
    if upkeep != "cleaned":
        drift = found.drift
        assert drift.trained_version == 2
        assert drift.rows_added == len(new)
        assert drift.retrain == retrain
        if added == "shifted":
            assert drift.distance_ratio > 1.2

    aliquot_lance.create_index(dataset, column, "IVF_FLAT", "v_idx", replace=True)
    assert aliquot_lance.evaluate(dataset, column, num_queries=2, nprobes=1).drift is None


def test_vectors_that_are_rewritten_in_place_count_as_new(write):
    dataset = write(clustered(1200), max_rows_per_file=600)
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT", num_partitions=4)
    moved = table_of(clustered(600) + 9)
    fragment, fields = dataset.get_fragment(0).update_columns(moved, left_on="id")
    change = lance.LanceOperation.Update(updated_fragments=[fragment], fields_modified=fields)
    dataset = lance.LanceDataset.commit(dataset.uri, change, dataset.version)
    drift = aliquot_lance.evaluate(dataset, "v", num_queries=5, nprobes=1).drift
    assert drift.rows_added == 600
    assert drift.retrain is True


def test_a_query_s_time_is_in_milliseconds(write, monkeypatch):
    dataset = write(np.random.default_rng(0).random((300, 8), "f4"))
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT")
    clock = itertools.count(step=0.25)
    monkeypatch.setattr(search_module, "time", SimpleNamespace(perf_counter=clock.__next__))
    (point,) = aliquot_lance.evaluate(dataset, "v", num_queries=3, nprobes=1).points
    assert point.milliseconds == point.p95_milliseconds == 250


@pytest.mark.filterwarnings("ignore:the largest partition")
@pytest.mark.parametrize("is_even", [False, True])
def test_a_table_that_is_sorted_has_not_drifted_when_its_history_is_gone(write, is_even):
    vectors = clustered(6000) * np.linspace(0.3, 3, 6000, dtype="f4")[:, None]
    centroids = aliquot.cluster.train_ivf(vectors, 30).centroids if is_even else None
    options = {"num_partitions": 30, "ivf_centroids": centroids}
    dataset = write(vectors)
    aliquot_lance.create_index(dataset, "v", "IVF_SQ", **options)
    dataset.cleanup_old_versions(datetime.timedelta(0))
    assert aliquot_lance.evaluate(dataset, "v", num_queries=2, nprobes=1).verdict == "fine"


def test_a_new_topic_that_is_mixed_among_old_ones_is_drift(write):
    old, new = np.split(clustered(9000), [4000])
    dataset = write(old)
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT", num_partitions=20)
    dataset.insert(table_of(new + 4 * (np.arange(5000) % 3 == 0).astype("f4")[:, None]))
    assert "times as far" in aliquot_lance.evaluate(dataset, "v", num_queries=2, nprobes=1).reason


def test_an_index_of_mostly_deleted_rows_calls_for_retraining(write):
    dataset = write(clustered(2000))
    aliquot_lance.create_index(dataset, "v", "IVF_SQ")
    dataset.delete("id % 4 > 0")
    assert "deleted" in aliquot_lance.evaluate(dataset, "v", num_queries=2).reason


def test_rows_that_outgrow_the_range_of_sq_call_for_retraining(write):
    vectors = clustered(2000)
    dataset = write(vectors)
    aliquot_lance.create_index(dataset, "v", "IVF_SQ")
    dataset.insert(table_of(vectors[:500] * 3))
    assert "range of SQ" in aliquot_lance.evaluate(dataset, "v", num_queries=2).reason


@pytest.mark.parametrize("stable", [False, True])
def test_deleted_and_unindexed_rows_are_stated_and_only_live_ones_counted(write, stable):
    vectors = clustered(2000)
    dataset = write(vectors, max_rows_per_file=500, enable_stable_row_ids=stable)
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT", num_partitions=4)
    dataset.delete("id < 500 or id % 3 = 0")
    dataset.insert(table_of(vectors[:70]))
    found = aliquot_lance.evaluate(dataset, "v", num_queries=20, nprobes=4)
    assert found.rows_deleted == 1000
    assert found.rows_unindexed == 70
    assert found.partition_sizes.sum() == 1000
    assert found.points[0].rows_scanned == pytest.approx(1070)
    assert "70 not yet indexed, 1,000 deleted" in str(found)


def test_with_a_filter_only_the_rows_that_pass_are_answers(write):
    queries, vectors = np.split(clustered(3030), [30])
    dataset = write(vectors)
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT", num_partitions=40)
    exact = 4 * cdist(queries, vectors[::4]).argsort(axis=1)[:, :10]
    hits = []
    for query, row in zip(queries, exact, strict=True):
        nearest = {"column": "v", "q": query, "k": 10, "nprobes": 1}
        found = dataset.to_table(nearest=nearest, filter="id % 4 = 0", prefilter=True)
        hits.append(np.isin(row, found["id"]).mean())
    points = aliquot_lance.evaluate(
        dataset, "v", queries, nprobes=[1, 40], filter="id % 4 = 0"
    ).points
    assert [point.recall for point in points] == [pytest.approx(np.mean(hits)), 1]
    assert points[0].recall < 0.95


def test_a_wider_search_of_a_graph_finds_more_and_the_least_that_serves_is_advised(write):
    dataset = write(np.random.default_rng(0).normal(size=(3000, 24)).astype("f4"))
    aliquot_lance.create_index(dataset, "v", "IVF_HNSW_FLAT", m=5)
    narrow, wide = aliquot_lance.evaluate(dataset, "v", num_queries=60, ef=[200, 10]).points
    assert narrow.ef == 11  # ef=10 is raised to make room for the query's own row
    assert wide.ef == 200
    assert narrow.recall_interval[1] < wide.recall_interval[0] < wide.recall
    best = aliquot_lance.evaluate(dataset, "v", num_queries=60, target_recall=0.85).recommended
    assert 11 < best.ef < 200
    assert best.recall >= 0.85


@pytest.mark.parametrize("recall", [0.5, 0.9, 0.99])
def test_the_interval_holds_the_true_recall_95_times_in_100(recall):
    rng = np.random.default_rng(0)
    chances = rng.beta(4 * recall, 4 * (1 - recall), (2000, 200))
    ends = np.array(
        [search_module.confidence_interval(each / 10) for each in rng.binomial(10, chances)]
    )
    assert 0.92 < ((ends[:, 0] <= recall) & (recall <= ends[:, 1])).mean() < 0.98


@pytest.mark.parametrize("effort", [None, 0.1, 1])
def test_a_search_that_chooses_its_probes_is_measured_as_users_run_it(write, effort):
    queries, vectors = np.split(np.random.default_rng(0).normal(size=(4050, 24)).astype("f4"), [50])
    dataset = write(vectors)
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT", num_partitions=100)
    found = aliquot_lance.evaluate(dataset, "v", queries, search_effort=effort)
    point = found.default if effort is None else found.points[0]
    assert point.recall == pytest.approx(batch_recall(dataset, queries, "l2", search_effort=effort))
    assert point.search_effort == effort
    assert (point.nprobes == 100) == (effort == 1)


def test_drawn_rows_get_the_probes_of_k_and_not_of_one_more(write):
    vectors = np.random.default_rng(0).normal(size=(4000, 64)).astype("f4")
    dataset = write(vectors)
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT", num_partitions=100)
    drawn, given = (
        aliquot_lance.evaluate(dataset, "v", q, nprobes=1, num_queries=40)
        for q in (None, vectors[:40])
    )
    assert drawn.default.nprobes == pytest.approx(given.default.nprobes, abs=2)


def test_an_index_is_compared_with_the_one_that_it_replaced(write):
    vectors = clustered(1000, dim=32)
    dataset = write(vectors)
    aliquot_lance.create_index(dataset, "v", "IVF_PQ", num_sub_vectors=2)
    old = aliquot_lance.evaluate(dataset, "v", vectors[:30], nprobes=1).default
    with pytest.raises(aliquot.InvalidValueError, match="nothing to compare"):
        aliquot_lance.evaluate(dataset, "v", compare=True)
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT", replace=True)
    dataset.insert(table_of(vectors[:100] + 9))
    dataset.optimize.optimize_indices()
    found = aliquot_lance.evaluate(dataset, "v", vectors[:30], compare=True)
    assert found.replaced.recall == old.recall < found.default.recall == 1
    assert "replaced index" in str(found)


def test_an_index_that_was_built_beside_the_old_one_is_compared_with_it(write):
    vectors = clustered(1000, dim=32)
    dataset = write(vectors)
    aliquot_lance.create_index(dataset, "v", "IVF_PQ", num_sub_vectors=2)
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT", "new")
    dataset.drop_index("v_idx")
    found = aliquot_lance.evaluate(dataset, "v", vectors[:30], nprobes=1, compare=True)
    assert found.replaced.recall < found.default.recall == 1


def test_the_verdict_rests_on_recall(write):
    def judged(**search):
        found = aliquot_lance.evaluate(dataset, "v", num_queries=50, **search)
        return found.verdict, found.reason

    vectors = np.random.default_rng(0).normal(size=(2000, 32)).astype("f4")
    dataset = write(vectors)
    aliquot_lance.create_index(dataset, "v", "IVF_PQ", num_sub_vectors=8)
    verdict, reason = judged()
    assert verdict == "tune"
    assert reason[:32] == "the default search finds only 0."
    assert judged(refine_factor=10) == ("fine", None)
    vectors[7, 7] = -999_999
    dataset = write(vectors, name="spoilt").create_index("v", "IVF_SQ")
    verdict, reason = judged()
    assert verdict == "retrain"
    assert "finds only 0.0" in reason
