import lance
import lancedb
import numpy as np
import pyarrow as pa
import pytest

import aliquot
import aliquot_lance
from vector_data import clustered, indexed_ids, partition_sizes, search, table_of

KINDS = [("IVF_FLAT", {}), ("IVF_PQ", {"num_bits": 8}), ("IVF_PQ", {"num_bits": 4})]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
@pytest.mark.parametrize(("index_type", "options"), KINDS)
def test_the_index_is_the_one_that_lance_builds_from_the_same_model(
    write, dtype, metric, index_type, options
):
    vectors = clustered(1500, dtype=dtype)
    ours = write(vectors)
    theirs = write(vectors, name="theirs")
    options = {**options, "metric": metric, "num_partitions": 8, "num_sub_vectors": 4}
    report = aliquot_lance.create_index(ours, "v", index_type, **options)
    model = report.model
    assert model.centroids.dtype == dtype
    theirs.create_index(
        "v", index_type, ivf_centroids=model.centroids, pq_codebook=model.codebook, **options
    )
    assert partition_sizes(ours) == report.partition_sizes.tolist()
    # Lance works out float16 residuals in float16, so a few codes may differ.
    slack = 0.03 if dtype == np.float16 else 0.002
    np.testing.assert_allclose(partition_sizes(ours), partition_sizes(theirs), atol=100 * slack)
    found = [
        search(each, vectors[0], 1500, 8).sort_by("id")["_distance"] for each in (ours, theirs)
    ]
    assert np.isclose(*found, rtol=1e-4, atol=1e-4).mean() > 1 - slack


@pytest.mark.slow
@pytest.mark.parametrize("stable_ids", [False, True])
@pytest.mark.parametrize("index_type", ["IVF_PQ", "IVF_FLAT"])
def test_every_live_usable_row_is_found(write, monkeypatch, index_type, stable_ids):
    monkeypatch.setattr(aliquot.backends.Backend, "batch_bytes", lambda self: 1)
    vectors = clustered(6000)
    ids = np.arange(6000)
    null = ids % 11 == 0
    table = table_of(vectors, ids % 11 == 0)
    dataset = write(
        vectors[:3000], null[:3000], max_rows_per_file=70, enable_stable_row_ids=stable_ids
    )
    dataset = lance.write_dataset(table[3000:], dataset, mode="append", max_rows_per_file=1400)
    dataset.delete("id % 7 = 1 OR (id >= 100 AND id < 400) OR (id >= 3200 AND id < 3900)")
    dataset.update({"id": "id"}, where="id % 13 = 2")
    live = dataset.to_table(columns=["id"])["id"].to_numpy()

    report = aliquot_lance.create_index(dataset, "v", index_type, num_partitions=10, sample_rate=50)
    expected = sorted(live[~null[live]])
    assert indexed_ids(dataset, vectors[1]) == expected
    assert (report.rows_indexed, report.rows_left_out) == (
        len(expected),
        {"null": null[live].sum()},
    )
    for row in expected[::97]:  # in the partition that is probed first, and under its own id
        assert search(dataset, vectors[row], 1, 1, refine_factor=50)["id"][0].as_py() == row


@pytest.mark.parametrize("index_type", ["IVF_PQ", "IVF_FLAT"])
def test_rows_that_cannot_be_measured_are_counted_and_warned_of(write, index_type):
    vectors = clustered(1000, dtype=np.float64)
    vectors[:3] = 0
    vectors[3, 2] = np.nan
    vectors[4, 0] = np.inf
    vectors[5, 0] = 1e30
    vectors[6] = 0
    dataset = write(vectors, np.arange(1000) == 6)
    with pytest.warns(aliquot.AliquotWarning, match="7 left out") as caught:
        report = aliquot_lance.create_index(dataset, "v", index_type, metric="cosine")
    assert caught[0].filename == __file__
    assert report.rows_left_out == {"null": 1, "not finite": 2, "too long": 1, "zero": 3}
    assert indexed_ids(dataset, vectors[9]) == list(range(7, 1000))


def test_large_float16_values_give_partitions_of_like_size(write):
    dataset = write(np.random.default_rng(0).uniform(0, 1000, (1024, 16)).astype(np.float16))
    aliquot_lance.create_index(dataset, "v", num_partitions=4)
    assert all(200 < size < 320 for size in partition_sizes(dataset))


@pytest.mark.parametrize("index_type", ["IVF_PQ", "IVF_FLAT"])
def test_too_few_distinct_vectors_give_a_working_index_and_a_warning(write, index_type):
    vectors = np.tile(clustered(5), (200, 1))
    dataset = write(vectors)
    with pytest.warns(aliquot.AliquotWarning, match="only 5 distinct vectors"):
        report = aliquot_lance.create_index(dataset, "v", index_type, num_partitions=16)
    assert sorted(report.partition_sizes) == [0] * 11 + [200] * 5
    assert indexed_ids(dataset, vectors[0]) == list(range(1000))
    assert set(search(dataset, vectors[3], 200, 16)["id"].to_numpy() % 5) == {3}


def test_the_report_accounts_for_the_build(write):
    dataset = write(clustered(20_000))
    heard = []

    class Listener:
        @aliquot.hookimpl
        def aliquot_on_event(self, event):
            heard.append(event)

    report = aliquot_lance.create_index(dataset.uri, "v", registry=aliquot.Registry(Listener()))
    phases = ["sample", "cluster", "codebook", "encode", "write"]
    assert [(e.kind, e.phase) for e in heard if e.kind != "progress"] == [
        (kind, phase) for phase in phases for kind in ("start", "end")
    ]
    assert report.seconds == {e.phase: e.seconds for e in heard if e.kind == "end"}
    assert report.version == lance.dataset(dataset.uri).version == 2
    assert report.model.codebook.shape == (2, 256, 8)
    assert "20,000 indexed, 20,000 sampled, 0 left out" in str(report)


