"""Every type of index, on every kind of column."""

from functools import partial

import lance
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import aliquot
import aliquot_lance
from aliquot_lance import Model, _host
from aliquot_lance._segments.spill import Spill
from vector_data import (
    INDEX_TYPES,
    batch_recall,
    bits_of,
    clustered,
    indexed_ids,
    lances_details,
    multivectors,
    partition_sizes,
    table_of,
)

SHAPE = {"num_partitions": 6, "num_sub_vectors": 8}


def recall(dataset, **options):
    found = aliquot_lance.evaluate(dataset, "v", num_queries=300, nprobes=99, **options)
    return found.points[0].recall


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
@pytest.mark.parametrize("index_type", INDEX_TYPES)
def test_each_type_searches_as_lances_own_and_survives_upkeep(write, index_type, metric):
    queries, vectors = np.split(clustered(1800, dim=32), [300])
    recall = partial(batch_recall, queries=queries, metric=metric, nprobes=99)
    ours, theirs = (write(vectors[:1200], name=name, max_rows_per_file=500) for name in "ab")
    report = aliquot_lance.create_index(ours, "v", index_type, metric=metric, **SHAPE)
    model = {"ivf_centroids": report.model.centroids, "pq_codebook": report.model.codebook}
    theirs.create_index("v", index_type, metric=metric, **SHAPE, **model)
    assert ours.describe_indices()[0].index_type == index_type
    size = {"target_partition_size": 200}  # which keeps upkeep from joining the partitions
    assert lances_details(ours) == lances_details(theirs) | size
    assert partition_sizes(ours) == report.partition_sizes.tolist() == partition_sizes(theirs)
    steady = "HNSW" not in index_type and "RQ" not in index_type  # Lance seeds neither
    gain = recall(ours) - recall(theirs)
    noise = 0.005 if steady else 0.02
    assert gain >= -noise
    has_own_codes = "SQ" in index_type or report.model._shaping is not None
    assert gain <= noise or has_own_codes

    ours.insert(table_of(vectors)[1200:])
    ours.optimize.optimize_indices()
    ours.optimize.compact_files()
    assert ours.stats.index_stats("v_idx")["num_indexed_rows"] == 1500
    assert recall(ours, refine_factor=10) > 0.95


@pytest.mark.parametrize("index_type", INDEX_TYPES)
def test_lance_takes_our_partitions_as_they_are(write, monkeypatch, index_type):
    honest = Spill.add
    dataset = write(clustered(400))
    monkeypatch.setattr(Spill, "add", lambda self, labels, parts: honest(self, 0 * labels, parts))
    aliquot_lance.create_index(dataset, "v", index_type, num_partitions=2, writer="lance")
    assert partition_sizes(dataset) == [400, 0]


def test_the_seed_fixes_the_rotation_of_rq(write):
    vectors = clustered(900, dim=32)
    dataset = write(vectors)
    found = []
    for seed in 1, 1, 2:
        options = {"ivf_centroids": vectors[:3], "num_bits": 1, "seed": seed, "replace": True}
        aliquot_lance.create_index(dataset, "v", "IVF_RQ", **options)
        nearest = {"column": "v", "q": vectors[5], "k": 20, "nprobes": 3}
        found.append(dataset.to_table(nearest=nearest)["_distance"].to_pylist())
    assert found[0] == found[1] != found[2]


def test_the_options_of_a_graph_are_recorded(write):
    dataset = write(clustered(300))
    aliquot_lance.create_index(dataset, "v", "IVF_HNSW_SQ", m=7, ef_construction=33, max_level=3)
    graph = {"max_connections": 7, "construction_ef": 33, "max_level": 3}
    assert dataset.describe_indices()[0].details["hnsw"] == graph


@pytest.mark.slow
@pytest.mark.parametrize("index_type", ["IVF_FLAT", "IVF_HNSW_FLAT"])
def test_bits_are_indexed_by_hamming(write, tmp_path, index_type):
    bits = bits_of(clustered(3000, dim=64))
    null = np.arange(3000) % 10 == 0
    dataset = write(bits, null)
    report = aliquot_lance.create_index(dataset, "v", index_type, num_partitions=20)
    assert (report.model.metric, report.rows_left_out) == ("hamming", {"null": 300})
    assert report.partition_sizes.sum() == report.rows_indexed == 2700
    assert report.partition_sizes.min() > 0
    assert recall(dataset) > 0.97

    def cost(centroids):
        return (
            cdist(*(np.unpackbits(a, axis=1) for a in (bits, centroids)), "hamming").min(1).mean()
        )

    dataset.create_index("v", index_type, metric="hamming", num_partitions=20, replace=True)
    assert cost(report.model.centroids) <= 1.02 * cost(_host.centroids_of(dataset, "v_idx"))
    report.model.save(tmp_path / "model")
    again = aliquot_lance.create_index(
        dataset, "v", index_type, model=Model.load(tmp_path / "model"), replace=True
    )
    np.testing.assert_array_equal(again.partition_sizes, report.partition_sizes)


