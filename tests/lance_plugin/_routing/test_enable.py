import asyncio
import inspect
import subprocess
import sys

import lance
import lancedb
import numpy as np
import pytest
from lancedb.index import BTree, HnswSq, IvfFlat, IvfPq

import aliquot
import aliquot_lance
from aliquot_lance import _host
from test_failures import listening
from vector_data import clustered, indexed_ids, table_of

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
    assert (
        dataset.create_index(["V"], "ivf_pq", "i", "L2", False, 3.0, None, None, 4, x=1) is dataset
    )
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
