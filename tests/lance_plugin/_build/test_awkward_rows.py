"""Outliers, columns of any scale, and duplicates."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import aliquot_lance
from vector_data import INDEX_TYPES, batch_recall, clustered, search

pytestmark = pytest.mark.filterwarnings("ignore::aliquot.AliquotWarning")


def unit_vectors(n):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(n, 8)) @ rng.normal(size=(8, 32)) + 0.3 * rng.normal(size=(n, 32))
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype("f4")


@pytest.mark.slow
@pytest.mark.parametrize("index_type", INDEX_TYPES)
def test_one_bad_cell_costs_the_other_rows_next_to_nothing(write, index_type):
    queries, rows = np.split(unit_vectors(5100), [100])
    options = {"num_partitions": 1, "num_sub_vectors": 16}
    recalls = []
    for name, cell in ("clean", rows[777, 3]), ("bad", -999_999):
        rows[777, 3] = cell
        dataset = write(rows, name=name)
        aliquot_lance.create_index(dataset, "v", index_type, **options)
        recalls.append(batch_recall(dataset, queries, "l2"))
    assert recalls[1] > recalls[0] - 0.02 > 0.85


@pytest.mark.parametrize("index_type", ["IVF_SQ", "IVF_HNSW_SQ"])
def test_a_few_far_rows_each_find_themselves(write, index_type):
    rows = unit_vectors(20_000)
    rows[:8] = 5 * rows[:8] + 20
    dataset = write(rows)
    aliquot_lance.create_index(dataset, "v", index_type)
    assert [search(dataset, row, 1, 9)["id"][0].as_py() for row in rows[:8]] == list(range(8))


@pytest.mark.slow
@pytest.mark.parametrize(("n_rows", "seed"), [(20_000, 0), (300_000, 0), (300_000, 1)])
def test_rows_of_one_large_value_are_not_clipped_into_every_answer(write, n_rows, seed):
    rows = np.random.default_rng(0).standard_normal((n_rows, 128), "f4")
    rows[1000:1003, 5] = 500
    dataset = write(rows)
    aliquot_lance.create_index(dataset, "v", "IVF_SQ", metric="cosine", num_partitions=1, seed=seed)
    found = [search(dataset, query, 10, 1)["id"].to_numpy() for query in rows[:20]]
    assert np.isin(found, [1000, 1001, 1002]).sum() <= 3


def test_a_graph_tells_rows_apart_beside_a_column_of_a_far_larger_scale(write):
    rows = unit_vectors(2050)
    # Lance's graph is random. Too few rows share a value for a search to be caught among them.
    rows[:, 0] = 1e4 * (np.arange(2050) % 128)
    dataset = write(rows[50:])
    report = aliquot_lance.create_index(dataset, "v", "IVF_HNSW_FLAT")
    assert "neighbours differ by less" in report.why_lance_wrote
    assert batch_recall(dataset, rows[:50], "l2") > 0.98


@pytest.mark.slow
def test_a_search_does_not_stay_among_a_knot_of_rows_in_the_middle(write):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1500, 128)).repeat(6, axis=0) + 0.7 * rng.normal(size=(9000, 128))
    knot = 0.05 * rng.normal(size=(400, 128))
    queries, rows = np.split(rng.permutation(rows).astype("f4"), [200])
    rows = np.vstack([rows, knot], dtype="f4")
    dataset = write(rows)
    aliquot_lance.create_index(dataset, "v", "IVF_HNSW_FLAT")
    found = [search(dataset, query, 1, 1, ef=20)["id"][0].as_py() for query in queries]
    assert np.mean(found == cdist(queries, rows).argmin(axis=1)) > 0.5


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    distinct=st.sampled_from([40, 600]),
    partitions=st.sampled_from([16, 32]),
    metric=st.sampled_from(["l2", "cosine", "dot"]),
    index_type=st.sampled_from(["IVF_FLAT", "IVF_PQ"]),
    seed=st.integers(0, 99),
)
def test_no_partition_is_empty_while_rows_differ(
    write, distinct, partitions, metric, index_type, seed
):
    rows = clustered(6000, seed=seed)
    rows[distinct:] = rows[0]
    options = {"metric": metric, "num_partitions": partitions, "seed": seed}
    report = aliquot_lance.create_index(write(rows, mode="overwrite"), "v", index_type, **options)
    assert report.partition_sizes.min() > 0