@pytest.mark.parametrize("writer", ["auto", "lance"])
def test_lances_options_are_honoured_by_either_writer(write, writer):
    dataset = write(clustered(600))
    events = []
    uuid = "0e7c6a5e-7b5f-4a44-8a38-5d1c1f4b2a10"
    passed = {"index_uuid": uuid, "shuffle_partition_concurrency": 3, "writer": writer}
    aliquot_lance.create_index(
        dataset, ["v"], "ivf_pq", "mine", "Euclidean", progress_callback=events.append, **passed
    )
    (index,) = dataset.describe_indices()
    assert (index.name, index.segments[0].uuid) == ("mine", uuid)
    assert index.details["runtime_hints"]["lance.ivf.shuffle_partition_concurrency"] == "3"
    assert events


def test_replacing_leaves_one_index_that_survives_upkeep(write):
    vectors = clustered(3000)
    dataset = write(vectors[:2000], max_rows_per_file=500)
    dataset.create_index("v", "IVF_FLAT", num_partitions=2)
    aliquot_lance.create_index(dataset, "v", num_partitions=4, replace=True)
    assert [(i.index_type, len(i.segments)) for i in dataset.describe_indices()] == [("IVF_PQ", 1)]
    dataset.insert(table_of(vectors)[2000:])
    dataset.optimize.optimize_indices()
    dataset.optimize.compact_files()
    assert indexed_ids(dataset, vectors[0]) == list(range(3000))


def test_a_supplied_model_is_used_as_it_is(write):
    first = write(clustered(900))
    second = write(clustered(100, seed=1), name="second")
    model = aliquot_lance.train(first, "v", num_partitions=3)
    given = {"ivf_centroids": model.centroids, "num_sub_vectors": 2}
    report = aliquot_lance.create_index(second, "v", pq_codebook=model.codebook, **given)
    assert list(report.seconds) == ["encode", "write"]
    assert indexed_ids(second, model.centroids[0]) == list(range(100))
    aliquot_lance.create_index(first, "v", **given)
    assert first.centroids(column="v").to_pylist() == model.centroids.tolist()


@pytest.mark.parametrize(
    "column", ["My Vec", "outer.v", "outer.`a.b`", "outer.a.b", "tensor", 'it\'s "v"']
)
def test_any_way_of_holding_vectors_is_read(tmp_path, column):
    vectors = clustered(600)
    lists = table_of(vectors)["v"].chunk(0)
    table = {
        "id": np.arange(600),
        "My Vec": lists,
        'it\'s "v"': lists,
        "outer": pa.StructArray.from_arrays([lists, lists], ["v", "a.b"]),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(vectors),
    }
    dataset = lance.write_dataset(pa.table(table), tmp_path)
    aliquot_lance.create_index(dataset, column, "IVF_FLAT", num_partitions=3, sample_rate=50)
    assert indexed_ids(dataset, vectors[0], column.replace(".a.b", ".`a.b`")) == list(range(600))
    assert aliquot_lance.evaluate(dataset, column, num_queries=5, nprobes=3).points[0].recall == 1


def test_a_handles_default_filter_does_not_thin_the_index(write):
    vectors = clustered(600)
    uri = write(vectors).uri
    aliquot_lance.create_index(lance.dataset(uri, default_scan_options={"filter": "id < 9"}), "v")
    assert indexed_ids(lance.dataset(uri), vectors[0]) == list(range(600))


def test_a_lancedb_table_sees_its_index(tmp_path):
    table = lancedb.connect(tmp_path).create_table("t", table_of(clustered(600)))
    aliquot_lance.create_index(table, "v")
    assert table.index_stats("v_idx").num_indexed_rows == 600


def test_a_model_brings_its_metric_and_its_shape(write):
    dataset = write(clustered(600))
    model = aliquot_lance.train(dataset, "v", metric="cosine", num_bits=4, num_sub_vectors=8)
    np.testing.assert_equal(
        vars(aliquot_lance.create_index(dataset, "v", model=model).model), vars(model)
    )
    with pytest.raises(ValueError, match="the model is for cosine, not l2"):
        aliquot_lance.create_index(dataset, "v", metric="l2", model=model)


@pytest.mark.slow
def test_train_ivf_keeps_rows_that_it_has_not_seen_more_even_than_lance_does(write):
    vectors = np.random.default_rng(0).standard_normal((20_000, 768), np.float32)
    dataset = write(vectors)
    dataset.create_index("v", "IVF_FLAT", num_partitions=64, sample_rate=128)
    lances = max(partition_sizes(dataset))
    centroids = aliquot.cluster.train_ivf(vectors[: 64 * 128], 64).centroids
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT", replace=True, ivf_centroids=centroids)
    assert max(partition_sizes(dataset)) < lances


def test_a_lopsided_index_is_warned_of(write):
    vectors = clustered(4000)
    vectors[:2000] = 1
    with pytest.warns(aliquot.AliquotWarning, match="the largest partition has 2,0"):
        aliquot_lance.create_index(write(vectors), "v", "IVF_FLAT", num_partitions=20)


def test_under_dot_a_row_goes_to_its_largest_product_and_not_its_nearest_centroid(write):
    vectors = np.random.default_rng(0).normal(size=(500, 8)).astype("f4")
    centroids = vectors[:4] * np.float32([[1], [2], [4], [8]])
    options = {"metric": "dot", "ivf_centroids": centroids}
    report = aliquot_lance.create_index(write(vectors), "v", "IVF_FLAT", **options)
    expected = np.bincount((vectors @ centroids.T).argmax(axis=1))
    np.testing.assert_array_equal(report.partition_sizes, expected)
