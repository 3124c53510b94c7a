"""`optimize_indices` and `optimize` under `enable`, as a table grows and changes."""

import asyncio
from datetime import timedelta

import lance
import lancedb
import numpy as np
import pytest
from lancedb.index import FTS, IvfPq

import aliquot
import aliquot_lance
from test_failures import listening
from vector_data import (
    INDEX_TYPES,
    batch_recall,
    bits_of,
    clustered,
    indexed_ids,
    multivectors,
    table_of,
)

VECTORS = clustered(4000, dim=32)
QUERIES = VECTORS[-300:]


@pytest.fixture
def heard():
    """The phase of each event that was sent while the hosts were routed."""
    phases = []
    with aliquot_lance.enable(registry=listening(lambda event: phases.append(event.phase))):
        yield phases


def rows(start, stop, vectors=VECTORS):
    return table_of(vectors)[start:stop]


def segments(dataset, name="v_idx"):
    """Return the number of rows in each segment of an index, and the number in none."""
    stats = lance.dataset(dataset.uri).stats.index_stats(name)
    return stats["num_indexed_rows_per_delta"], stats["num_unindexed_rows"]


def live_through(dataset, optimize, vectors, cycles):
    """Append, delete, upsert and optimize."""
    for cycle in range(cycles):
        start = 1500 + 50 * cycle
        dataset.checkout_latest()
        dataset.insert(rows(start, start + 50, vectors))
        dataset.delete(f"id % 60 = {cycle}")
        changed = rows(2600 + 20 * cycle, 2620 + 20 * cycle, vectors)
        changed = changed.set_column(0, "id", [np.arange(20) * 71 + cycle])
        upsert = dataset.merge_insert("id").when_matched_update_all().when_not_matched_insert_all()
        upsert.execute(changed)
        optimize(cycle)
    dataset.checkout_latest()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("index_type", "metric"),
    [
        *((kind, metric) for kind in INDEX_TYPES for metric in ("l2", "cosine", "dot")),
        ("IVF_FLAT", "hamming"),
    ],
)
def test_twenty_cycles_lose_no_row_and_next_to_no_recall(
    tmp_path, write, heard, index_type, metric
):
    vectors = bits_of(clustered(4000, dim=64)) if metric == "hamming" else VECTORS
    dataset = write(vectors[:1500])
    options = {"metric": metric, "num_partitions": 4, "replace": True}
    if index_type.endswith("PQ"):
        options["num_sub_vectors"] = 16
    dataset.create_index("v", index_type, **options)

    def optimize(cycle):
        if cycle % 5 == 4:
            dataset.optimize.compact_files()
        heard.clear()
        dataset.optimize.optimize_indices()
        assert "encode" in heard
        assert "cluster" not in heard

    live_through(dataset, optimize, vectors, 20)
    assert len(segments(dataset)[0]) <= 8
    assert indexed_ids(dataset, vectors[0]) == sorted(dataset.to_table(["id"])["id"].to_pylist())
    if metric != "hamming":  # Under hamming every partition is probed, and FLAT loses nothing.
        lived = batch_recall(dataset, QUERIES, metric)
        in_order = dataset.to_table().sort_by("id")  # an upsert stores its rows in any order
        fresh = lance.write_dataset(in_order, tmp_path / "fresh")
        fresh.create_index("v", index_type, **options)
        assert lived > batch_recall(fresh, QUERIES, metric) - 0.03  # noise from only 300 queries


@pytest.mark.parametrize("partitions", [4, 30])  # with 30, LanceDB joins the small ones
def test_lancedbs_optimize_keeps_the_recall_of_pq_under_dot(tmp_path, heard, partitions):
    table = lancedb.connect(tmp_path).create_table("t", rows(0, 1500))
    with pytest.warns(match="wrong codes"):
        aliquot_lance.create_index(
            table, "v", "IVF_PQ", None, "dot", False, partitions, num_sub_vectors=16
        )
    dataset = lance.dataset(table.uri)
    before = batch_recall(dataset, QUERIES, "dot")
    built = dataset.version
    live_through(dataset, lambda cycle: table.optimize(), VECTORS, 3)
    assert table.index_stats("v_idx").num_unindexed_rows == 0
    for version in range(built, dataset.version + 1):  # a reader may open any of these
        assert batch_recall(dataset.checkout_version(version), QUERIES, "dot") > before - 0.03


