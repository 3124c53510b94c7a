"""`tune`: its estimates against real indexes, its limit on size, and its refusals."""

import json

import lance
import numpy as np
import pytest

import aliquot
import aliquot_lance
from aliquot_lance._quality.queries import Queries
from aliquot_lance._quality.tuning import neighbours
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.reader import VectorReader
from test_failures import files
from vector_data import batch_recall, bits_of, clustered, multivectors, table_of


def measured(dataset, candidate, queries):
    """Build a candidate's index, and return the recall of its search."""
    aliquot_lance.create_index(dataset, "v", replace=True, **candidate.build)
    metric = candidate.build["metric"]
    if metric != "hamming":
        return batch_recall(dataset, queries, metric, **candidate.search)
    # Hamming distances often tie, and only `evaluate` counts a tied row as right.
    found = aliquot_lance.evaluate(dataset, "v", queries, **candidate.search)
    return found.points[0].recall


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["l2", "cosine", "dot", "hamming"])
def test_each_candidate_has_the_recall_and_the_size_that_were_foretold(write, metric):
    vectors = clustered(9300, dim=64 if metric == "hamming" else 32)
    queries, vectors = np.split(bits_of(vectors) if metric == "hamming" else vectors, [300])
    dataset = write(vectors)
    before = files(dataset)
    choice = aliquot_lance.tune(dataset, "v", metric=metric, target_recall=0.9, queries=queries)
    assert files(dataset) == before
    assert len(choice.frontier) == (2 if metric == "hamming" else 9)
    for each in choice.frontier:
        assert each.reaches_target
        found = measured(dataset, each, queries)
        assert 0.89 < found < each.recall + 0.08, each
        assert found > each.recall - 0.02, each
        assert 1 <= each.index_bytes / dataset.describe_indices()[0].total_size_bytes < 1.4, each


@pytest.mark.slow
def test_held_out_rows_choose_for_fresh_queries_and_the_same_each_time(
    write, tmp_path, monkeypatch
):
    queries, vectors = np.split(clustered(4500, dim=32), [500])
    dataset = write(vectors, np.arange(4000) % 50 == 0)
    choice = aliquot_lance.tune(dataset, "v", target_recall=0.95, num_queries=400)
    assert measured(dataset, choice, queries) > 0.94
    assert "real queries can differ" in str(choice)
    assert json.loads(json.dumps(choice.to_dict()))["search"] == choice.search
    choice.plot(tmp_path / "frontier.svg")
    assert "IVF_RQ, 3 bits" in (tmp_path / "frontier.svg").read_text()
    monkeypatch.setenv("ALIQUOT_NUM_THREADS", "1")
    dataset.drop_index("v_idx")  # the choice's command would replace it
    assert aliquot_lance.tune(dataset, "v", target_recall=0.95, num_queries=400) == choice


def test_a_type_that_lance_cannot_search_at_this_scale_is_left_out(write):
    vectors = clustered(1000, dim=32)
    dataset = write(0.01 * vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    choice = aliquot_lance.tune(dataset, "v", metric="dot", num_queries=50)
    assert {each.build["index_type"] for each in choice.frontier} == {"IVF_FLAT", "IVF_SQ"}


def test_a_budget_is_kept_and_a_target_out_of_reach_gets_the_best(write):
    dataset = write(np.random.default_rng(0).normal(size=(6000, 64)).astype("f4"))
    options = {"target_recall": 0.99, "num_queries": 100}
    with pytest.warns(
        aliquot.AliquotWarning, match=r"0.99 cannot be assured within 0.1 MB; the best"
    ):
        choice = aliquot_lance.tune(dataset, "v", max_bytes=95_000, **options)
    assert choice.build["num_sub_vectors"] == 1
    assert choice.reaches_target is False
    assert "cannot be assured" in str(choice)
    with pytest.raises(aliquot.InvalidValueError, match=r"the smallest takes [\d,]+ bytes"):
        aliquot_lance.tune(dataset, "v", max_bytes="1KB")


@pytest.mark.parametrize("metric", ["l2", "dot"])
def test_the_neighbours_are_exact_and_the_weights_add_up_to_the_table(write, monkeypatch, metric):
    monkeypatch.setattr(neighbours, "_SAMPLE_ROWS", (300, 300))
    monkeypatch.setattr(neighbours, "_MAX_SPARE_PAIRS", 10)
    vectors = clustered(3000)
    dataset = write(vectors, max_rows_per_file=500)
    cpu = aliquot.Registry.default().backend("cpu")
    reader = VectorReader(VectorColumn.find(dataset, "v"), cpu, metric, memory_limit=1 << 20)
    queries = Queries.drawn(reader, count=20, seed=0)
    near = neighbours.find_neighbours(queries, k=5, seed=0, progress=lambda done: None)
    for query, true in zip(near.queries, near.true_positions, strict=True):
        others = vectors[(vectors != query).any(axis=1)]
        scores = -others @ query if metric == "dot" else ((others - query) ** 2).sum(axis=1)
        np.testing.assert_array_equal(near.rows[true], others[scores.argsort()[:5]])
    assert near.weights.sum() == pytest.approx(3000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_recall": 95}, "at most 1"),
        ({"k": 50}, "k=50 is more than the rows"),
        ({"metric": "hamming"}, "hamming needs bits"),
        ({"queries": np.ones((2, 3))}, r"shape \(n, 16\)"),
        ({"max_bytes": "lots"}, "lots"),
    ],
)
def test_a_bad_request_names_its_fault(write, options, message):
    with pytest.raises(aliquot.AliquotError, match=message):
        aliquot_lance.tune(write(clustered(50)), "v", **options)


def test_a_tiny_table_gets_an_answer_and_multivectors_a_refusal(write, tmp_path):
    assert aliquot_lance.tune(write(clustered(12)), "v").build["num_partitions"] == 1
    dataset = lance.write_dataset(multivectors(clustered(60), [2] * 30), tmp_path / "several")
    with pytest.raises(aliquot.InvalidValueError, match="does not take multivectors"):
        aliquot_lance.tune(dataset, "v")


@pytest.mark.slow
@pytest.mark.parametrize("awkward", ["an offset", "a large column", "in memory"])
def test_the_choice_has_its_recall_in_lances_own_search(write, awkward):
    vectors = np.random.default_rng(0).normal(size=(3100, 32)).astype("f4")
    if awkward == "an offset":
        vectors += 3000
    if awkward == "a large column":
        vectors[:, 0] *= 300
    queries, rows = np.split(vectors, [100])
    if awkward == "in memory":
        dataset = lance.write_dataset(table_of(rows), "memory://tuned")
    else:
        dataset = write(rows)
    choice = aliquot_lance.tune(dataset, "v", target_recall=0.9, queries=queries)
    assert not dataset.describe_indices()
    assert measured(dataset, choice, queries) == pytest.approx(choice.recall, abs=0.01)
    assert choice.reaches_target
    assert choice.recall >= 0.9
