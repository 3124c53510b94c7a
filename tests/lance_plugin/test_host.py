"""The facts in `aliquot_lance._host`. The tests in `_segments` check the format of index files."""

import asyncio
import inspect

import lance
import lancedb
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import aliquot
import aliquot_lance
from aliquot_lance import _host
from aliquot_lance._build.options import Training
from test_failures import files
from vector_data import INDEX_TYPES, clustered, lances_details, table_of


def test_aliquot_knows_each_of_lances_index_types():
    assert sorted(_host.INDEX_TYPES) == sorted(INDEX_TYPES)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("index_type", "options", "partition_size"),
    [
        ("IVF_PQ", {}, 8192),
        ("IVF_SQ", {}, 8192),
        ("IVF_FLAT", {}, 4096),
        ("IVF_RQ", {}, 4096),
        ("IVF_FLAT", {"target_partition_size": 2100}, 2100),
    ],
)
def test_name_partitions_and_recorded_settings_are_lances_own(
    write, index_type, options, partition_size
):
    vectors = clustered(25_000, dim=8)
    ours = write(vectors, name="ours")
    theirs = write(vectors, name="theirs")
    aliquot_lance.create_index(ours, "v", index_type, num_sub_vectors=1, **options)
    theirs.create_index("v", index_type, num_sub_vectors=1, **options)
    assert ours.describe_indices()[0].name == theirs.describe_indices()[0].name
    for dataset in ours, theirs:
        assert len(dataset.centroids(column="v")) == 25_000 // partition_size
    # aliquot always records the size, and Lance only if it is given one.
    expected = {"target_partition_size": partition_size} | lances_details(theirs)
    assert lances_details(ours) == expected


def test_lance_does_not_read_the_column_again_to_write_codes(write):
    vectors = clustered(20_000, dim=128)
    dataset = write(vectors)
    model = aliquot_lance.train(dataset, "v")
    dataset.io_stats_incremental()
    given = {"ivf_centroids": model.centroids, "pq_codebook": model.codebook}
    report = aliquot_lance.create_index(dataset, "v", num_sub_vectors=16, writer="lance", **given)
    assert report.why_lance_wrote
    # aliquot reads the column once to encode it, and Lance then reads only a tiny sample.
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
        nearest = {"column": "v", "q": query, "k": 10}
        stats = []
        dataset.scanner(["_distance"], nearest=nearest, scan_stats_callback=stats.append).to_table()
        found.append(_host.probes_in(stats))
    assert (min(found), max(found)) == (fewest, most)
    np.testing.assert_allclose(found, expected.clip(fewest, most), atol=1)


@pytest.fixture
def stale_table(tmp_path):
    """A LanceDB table whose handle is at version 2, while another has written version 3."""
    rows = table_of(clustered(10))
    table = lancedb.connect(tmp_path).create_table("t", rows)
    table.add(rows)
    lancedb.connect(tmp_path).open_table("t").add(rows)
    assert table.version == 2
    return table


def test_a_table_records_each_way_of_checking_out_and_needs_no_probe(
    stale_table, tmp_path, monkeypatch
):
    monkeypatch.setattr(type(stale_table), "drop_index", lambda *_: pytest.fail("it was probed"))
    assert not _host.is_checked_out(stale_table)
    assert _host.is_checked_out(lancedb.connect(tmp_path).open_table("t", version=3))
    branch = stale_table.branches.create("trial")
    assert not _host.is_checked_out(branch)
    assert _host.is_checked_out(stale_table.branches.checkout("trial", branch.version))

    stale_table.tags.create("first", 1)
    for version in 2, "first":
        stale_table.checkout(version)
        assert _host.is_checked_out(stale_table)
        stale_table.checkout_latest()
        assert not _host.is_checked_out(stale_table)
    stale_table.checkout(1)
    stale_table.restore()
    assert not _host.is_checked_out(stale_table)


@pytest.mark.parametrize("kind", ["async", "without the record"])
@pytest.mark.parametrize("checked_out", [False, True])
def test_the_probe_tells_a_checkout_from_a_stale_handle_and_changes_nothing(
    stale_table, kind, checked_out
):
    before = files(stale_table)
    if checked_out:
        stale_table.checkout(2)
    if kind == "async":
        found = asyncio.run(_host.is_checked_out_async(stale_table._table))
    else:
        del stale_table._checkout_version
        found = _host.is_checked_out(stale_table)
    assert found == checked_out
    assert files(stale_table) == before