@pytest.mark.filterwarnings("ignore:optimize.cleanup_older_than=0")
def test_an_optimize_that_is_done_in_steps_does_all_that_lancedbs_does(tmp_path):
    async def outcome(name):
        connection = await lancedb.connect_async(tmp_path)
        table = await connection.create_table(name, rows(0, 600).append_column("text", [words]))
        await table.create_index("v", config=IvfPq("dot", num_sub_vectors=4))
        await table.create_index("text", config=FTS())
        await table.tags.create("kept", 1)
        for _ in range(2):
            await table.add(rows(600, 1200).append_column("text", [words]))
        first = await table.optimize()
        options = {"target_rows_per_fragment": 5000, "io_buffer_size": 1 << 24}
        stats = await table.optimize(cleanup_older_than=timedelta(0), compaction_options=options)
        with pytest.raises(ValueError, match="Invalid compaction option: foo"):
            await table.optimize(compaction_options={"foo": 1})
        with pytest.raises(TypeError, match="in place of an async table"):
            aliquot_lance.evaluate(table, "v")
        return (
            [(await table.index_stats(f"{each}_idx")).num_indexed_rows for each in ("v", "text")],
            await (await table.search("w7", query_type="fts")).limit(99).to_arrow(),
            len((await table.to_lance()).get_fragments()) < 3,
            (await table.list_versions())[0]["version"],
            first.compaction.fragments_added < first.compaction.fragments_removed,
            min(stats.prune.old_versions_removed, stats.prune.bytes_removed) > 0,
        )

    words = [f"w{number % 50}" for number in range(600)]
    with aliquot_lance.enable():
        indexed, found, *rest = asyncio.run(outcome("routed"))
    stock_indexed, stock_found, *stock_rest = asyncio.run(outcome("stock"))
    assert indexed == stock_indexed
    assert len(found) == len(stock_found)
    assert rest == stock_rest
    assert indexed == [1800, 1800]
    assert len(found) == 36


def test_rows_that_arrive_during_lancedbs_optimize_get_right_codes_too(tmp_path):
    table = lancedb.connect(tmp_path).create_table("t", rows(0, 1500))
    arrivals = []

    def append(event):
        if arrivals and (event.phase, event.kind) == ("write", "start"):
            lance.dataset(uri).insert(arrivals.pop())

    uri = table.uri
    with aliquot_lance.enable(registry=listening(append)):
        table.create_index("v", config=IvfPq("dot", num_sub_vectors=16))
        before = batch_recall(table.to_lance(), QUERIES, "dot")
        table.add(rows(1500, 1600))
        arrivals.append(rows(1600, 1900))
        table.optimize()
        assert batch_recall(table.to_lance(), QUERIES, "dot") > before - 0.03
        table.optimize()
    assert table.index_stats("v_idx").num_indexed_rows == 1900
    assert batch_recall(table.to_lance(), QUERIES, "dot") > before - 0.03


def test_the_arguments_of_optimize_indices_do_as_in_lance(write):
    def history(name):
        dataset = write(VECTORS[:2000], name=name)
        dataset.create_index("v", "IVF_FLAT", num_partitions=2)
        dataset.create_scalar_index("id", "BTREE")
        for options in (
            {"num_indices_to_merge": 0},
            {"num_indices_to_merge": 0, "index_names": ["v_idx"]},
            {"index_names": ["id_idx"]},
            {"num_indices_to_merge": 2},
            {"retrain": True},
        ):
            dataset.insert(rows(0, 100))
            dataset.optimize.optimize_indices(**options)
            yield (
                segments(dataset),
                segments(dataset, "id_idx")[1],
                dataset.latest_version - dataset.version,
            )

    with aliquot_lance.enable():
        routed = list(history("routed"))
    assert routed == list(history("stock"))


