"""`update_index` and `retrain`."""

from functools import partial

import lance
import lancedb
import numpy as np
import pytest

import aliquot
import aliquot_lance
from aliquot_lance._segments.read import read_spec
from test_failures import files, listening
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

VECTORS = clustered(2400, dim=32)
TABLE = table_of(VECTORS)


def shape(index_type):
    """Return the options for a small index of this type."""
    if index_type.endswith("PQ"):
        return {"num_partitions": 4, "num_sub_vectors": 16}
    return {"num_partitions": 4}


def index_of(dataset):
    return dataset.describe_indices()[0]


def evaluated(dataset, num_queries=100, **options):
    return aliquot_lance.evaluate(dataset, "v", num_queries=num_queries, nprobes=99, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("builder", "metric"), [("lance", "l2"), ("aliquot", "dot"), ("lance", "cosine")]
)
@pytest.mark.parametrize("index_type", INDEX_TYPES)
def test_new_rows_are_indexed_with_the_model_that_there_is(write, index_type, builder, metric):
    dataset = write(VECTORS[:2000])
    options = {"metric": metric, **shape(index_type)}
    build = lance.LanceDataset.create_index if builder == "lance" else aliquot_lance.create_index
    build(dataset, "v", index_type, **options)
    recall = partial(batch_recall, dataset, VECTORS[::24], metric, nprobes=99)
    before = recall()
    details = index_of(dataset).details
    dataset.insert(TABLE[2000:])
    assert evaluated(dataset, 5).verdict == "update"

    update = aliquot_lance.update_index(dataset, "v")
    assert update.rows_added == 400
    assert update.rows_merged == 0
    assert update.num_segments == 2
    assert update.why_retrain is None
    assert update.why_lance_wrote is None
    assert indexed_ids(dataset, VECTORS[0]) == list(range(2400))
    index = index_of(dataset)
    old, new = (vars(read_spec(dataset, index, segment)) for segment in index.segments)
    np.testing.assert_equal(old, new)
    assert evaluated(dataset, 5).verdict == "fine"
    assert index.details == details
    assert recall() > before - 0.04  # noise from only 100 queries, on a changed table

    dataset.optimize.optimize_indices(num_indices_to_merge=2)
    assert indexed_ids(dataset, VECTORS[0]) == list(range(2400))


@pytest.mark.parametrize("index_type", ["IVF_PQ", "IVF_SQ", "IVF_RQ"])
def test_an_updated_index_answers_as_a_whole_build_with_its_model_does(write, index_type):
    vectors = np.clip(VECTORS, -5, 5)  # so that SQ finds one range
    parts = write(vectors[:2000], name="parts")
    whole = write(vectors, name="whole")
    model = aliquot_lance.create_index(parts, "v", index_type, **shape(index_type)).model
    aliquot_lance.create_index(whole, "v", model=model)
    parts.insert(table_of(vectors)[2000:])
    aliquot_lance.update_index(parts, "v")
    nearest = {"column": "v", "q": vectors[2100], "k": 2400, "nprobes": 4}
    found = [
        each.to_table(["id", "_distance"], nearest=nearest).sort_by("id") for each in (parts, whole)
    ]
    np.testing.assert_allclose(found[0]["_distance"], found[1]["_distance"], rtol=0.01, atol=1)


@pytest.mark.parametrize("stable", [False, True])
def test_many_updates_keep_few_segments_and_write_little_again(write, stable):
    dataset = write(VECTORS[:1500], enable_stable_row_ids=stable)
    merged = 0
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT", num_partitions=4)
    for start in range(1500, 2100, 30):
        dataset.insert(TABLE[start : start + 30])
        dataset.delete(f"id = {start - 10}")
        dataset.update({"id": "id"}, f"id = {start - 20}")
        update = aliquot_lance.update_index(dataset, "v")
        assert update.num_segments <= 5
        merged += update.rows_merged
    assert merged < 4 * 600
    assert indexed_ids(dataset, VECTORS[0]) == sorted(dataset.to_table(["id"])["id"].to_pylist())
    idle = aliquot_lance.update_index(dataset, "v")
    assert idle.rows_added == 0
    assert idle.version == update.version


def test_the_segments_that_lance_has_piled_up_are_merged(write):
    dataset = write(VECTORS[:1500])
    dataset.create_index("v", "IVF_FLAT", num_partitions=2)
    for start in range(1500, 1600, 10):
        dataset.insert(TABLE[start : start + 10])
        dataset.optimize.optimize_indices(num_indices_to_merge=0)
    assert evaluated(dataset).verdict == "update"
    assert aliquot_lance.update_index(dataset, "v").num_segments == 2
    assert indexed_ids(dataset, VECTORS[0]) == list(range(1600))


