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
    dataset = write(vectors := clustered(900))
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
    assert (len(dataset.describe_indices()), heard) == (2, set())


def test_what_we_refuse_gets_lances_answer(write, heard):
    dataset = write(clustered(100))
    with pytest.raises(KeyError, match="not found in schema"):
        dataset.create_index("w", "IVF_FLAT")
    with pytest.raises(NotImplementedError):
        dataset.create_index("v", "BTREE")
    with pytest.warns(aliquot.AliquotWarning, match="without aliquot: .* at least 256 rows") as w:
        dataset.create_index("v", "IVF_PQ", num_sub_vectors=2)
    assert (w[0].filename, heard) == (__file__, set())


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
    database, data = lancedb.connect(tmp_path), table_of(clustered(900, dim=32))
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
                (index,) = (dataset := call(name)).describe_indices()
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
    before, writing, cancelled = files(dataset), threading.Event(), threading.Event()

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
    table = lancedb.connect(tmp_path / "db").create_table("t", table_of(vectors := clustered(300)))
    branch = table.branches.create("trial")
    for _ in range(2):
        branch.create_index("v", config=IvfFlat())
    assert "write" in heard
    assert indexed_ids(branch.to_lance(), vectors[0]) == list(range(300))
    assert not table.list_indices()
    assert caplog.messages == [
        "aliquot leaves LanceDB's create_index alone where a namespace manages the table",
        "aliquot builds the IVF_FLAT indexes of LanceDB's create_index",
    ]