def test_the_partitions_follow_a_table_that_grows_or_shrinks_fourfold(write, heard):
    dataset = write(VECTORS[:600]).create_index("v", "IVF_SQ", num_partitions=3)
    dataset.insert(rows(600, 3000))
    dataset.optimize.optimize_indices()
    assert len(dataset.centroids(column="v")) == 15
    dataset.delete("id >= 400")
    dataset.optimize.optimize_indices()
    assert len(dataset.centroids(column="v")) == 2


def test_an_index_that_is_not_trained_waits_for_enough_rows(write, heard):
    dataset = write(VECTORS[:100]).create_index("v", "IVF_PQ", num_sub_vectors=4, train=False)
    dataset.optimize.optimize_indices()
    assert segments(dataset)[1] == 100
    dataset.insert(rows(100, 600))
    dataset.optimize.optimize_indices()
    assert segments(dataset) == ([600], 0)
    assert "codebook" in heard


def test_the_partitions_of_multivectors_stay_while_the_table_does(tmp_path, heard):
    dataset = lance.write_dataset(multivectors(clustered(18_000), [12] * 1500), tmp_path)
    dataset.create_index("v", "IVF_FLAT", metric="cosine", target_partition_size=500)
    aliquot_lance.retrain(dataset, "v")
    heard.clear()
    dataset.optimize.optimize_indices()
    assert len(dataset.centroids(column="v")) == 3
    assert heard == []


def test_pq_under_dot_keeps_its_recall_where_only_lance_can_write(heard):
    dataset = lance.write_dataset(rows(0, 1500), "memory://upkeep")
    dataset.create_index("v", "IVF_PQ", metric="dot", num_partitions=4, num_sub_vectors=16)
    before = batch_recall(dataset, QUERIES, "dot")
    dataset.insert(rows(1500, 1900))
    dataset.optimize.optimize_indices()
    assert dataset.describe_indices()[0].num_rows_indexed == 1900
    assert batch_recall(dataset, QUERIES, "dot") > before - 0.03


def test_rows_that_neither_side_can_encode_stay_out_of_the_index_and_are_found(heard):
    dataset = lance.write_dataset(rows(0, 1500), "memory://refused")
    options = {"metric": "dot", "num_partitions": 4, "num_sub_vectors": 16}
    dataset.create_index("v", "IVF_PQ", queries=VECTORS, **options)  # retraining will need them
    before = batch_recall(dataset, QUERIES, "dot")
    dataset.insert(rows(1500, 1900))
    with pytest.warns(aliquot.AliquotWarning, match="new rows stay out of 'v_idx'") as caught:
        dataset.optimize.optimize_indices()
    assert caught[0].filename == __file__
    assert dataset.describe_indices()[0].num_rows_indexed == 1500
    assert batch_recall(dataset, QUERIES, "dot") > before - 0.03


@pytest.mark.parametrize("work", ["an update", "retraining", "retraining to avoid wrong codes"])
def test_a_warning_during_optimize_indices_points_to_the_users_line(tmp_path, heard, work):
    # Only Lance can write the index of a dataset in memory, so there aliquot cannot add the rows.
    uri = "memory://warned" if work == "retraining to avoid wrong codes" else tmp_path
    dataset = lance.write_dataset(rows(0, 1500), uri)
    dataset.create_index("v", "IVF_PQ", metric="dot", num_partitions=4, num_sub_vectors=16)
    vectors = VECTORS.copy()
    vectors[1500] = np.nan
    dataset.insert(rows(1500, 1600, vectors))
    with pytest.warns(aliquot.AliquotWarning, match="not finite") as caught:
        dataset.optimize.optimize_indices(retrain=work == "retraining")
    assert {warning.filename for warning in caught} == {__file__}
