"""Builds under `enable`, which must behave as Lance's and LanceDB's own do."""

import asyncio
import contextlib
import inspect
import subprocess
import sys
import threading
import warnings

import lance
import lancedb
import numpy as np
import pytest
from lancedb.index import BTree, HnswSq, IvfFlat, IvfPq, IvfRq

import aliquot
import aliquot_lance
from aliquot_lance import _host
from test_failures import files, listening
from vector_data import bits_of, clustered, indexed_ids, table_of

STOCK = lance.LanceDataset.create_index, lancedb.table.AsyncTable.create_index


def methods():
    return lance.LanceDataset.create_index, lancedb.table.AsyncTable.create_index


@pytest.fixture
def heard():
    """The phases that ran while the hosts were routed."""
    phases = set()
    with aliquot_lance.enable(registry=listening(lambda event: phases.add(event.phase)), seed=3):
        yield phases
    assert methods() == STOCK


@pytest.mark.slow
def test_nothing_is_patched_on_import():
    code = (
        "import lance; stock = lance.LanceDataset.create_index;"
        "from aliquot_lance import enable; assert lance.LanceDataset.create_index is stock"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_enabling_nests_and_is_undone():
    aliquot_lance.enable()
    with pytest.raises(ZeroDivisionError), aliquot_lance.enable(seed=1):
        _ = 1 / 0
    assert methods()[0] is not STOCK[0]
    assert list(map(inspect.signature, methods())) == list(map(inspect.signature, STOCK))
    aliquot_lance.disable()
    aliquot_lance.disable()
    assert methods() == STOCK


@pytest.mark.parametrize("bad", [{"sed": 1}, {"sampler": "mvs"}, {"memory_limit": "lots"}])
def test_a_bad_default_is_refused_at_once(bad):
    with pytest.raises(aliquot.AliquotError):
        aliquot_lance.enable(**bad)
    assert methods() == STOCK


def test_the_stock_call_builds_our_model_and_returns_the_dataset(write, heard):
    vectors = clustered(900)
    dataset = write(vectors)
    assert dataset.create_index(["V"], "ivf_pq", "i", "L2", False, 3, None, None, 4, x=1) is dataset
    assert {"cluster", "encode"} <= heard
    model = aliquot_lance.train(dataset, "v", num_partitions=3, num_sub_vectors=4, seed=3)
    np.testing.assert_array_equal(_host.centroids_of(dataset, "i"), model.centroids)
    assert indexed_ids(dataset, vectors[0]) == list(range(900))


@pytest.mark.parametrize("options", [{"ivf_centroids": clustered(2)}, {"train": False}])
def test_what_is_not_ours_goes_to_lance(write, heard, options):
    dataset = write(clustered(300))
    dataset.create_index("v", "IVF_FLAT", **options)
    dataset.create_scalar_index("id", "BTREE")
    assert len(dataset.describe_indices()) == 2
    assert heard == set()


def test_what_we_refuse_gets_lances_answer(write, heard):
    dataset = write(clustered(100))
    with pytest.raises(KeyError, match="not found in schema"):
        dataset.create_index("w", "IVF_FLAT")
    with pytest.raises(NotImplementedError):
        dataset.create_index("v", "BTREE")
    with pytest.warns(aliquot.AliquotWarning, match="without aliquot: .* at least 256 rows") as w:
        dataset.create_index("v", "IVF_PQ", num_sub_vectors=2)
    assert w[0].filename == __file__
    assert heard == set()


@pytest.mark.parametrize(
    ("config", "index_type"),
    [
        (None, "IVF_PQ"),
        (IvfPq(distance_type="cosine", num_partitions=3, num_bits=4, num_sub_vectors=4), "IVF_PQ"),
        (IvfFlat(target_partition_size=200), "IVF_FLAT"),
        (HnswSq(m=9), "IVF_HNSW_SQ"),
    ],
)
def test_a_lancedb_table_gets_the_index_that_it_asked_for(tmp_path, heard, config, index_type):
    database = lancedb.connect(tmp_path)
    data = table_of(clustered(900, dim=32))
    ours, theirs = (database.create_table(name, data) for name in ("ours", "theirs"))
    assert ours.create_index("v", config=config) is None
    assert "cluster" in heard
    aliquot_lance.disable()
    theirs.create_index("v", config=config)
    assert ours.index_stats("v_idx") == theirs.index_stats("v_idx")
    assert ours.index_stats("v_idx").index_type == index_type
    facts = [t.to_lance().describe_indices()[0].details for t in (ours, theirs)]
    for key in "metric_type", "compression", "hnsw":
        assert facts[0].get(key) == facts[1].get(key)
    assert ours.search(data["v"][7].as_py()).refine_factor(20).to_list()[0]["id"] == 7


def test_lancedbs_older_and_async_spellings_are_routed(tmp_path, heard):
    table = lancedb.connect(tmp_path).create_table("t", table_of(clustered(600)))
    with pytest.warns(DeprecationWarning, match="deprecated"):
        table.create_index("cosine", 2, 4, "v")
    assert "cluster" in heard
    heard.clear()

    async def build():
        table = await (await lancedb.connect_async(tmp_path)).open_table("t")
        await table.create_index("v", config=IvfFlat())
        return (await table.index_stats("v_idx")).index_type

    assert asyncio.run(build()) == "IVF_FLAT"
    assert "cluster" in heard


def test_lancedb_keeps_what_is_its_own(tmp_path, heard):
    data = table_of(clustered(600))
    lancedb.connect("memory://").create_table("t", data).create_index("v", config=IvfFlat())
    table = lancedb.connect(tmp_path).create_table("t", data)
    table.create_index("id", config=BTree())
    table.checkout(1)
    with pytest.raises(ValueError, match="specific version is checked out"):
        table.create_index("v", config=IvfFlat())
    assert not heard


def test_an_option_that_the_host_would_ignore_is_never_dropped(write):
    dataset = write(clustered(600))
    with aliquot_lance.enable(memory_limit="1MB"), pytest.raises(ValueError, match="at least"):
        dataset.create_index("v", "IVF_FLAT")
    assert not dataset.describe_indices()


def outcomes(call):
    """Return what a call gives or raises, and its warnings, without `enable` and with it."""
    found = []
    for name in "stock", "routed":
        routing = aliquot_lance.enable() if name == "routed" else contextlib.nullcontext()
        with routing, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            warnings.simplefilter("ignore", aliquot.AliquotWarning)
            try:
                dataset = call(name)
                (index,) = dataset.describe_indices()
                kind = [index.details.get(key) for key in ("metric_type", "compression", "hnsw")]
                result = (
                    index.name,
                    index.index_type,
                    kind,
                    len(_host.centroids_of(dataset, index.name)),
                )
            except Exception as error:
                result = type(error)
        found.append((result, [each.category for each in caught]))
    return found


@pytest.mark.parametrize(
    "options",
    [
        {"index_type": "IVF_PQ"},
        {"index_type": "IVF_PQ", "num_sub_vectors": 4, "num_bits": 4},
        {"index_type": "IVF_RQ", "metric": "Euclidean"},
        {"index_type": "IVF_HNSW_SQ", "m": None},
        {"index_type": "IVF_HNSW_SQ", "m": 2},
        {"num_sub_vectors": 5},
        {"metric": None},
        {"num_partitions": np.int64(2)},
        {"num_partitions": 2.0},
        {"index_cache_size": 9},
        {"target_partition_size": 100},
        {"streaming_sample_rate": 0},
        {"storage_options": 3},
        {"replace": "yes"},
    ],
    ids=str,
)
def test_a_call_of_lance_has_the_same_outcome_when_it_is_routed(write, options):
    def call(name):
        return write(clustered(400), name=name).create_index(
            "v", **{"index_type": "IVF_FLAT"} | options
        )

    stock, routed = outcomes(call)
    assert stock == routed


@pytest.mark.parametrize(
    ("dim", "options"),
    [
        *((dim, {"config": IvfPq(num_bits=4)}) for dim in (7, 10, 16, 24, 32)),
        (16, {"config": IvfRq()}),
        (16, {"config": IvfPq(num_bits=None)}),
        (16, {"config": IvfFlat("euclidean")}),
        (16, {"config": IvfFlat(), "wait_timeout": 5}),
        (16, {"config": HnswSq(num_partitions=2)}),
        (0, {"config": IvfFlat()}),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_call_of_lancedb_has_the_same_outcome_when_it_is_routed(tmp_path, dim, options):
    def call(name):
        vectors = clustered(400, dim=dim) if dim else bits_of(clustered(400))
        table = lancedb.connect(tmp_path).create_table(name, table_of(vectors))
        assert table.create_index("v", **options) is None
        return table.to_lance()

    stock, routed = outcomes(call)
    assert stock == routed


def test_a_cancelled_build_commits_nothing_and_leaves_no_file(tmp_path):
    dataset = lancedb.connect(tmp_path).create_table("t", table_of(clustered(900))).to_lance()
    before = files(dataset)
    writing = threading.Event()
    cancelled = threading.Event()

    def pause(event):
        if (event.phase, event.kind) == ("write", "progress"):
            writing.set()
            cancelled.wait(30)

    async def cancel():
        table = await (await lancedb.connect_async(tmp_path)).open_table("t")
        task = asyncio.ensure_future(table.create_index("v", config=IvfFlat()))
        await asyncio.to_thread(writing.wait, 30)
        task.cancel()
        await asyncio.sleep(0.05)
        cancelled.set()
        await task

    with aliquot_lance.enable(registry=listening(pause)), pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())
    assert files(dataset) == before


def test_a_branch_gets_its_own_index_and_a_namespace_is_left_alone(tmp_path, heard, caplog):
    managed = lancedb.connect_namespace("dir", {"root": str(tmp_path / "managed")})
    for name in "ab":
        managed.create_table(name, table_of(clustered(300))).create_index("v", config=IvfFlat())
    assert not heard
    vectors = clustered(300)
    table = lancedb.connect(tmp_path / "db").create_table("t", table_of(vectors))
    branch = table.branches.create("trial")
    for _ in range(2):
        branch.create_index("v", config=IvfFlat())
    assert "write" in heard
    assert indexed_ids(branch.to_lance(), vectors[0]) == list(range(300))
    assert not table.list_indices()
    assert caplog.messages == [
        "aliquot leaves LanceDB's create_index alone, because a namespace manages the table",
        "aliquot builds the IVF_FLAT indexes of LanceDB's create_index",
    ]


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (clustered(2000), {"index_type": "IVF_PQ", "num_sub_vectors": 2, "num_partitions": 256}),
        (clustered(40), {"num_partitions": 50}),
        (clustered(5).repeat(200, axis=0), {"num_partitions": 300}),
        (clustered(5).repeat(200, axis=0), {"num_partitions": 8}),
        (clustered(400) * 4e-6, {"metric": "dot"}),
    ],
    ids=["few rows for PQ", "few rows", "few distinct rows", "some distinct rows", "short rows"],
)
def test_awkward_rows_have_the_same_outcome_when_the_call_is_routed(write, rows, options):
    stock, routed = outcomes(
        lambda name: write(rows, name=name).create_index(
            "v", **{"index_type": "IVF_FLAT"} | options
        )
    )
    assert stock == routed


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_a_routed_index_records_what_lances_would(write, heard, metric):
    options = {"metric": metric, "num_sub_vectors": 4, "max_iters": 3, "sample_rate": 99}
    vectors = clustered(900)
    ours = write(vectors).create_index("v", "IVF_PQ", num_partitions=3, **options)
    theirs = write(vectors, name="theirs")
    theirs.create_index(
        "v", "IVF_PQ", ivf_centroids=ours.centroids(column="v"), num_partitions=3, **options
    )
    hints = [each.describe_indices()[0].details["runtime_hints"] for each in (ours, theirs)]
    assert hints[0].items() >= hints[1].items() >= {("lance.ivf.max_iters", "3")}
    losses = [each.stats.index_stats("v_idx")["indices"][0]["loss"] for each in (ours, theirs)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_a_progress_callback_hears_of_lances_own_stages(write):
    def stages(name):
        events = []
        options = {"num_sub_vectors": 4, "num_partitions": 2, "progress_callback": events.append}
        write(clustered(600), name=name).create_index("v", "IVF_PQ", **options)
        assert all(0 <= (event.fraction or 0) <= 1 for event in events)
        return [(e.event, e.stage, e.total, e.unit) for e in events if e.event != "progress"]

    with aliquot_lance.enable():
        routed = stages("routed")
    assert routed == stages("stock")


def test_a_compaction_during_a_build_is_the_conflict_that_each_host_raises(tmp_path):
    table = lancedb.connect(tmp_path).create_table("t", table_of(clustered(300)))
    uri = table.uri

    def compact(event):
        if (event.phase, event.kind) == ("write", "start"):
            lance.dataset(uri).optimize.compact_files()

    with aliquot_lance.enable(registry=listening(compact)):
        table.add(table_of(clustered(300)))
        with pytest.raises(RuntimeError, match="Retryable commit conflict"):
            table.create_index("v", config=IvfFlat())
        dataset = lance.dataset(uri)
        dataset.insert(table_of(clustered(300)))
        with pytest.raises(lance.commit.CommitConflictError) as caught:
            dataset.create_index("v", "IVF_FLAT")
    assert caught.value.retryable


def test_a_table_that_another_writer_has_appended_to_is_taken_over(tmp_path, heard):
    table = lancedb.connect(tmp_path).create_table("t", table_of(clustered(600)))
    lance.dataset(table.uri).insert(table_of(clustered(1)))
    table.create_index("v", config=IvfFlat())
    stats = table.index_stats("v_idx")
    assert "write" in heard
    assert stats.num_indexed_rows == 600
    assert stats.num_unindexed_rows == 1


def test_a_job_runs_beside_the_caller_and_can_fail_or_be_cancelled(tmp_path):
    table = lancedb.connect(tmp_path).create_table("t", table_of(clustered(600)))
    may_go_on = threading.Event()
    faults = []

    def wait(event):
        if event.phase == "encode" and may_go_on.wait(30) and faults:
            raise faults.pop()

    with aliquot_lance.enable(registry=listening(wait)):
        job = table.create_index_async("v", config=IvfFlat())
        assert job.status() == "running"
        threading.Timer(0.2, may_go_on.set).start()
        job.cancel()
        with pytest.raises(lancedb.exceptions.JobCancelledError):
            job.wait()
        faults.append(OSError("the disk is gone"))
        with pytest.raises(lancedb.exceptions.JobFailedError, match="the disk is gone"):
            table.create_index_async("v", config=IvfFlat()).wait()
        assert not table.list_indices()
        job = table.create_index_async("v", config=IvfFlat())
        job.wait()
    assert job.status() == "finished"
    assert job.lifecycle_state() == "succeeded"
    assert "finished" in repr(job)
    assert table.index_stats("v_idx").num_indexed_rows == 600


def test_queries_are_trained_for_where_they_have_the_columns_width(write, caplog):
    queries = clustered(2048, seed=1)
    wide = write(clustered(2500))
    narrow = write(clustered(300, dim=8), name="narrow")
    with aliquot_lance.enable(queries=queries):
        for dataset in wide, narrow:
            dataset.create_index("v", "IVF_FLAT", num_partitions=8)
    model = aliquot_lance.train(wide, "v", "IVF_FLAT", num_partitions=8, queries=queries)
    np.testing.assert_array_equal(_host.centroids_of(wide, "v_idx"), model.centroids)
    assert "does not train 'v' for the queries, which have 16 floats" in caplog.text