@pytest.mark.parametrize("kind", ["bits", "multivectors"])
def test_lances_writer_assigns_the_rows_that_it_takes_no_partitions_for(tmp_path, kind):
    vectors = clustered(600, dim=64)
    null = np.arange(300) % 10 == 0
    if kind == "bits":
        table = table_of(bits_of(vectors[:300]), null)
    else:
        table = multivectors(vectors, np.where(null, 0, 2), null)
    dataset = lance.write_dataset(table, tmp_path)
    report = aliquot_lance.create_index(dataset, "v", "IVF_FLAT", num_partitions=2, writer="lance")
    assert (report.rows_indexed, report.rows_left_out) == (270, {"null": 30})
    assert report.partition_sizes.sum() == (270 if kind == "bits" else 540)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "l2"}, "uint8 vectors, which Lance indexes by hamming, not l2"),
        ({"index_type": "IVF_PQ"}, "use IVF_FLAT or IVF_HNSW_FLAT, not IVF_PQ"),
    ],
)
def test_what_lance_cannot_do_with_bits_is_refused(write, options, message):
    with pytest.raises(aliquot.InvalidValueError, match=message):
        aliquot_lance.create_index(write(bits_of(clustered(300))), "v", **options)


@pytest.mark.slow
@pytest.mark.parametrize("index_type", ["IVF_PQ", "IVF_FLAT", "IVF_SQ", "IVF_RQ"])
def test_multivector_rows_are_found_by_any_usable_vector(tmp_path, index_type):
    lengths = np.tile([3, 0, 1, 8], 150)
    vectors = clustered(lengths.sum(), dim=32)
    vectors[0] = np.nan  # This is one of its row's three vectors.
    vectors[3] = 0  # This is the only vector of its row.
    table = multivectors(vectors, lengths, np.arange(600) == 5)
    dataset = lance.write_dataset(table, tmp_path, max_rows_per_file=250)
    with pytest.warns(aliquot.AliquotWarning) as caught:
        report = aliquot_lance.create_index(dataset, "v", index_type, **SHAPE)
    assert "1 vectors of 'v' are null, zero or not finite" in str(caught[1].message)
    assert report.rows_left_out == {"null": 150, "zero": 1}
    assert report.partition_sizes.sum() == sum(partition_sizes(dataset)) == len(vectors) - 2
    assert report.rows_indexed == 449
    assert indexed_ids(dataset, vectors[5:7]) == sorted({*np.flatnonzero(lengths)} - {2})
    assert recall(dataset, refine_factor=5) > 0.9
    with pytest.raises(ValueError, match="lists of float32 vectors, which Lance indexes by cosine"):
        aliquot_lance.train(dataset, "v", metric="l2")


@pytest.mark.parametrize("index_type", ["IVF_PQ", "IVF_FLAT", "IVF_SQ", "IVF_RQ"])
@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
@pytest.mark.parametrize("power", [-30, -15, -5, -2, 9, 15, 30])
def test_any_magnitude_gives_a_good_index_or_a_clear_error(write, index_type, metric, power):
    dataset = write(clustered(500, dim=32) * np.float32(10.0**power))
    cause = None
    try:
        aliquot_lance.create_index(dataset, "v", index_type, metric=metric, **SHAPE)
    except aliquot.InvalidValueError as error:
        cause = str(error)
    if cause is None:
        found = aliquot_lance.evaluate(dataset, "v", num_queries=10, nprobes=6, refine_factor=5)
        assert found.points[0].recall > 0.9
    else:
        assert abs(power) > 2
        assert "scale them" in cause or "usable vectors" in cause


@pytest.mark.parametrize("kind", ["floats", "bits"])
def test_a_build_on_a_gpu_is_as_good_and_reports_its_memory(write, gpu, kind):
    vectors = clustered(700, dim=16)
    dataset = write(vectors if kind == "floats" else bits_of(vectors), np.arange(700) % 9 == 0)
    options = {"num_partitions": 4, "sample_rate": 100, "replace": True}
    if kind == "floats":
        options |= {"metric": "cosine", "num_bits": 4}
    found = []
    for device in gpu, "cpu":
        index_type = "IVF_PQ" if kind == "floats" else "IVF_FLAT"
        report = aliquot_lance.create_index(dataset, "v", index_type, device=device, **options)
        assert bool(report.device_peak_bytes) == (device is gpu)
        dataset.insert(dataset.head(20))
        found.append(recall(dataset, device=device))
        dataset.delete("_rowid >= 700")
    assert found[0] == pytest.approx(found[1], abs=0.02)


def test_an_outlier_that_would_take_the_levels_of_sq_is_reported(write):
    vectors = clustered(600)
    vectors[7] *= 100
    with pytest.warns(aliquot.AliquotWarning, match=r"only \d of its 256 levels"):
        aliquot_lance.create_index(write(vectors), "v", "IVF_SQ")
    vectors[7] = 1e20
    with pytest.raises(aliquot.InvalidValueError, match="no levels for the rest"):
        aliquot_lance.create_index(write(vectors, name="worse"), "v", "IVF_SQ")