def test_new_rows_without_vectors_and_segments_without_rows(write):
    dataset = write(VECTORS[:900])
    aliquot_lance.create_index(dataset, "v", "IVF_HNSW_SQ")
    dataset.insert(table_of(VECTORS, np.ones(2400, bool))[900:950])
    assert aliquot_lance.update_index(dataset, "v").rows_left_out == {"null": 50}
    assert indexed_ids(dataset, VECTORS[0]) == list(range(900))
    dataset.delete("id < 900")
    dataset.insert(TABLE[1000:1400])
    assert aliquot_lance.update_index(dataset, "v").num_segments == 1
    assert indexed_ids(dataset, VECTORS[0]) == list(range(1000, 1400))


@pytest.mark.parametrize(
    ("table", "metric"),
    [
        (table_of(bits_of(clustered(900, dim=64))), "hamming"),
        (table_of(VECTORS[:900].astype("f2")), "cosine"),
        (multivectors(VECTORS[:1800], [2] * 900), "cosine"),
    ],
)
def test_every_kind_of_column_is_updated_and_retrained(tmp_path, table, metric):
    handle = lancedb.connect(tmp_path).create_table("t", table[:700])
    aliquot_lance.create_index(handle, "v", "IVF_FLAT", metric=metric, num_partitions=7)
    handle.add(table[700:])
    aliquot_lance.update_index(handle, "v")
    assert handle.index_stats("v_idx").num_unindexed_rows == 0
    assert len(aliquot_lance.retrain(handle, "v").partition_sizes) == 9


def test_drift_is_warned_of_before_the_commit(write):
    dataset = write(VECTORS)
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT", num_partitions=20)
    dataset.insert(table_of(VECTORS[:800] + 3))
    before = files(dataset)
    with pytest.raises(aliquot.AliquotWarning, match="retrain would be better"):
        aliquot_lance.update_index(dataset, "v")
    assert files(dataset) == before
    with pytest.warns(aliquot.AliquotWarning) as caught:
        assert "times as far" in str(aliquot_lance.update_index(dataset, "v"))
    assert caught[0].filename == __file__


def test_an_interrupt_leaves_everything_as_it_was(write, scratch):
    dataset = write(VECTORS[:2000])
    aliquot_lance.create_index(dataset, "v", "IVF_SQ")
    dataset.insert(TABLE[2000:])
    before = files(dataset)

    def interrupt(event):
        if (event.phase, event.kind) == ("write", "progress"):
            raise KeyboardInterrupt

    for call in aliquot_lance.update_index, aliquot_lance.retrain:
        with pytest.raises(KeyboardInterrupt):
            call(dataset, "v", registry=listening(interrupt))
        assert files(dataset) == before
        assert [*scratch.iterdir()] == []


def test_lance_updates_what_aliquot_cannot_read():
    dataset = lance.write_dataset(TABLE[:2000], "memory://updated")
    dataset.create_index("v", "IVF_SQ")
    dataset.insert(TABLE[2000:])
    assert "memory" in aliquot_lance.update_index(dataset, "v").why_lance_wrote
    assert indexed_ids(dataset, VECTORS[0]) == list(range(2400))


def test_lance_spoils_pq_under_dot_which_is_warned_of_and_found(write):
    dataset = write(VECTORS[:2000])
    with pytest.warns(aliquot.AliquotWarning, match="wrong codes.*update_index"):
        aliquot_lance.create_index(dataset, "v", metric="dot", **shape("PQ"))
    before = evaluated(dataset).points[0].recall
    dataset.insert(TABLE[2000:])
    dataset.optimize.optimize_indices()
    spoilt = evaluated(dataset)
    assert spoilt.points[0].recall < before - 0.2, "Lance is mended: see `appends_wrong_codes`"
    assert spoilt.verdict == "retrain"
    assert "wrong codes" in spoilt.reason
    aliquot_lance.retrain(dataset, "v")
    assert evaluated(dataset).verdict == "fine"


@pytest.mark.parametrize(
    ("index_type", "options"),
    [
        ("IVF_PQ", {"num_sub_vectors": 8, "num_bits": 4}),
        ("IVF_SQ", {}),
        ("IVF_HNSW_RQ", {"num_bits": 3, "m": 7, "ef_construction": 40}),
    ],
)
def test_retraining_keeps_the_kind_and_follows_the_size(write, index_type, options):
    dataset = write(VECTORS[:600])
    dataset.create_index("v", index_type, "mine", "cosine", num_partitions=2, **options)
    details = lances_details(dataset)
    dataset.insert(TABLE[600:])
    assert "would now have 8 partitions" in evaluated(dataset).reason
    version = dataset.version
    served = set()
    registry = listening(lambda event: served.add(lance.dataset(dataset.uri).version))
    with pytest.warns(aliquot.AliquotWarning, match="go from 2 to 8, so the same nprobes"):
        aliquot_lance.retrain(dataset, "v", registry=registry)
    assert min(served) == version
    assert dataset.version == version + 1
    assert index_of(dataset).index_type == index_type
    assert lances_details(dataset) == details
    assert len(partition_sizes(dataset, "mine")) == 8
    assert len(aliquot_lance.retrain(dataset, "v", num_partitions=5).partition_sizes) == 5


