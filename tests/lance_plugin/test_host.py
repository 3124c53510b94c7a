"""The facts in `aliquot_lance._host`. The layout of codes is held by `test_create_index.py`."""

import inspect

import lance
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import aliquot
import aliquot_lance
from aliquot_lance import _host
from aliquot_lance._build.options import Training
from vector_data import clustered, lances_details


@pytest.mark.slow
@pytest.mark.parametrize(
    ("index_type", "options"),
    [("IVF_PQ", {}), ("IVF_FLAT", {}), ("IVF_FLAT", {"target_partition_size": 2100})],
)
def test_name_partitions_and_recorded_settings_are_lances_own(write, index_type, options):
    vectors, described = clustered(25_000, dim=4), []
    for build in (aliquot_lance.create_index, lance.LanceDataset.create_index):
        dataset = write(vectors, name=build.__module__)
        build(dataset, "v", index_type, num_sub_vectors=1, **options)
        (index,) = dataset.describe_indices()
        details = {"target_partition_size": _host.default_target_size(index_type)}
        details |= lances_details(dataset)
        described.append((index.name, details, len(dataset.centroids(column="v"))))
    assert described[0] == described[1]


def test_lance_does_not_read_the_column_again_to_write_codes(write):
    dataset = write(vectors := clustered(20_000, dim=128))
    model = aliquot_lance.train(dataset, "v")
    dataset.io_stats_incremental()
    given = {"ivf_centroids": model.centroids, "pq_codebook": model.codebook}
    aliquot_lance.create_index(dataset, "v", num_sub_vectors=16, **given)
    assert 1 <= dataset.io_stats_incremental().read_bytes / vectors.nbytes < 1.2


def test_every_argument_of_lances_create_index_is_accounted_for():
    ours = {*inspect.signature(aliquot_lance.create_index).parameters, *Training.__annotations__}
    ours |= {*_host.PASSED_THROUGH, *_host.NOT_A_WHOLE_BUILD, "train", "self", "kwargs"}
    assert set(inspect.signature(lance.LanceDataset.create_index).parameters) <= ours


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(per_file=st.integers(5, 90), most=st.integers(1, 60), gone=st.sets(st.integers(0, 89)))
def test_spans_cover_the_live_rows_in_order(write, per_file, most, gone):
    dataset = write(np.ones((90, 1), "f4"), mode="overwrite", max_rows_per_file=per_file)
    dataset.delete(f"id IN ({', '.join(map(str, [-1, *gone]))})")
    parts = [
        _host.read_span(dataset, ["id"], span)["id"]
        for span in _host.spans(dataset.get_fragments(), most)
    ]
    assert all(len(part) <= most for part in parts)
    assert [i for part in parts for i in part.to_pylist()] == sorted(set(range(90)) - gone)


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_the_default_search_probes_as_many_partitions_as_the_rule_says(write, metric):
    rng = np.random.default_rng(0)
    vectors = clustered(6000, dim=32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    centroids = aliquot.cluster.kmeans(vectors, 200).centroids
    dataset = write(vectors).create_index("v", "IVF_FLAT", None, metric, False, 200, centroids)
    queries = vectors[:80] + np.geomspace(0.01, 3, 80)[:, None] * rng.normal(size=(80, 32))
    queries /= np.linalg.norm(queries, axis=1, keepdims=True)
    margin, fewest, most = _host.PROBING[metric]
    gaps = cdist(queries, centroids, "sqeuclidean")
    expected = (gaps <= (1 + margin) * gaps.min(axis=1, keepdims=True)).sum(axis=1)
    found = []
    for query in queries:
        nearest, stats = {"column": "v", "q": query, "k": 10}, []
        dataset.scanner(["_distance"], nearest=nearest, scan_stats_callback=stats.append).to_table()
        found.append(_host.probes_in(stats))
    assert (min(found), max(found)) == (fewest, most)
    np.testing.assert_allclose(found, expected.clip(fewest, most), atol=1)