@pytest.mark.parametrize("call", [aliquot_lance.update_index, aliquot_lance.retrain])
def test_a_stale_table_is_brought_up_to_date_and_one_checked_out_is_refused(tmp_path, call):
    table = lancedb.connect(tmp_path).create_table("t", table_of(clustered(600)))
    aliquot_lance.create_index(table, "v", "IVF_FLAT")
    lancedb.connect(tmp_path).open_table("t").add(table_of(clustered(50)))
    call(table, "v")
    assert table.index_stats("v_idx").num_indexed_rows == 650
    table.checkout(table.version)
    with pytest.raises(aliquot.InvalidValueError, match="checked out"):
        call(table, "v")
    with aliquot_lance.enable(), pytest.raises(ValueError, match="cannot be modified"):
        table.create_index("v", config=lancedb.index.IvfFlat())


def test_a_table_in_memory_is_refused():
    table = lancedb.connect("memory://").create_table("t", table_of(clustered(600)))
    with pytest.raises(aliquot.InvalidValueError, match="in memory"):
        aliquot_lance.update_index(table, "v")


def test_a_lone_partition_stays_so_while_it_is_of_a_usual_size(write):
    dataset = write(clustered(500))
    aliquot_lance.create_index(dataset, "v", "IVF_SQ", num_partitions=1)
    dataset.insert(table_of(clustered(2500)))
    assert len(aliquot_lance.retrain(dataset, "v").partition_sizes) == 1


def test_the_index_must_be_there_and_be_the_only_one_or_named(write):
    dataset = write(VECTORS[:300])
    for call in aliquot_lance.update_index, aliquot_lance.retrain:
        with pytest.raises(aliquot.InvalidValueError, match="'v' has no index to"):
            call(dataset, "v")
    for name in "a", "b":
        dataset.create_index("v", "IVF_FLAT", name)
    with pytest.raises(aliquot.InvalidValueError, match="indexes a, b: give name="):
        aliquot_lance.update_index(dataset, "v")
    assert aliquot_lance.retrain(dataset, "v", name="b").name == "b"


def test_a_segment_of_another_model_keeps_its_rows_and_their_recall(write):
    dataset = write(VECTORS[:2000], max_rows_per_file=1700)
    options = {"name": "v_idx", "num_partitions": 1, "num_sub_vectors": 8}
    parts = [
        dataset.create_index_uncommitted("v", "IVF_PQ", fragment_ids=[id], **options)
        for id in (0, 1)
    ]
    dataset.commit_existing_index_segments("v_idx", "v", parts)
    dataset.insert(TABLE[2000:])
    update = aliquot_lance.update_index(dataset, "v")
    assert update.rows_added == 400
    assert update.rows_merged == 0
    assert {part.uuid for part in parts} < {segment.uuid for segment in index_of(dataset).segments}


def test_rows_are_added_to_lances_index_with_the_codes_that_lance_builds_with(write):
    dataset = write(VECTORS[:600]).create_index("v", "IVF_PQ", metric="dot", num_sub_vectors=16)
    nearest = {"column": "v", "q": VECTORS[0], "k": 600}
    before = dataset.to_table(["id", "_distance"], nearest=nearest).sort_by("id")
    dataset.insert(TABLE[600:1200])
    assert aliquot_lance.update_index(dataset, "v").rows_merged == 600
    after = dataset.to_table(["id", "_distance"], "id < 600", nearest=nearest, prefilter=True)
    same = np.isclose(before["_distance"], after.sort_by("id")["_distance"], atol=1e-3)
    assert same.mean() > 0.98


def test_an_index_that_was_never_trained_is_trained_by_retrain(write):
    dataset = write(VECTORS[:10]).create_index(
        "v", "IVF_PQ", None, "cosine", num_sub_vectors=4, train=False
    )
    dataset.insert(TABLE[10:])
    report = aliquot_lance.retrain(dataset, "v")
    assert report.rows_indexed == 2400
    assert report.model.metric == "cosine"
    assert len(report.model.codebook) == 4


def test_the_need_for_queries_outlasts_upkeep(write):
    dataset = write(VECTORS[:2200], max_rows_per_file=1100)
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT", num_partitions=4, queries=VECTORS + 1)
    dataset.optimize.compact_files()
    dataset.insert(TABLE[2200:])
    aliquot_lance.update_index(dataset, "v")
    with pytest.raises(aliquot.InvalidValueError, match="give them again as queries="):
        aliquot_lance.retrain(dataset, "v")
