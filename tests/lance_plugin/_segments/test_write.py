"""aliquot's own segments, beside those that Lance writes from the same model."""

import subprocess
import sys

import lance
import numpy as np
import pytest
from lance.file import LanceFileReader

import aliquot
import aliquot_lance
from aliquot_lance._build import memory
from aliquot_lance._build.sq_range import sq_range
from aliquot_lance._segments import graph, messages, spill
from aliquot_lance._segments.store import segment_path
from damage import full_disk
from test_failures import files, listening
from vector_data import INDEX_TYPES, batch_recall, clustered, indexed_ids, partition_sizes, search


def stored(dataset, name="auxiliary.idx"):
    """Return the rows of one file of the dataset's one index."""
    folder = segment_path(dataset, dataset.describe_indices()[0].segments[0].uuid)
    return LanceFileReader(f"{dataset.uri}/{folder}/{name}").read_all().to_table()


def values(column):
    return np.array(column.to_pylist(), float)


@pytest.mark.parametrize("metric", ["l2", "dot"])
@pytest.mark.parametrize(
    ("index_type", "bits"),
    [("IVF_FLAT", None), ("IVF_SQ", 8), ("IVF_PQ", 8), ("IVF_PQ", 4)]
    + [("IVF_RQ", bits) for bits in range(1, 10)],
)
def test_the_codes_are_lances_own(write, metric, index_type, bits):
    vectors = clustered(600, dim=72)
    dataset = write(vectors)
    tables = []
    errors = []
    true = 1 - vectors @ vectors[0] if metric == "dot" else ((vectors - vectors[0]) ** 2).sum(1)
    options = {"metric": metric, "num_bits": bits, "ivf_centroids": vectors[:3], "replace": True}
    for writer in "auto", "lance":
        report = aliquot_lance.create_index(dataset, "v", index_type, writer=writer, **options)
        assert bool(report.why_lance_wrote) == (writer == "lance")
        found = search(dataset, vectors[0], 600, 3)
        tables.append(stored(dataset))
        errors.append(np.std(found["_distance"].to_numpy() - true[found["id"].to_numpy()]))
    assert tables[0].schema.equals(tables[1].schema)
    for name in tables[0].column_names[:5]:  # RQ's further bits depend on a search for a scale
        assert np.isclose(*(values(table[name]) for table in tables), 1e-3, 1e-3).mean() > 0.995
    assert errors[0] <= 1.15 * errors[1] + 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_a_graph_is_as_good_as_lances_at_a_small_ef(write, metric):
    vectors = clustered(9300, dim=48)
    recalls = []
    dataset = write(vectors[300:])
    queries = vectors[:300]
    for writer in "auto", "lance":
        options = {"metric": metric, "m": 6, "writer": writer, "replace": True}
        report = aliquot_lance.create_index(dataset, "v", "IVF_HNSW_FLAT", **options)
        assert bool(report.why_lance_wrote) == (writer == "lance")
        recalls.append(batch_recall(dataset, queries, metric, nprobes=1, ef=20))
    assert recalls[1] < 0.97
    assert recalls[0] > recalls[1] - 0.02


@pytest.mark.slow
@pytest.mark.parametrize("index_type", INDEX_TYPES)
def test_the_files_are_the_same_with_any_threads_and_spills(write, monkeypatch, index_type):
    dataset = write(clustered(3000, dim=32), max_rows_per_file=700)
    found = []
    for threads in "1", "3":
        monkeypatch.setenv("ALIQUOT_NUM_THREADS", threads)
        aliquot_lance.create_index(dataset, "v", index_type, num_partitions=5, replace=True)
        found.append([stored(dataset), stored(dataset, "index.idx")])
        monkeypatch.setattr(memory, "_MOST_HELD", 20_000)
        monkeypatch.setattr(memory, "_PIECE", 3000)
    assert all(a.equals(b, check_metadata=True) for a, b in zip(*found, strict=True))


@pytest.mark.parametrize("index_type", INDEX_TYPES)
def test_empty_partitions_duplicates_and_zeros_lose_no_row(write, index_type):
    vectors = clustered(700, dim=16)
    vectors[100:400] = vectors[0]
    vectors[400:650] = 0
    centroids = np.stack(
        [vectors[0] + 500, vectors[0], vectors[0] - 500, vectors[1], vectors[1] + 500]
    )
    dataset = write(vectors)
    dataset.delete("id = 3")
    aliquot_lance.create_index(dataset, "v", index_type, ivf_centroids=centroids)
    assert partition_sizes(dataset)[::2] == [0, 0, 0]
    assert indexed_ids(dataset, vectors[5]) == [0, 1, 2, *range(4, 700)]


def test_an_index_on_a_branch_is_in_the_branchs_folder(write):
    vectors = clustered(300)
    dataset = write(vectors)
    branch = dataset.create_branch("trial/a")
    aliquot_lance.create_index(branch, "v", "IVF_HNSW_SQ")
    again = dataset.checkout_version(("trial/a", None))  # whose URI is not the branch's own
    assert indexed_ids(again, vectors[0]) == list(range(300))
    aliquot_lance.create_index(again, "v", "IVF_RQ", replace=True)
    assert not lance.dataset(dataset.uri).describe_indices()
    assert indexed_ids(again, vectors[0]) == list(range(300))


def test_lance_writes_what_aliquot_cannot_and_the_report_says_so(write):
    vectors = clustered(300)
    dataset = write(vectors)

    def reason(on=dataset, **options):
        report = aliquot_lance.create_index(on, "v", "IVF_SQ", replace=True, **options)
        assert indexed_ids(on, vectors[0]) == list(range(300))
        assert ("writer      Lance, because" in str(report)) == bool(report.why_lance_wrote)
        return report.why_lance_wrote

    assert reason() is None
    assert reason(writer="lance") == "writer='lance' is given"
    assert reason(progress_callback=lambda _: None) is None
    assert reason(prefetch_distance=3) == "prefetch_distance= is given"
    assert "memory" in reason(lance.write_dataset(dataset.to_table(), "memory://t"))


def with_first_changed(change):
    """Return a `graph.batches_of` that applies `change` to a graph's lowest level."""
    honest = graph.batches_of
    return lambda levels: honest([change(levels[0]), *levels[1:]])


READ = spill.Spill.read
LAYOUT = messages.layout


def read_with_halved_ids(rows, name, start, stop):
    column = READ(rows, name, start, stop)
    return column // 2 if name == "_rowid" else column


# For a phrase of each of the check's errors, the arguments of `setattr` that cause that fault.
FAULTS = {
    "each row once": (spill.Spill, "read", read_with_halved_ids),
    "other sizes": (messages, "layout", lambda sizes, **rest: LAYOUT(sizes[::-1], **rest)),
    "offsets do not fit": (messages, "layout", lambda sizes, **rest: LAYOUT(sizes + 1, **rest)),
    "leads outside": (
        graph,
        "batches_of",
        with_first_changed(lambda level: level._replace(neighbors=level.neighbors + 1)),
    ),
    "misplaced": (
        graph,
        "batches_of",
        with_first_changed(lambda level: level._replace(nodes=level.nodes[::-1].copy())),
    ),
    "levels do not fit": (
        graph,
        "batches_of",
        with_first_changed(
            lambda level: level._replace(nodes=level.nodes[1:], offsets=level.offsets[1:])
        ),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_segment_that_is_wrong_is_not_committed(write, monkeypatch, fault):
    dataset = write(clustered(500))
    before = files(dataset)
    monkeypatch.setattr(*FAULTS[fault])
    with pytest.raises(aliquot.AliquotError, match=f"{fault}.* not committed"):
        aliquot_lance.create_index(dataset, "v", "IVF_HNSW_SQ", num_partitions=2)
    assert files(dataset) == before


@pytest.mark.parametrize("index_type", ["IVF_FLAT", "IVF_HNSW_SQ"])
def test_a_full_disk_or_ctrl_c_amid_the_write_leaves_no_file(write, index_type):
    dataset = write(clustered(3000))
    before = files(dataset)
    with full_disk(100_000), pytest.raises(aliquot.StorageError, match="_indices"):
        aliquot_lance.create_index(dataset, "v", index_type)
    assert files(dataset) == before

    def interrupt(event):
        if (event.phase, event.kind) == ("write", "progress"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        aliquot_lance.create_index(dataset, "v", index_type, registry=listening(interrupt))
    assert (files(dataset), dataset.latest_version) == (before, 1)


def test_a_graph_that_cannot_fit_is_refused_before_the_work_with_what_would_fit(write):
    dataset = write(clustered(40_000))
    heard = []
    options = {"memory_limit": "45MB", "registry": listening(heard.append)}
    with pytest.raises(
        ValueError, match=r"40,000 rows .* at least \d+MB, or about num_partitions=5"
    ):
        aliquot_lance.create_index(dataset, "v", "IVF_HNSW_SQ", **options)
    assert not heard
    aliquot_lance.create_index(dataset, "v", "IVF_HNSW_SQ", num_partitions=5, **options)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("index_type", "partitions"), [("IVF_FLAT", 50), ("IVF_HNSW_SQ", 6)])
def test_the_memory_limit_holds_to_the_commit(write, index_type, partitions):
    code = """if True:
        import re, sys, aliquot_lance
        from pathlib import Path
        def megabytes(field):
            status = Path("/proc/self/status").read_text()
            return int(re.search(field + r":\\s*(\\d+)", status)[1]) / 977
        small, large, kind, k = sys.argv[1:]
        aliquot_lance.create_index(small, "v", kind)
        aliquot_lance.create_index(small, "v", kind, num_partitions=2, replace=True)
        Path("/proc/self/clear_refs").write_text("5")
        before = megabytes("VmRSS")
        aliquot_lance.create_index(large, "v", kind, num_partitions=int(k), memory_limit="150MB")
        print(megabytes("VmHWM") - before)"""
    tables = (write(clustered(n, dim=256), name=str(n)).uri for n in (9000, 200_000))
    added = subprocess.check_output(
        [sys.executable, "-c", code, *tables, index_type, str(partitions)]
    )
    assert float(added) < 150


@pytest.mark.parametrize("rest", [1, 0])
def test_sq_does_not_clip_a_rare_group_into_one_point(write, rest):
    vectors = np.random.default_rng(0).normal(size=(30_000, 16)).astype("f4")
    vectors[:25] = vectors[:25] + 20
    vectors[25:] = rest * vectors[25:]
    dataset = write(vectors)
    aliquot_lance.create_index(dataset, "v", "IVF_SQ", num_partitions=1)
    assert aliquot_lance.evaluate(dataset, "v", vectors[:25]).points[0].recall > 0.9


def test_sq_clips_the_ends_of_a_long_tail():
    cpu = aliquot.Registry.default().backend("cpu")
    vectors = np.random.default_rng(0).laplace(size=(20_000, 64)).astype("f4")
    assert np.ptp(sq_range(vectors, "l2", cpu)) < 0.85 * np.ptp(vectors)
    assert sq_range(vectors, "dot", cpu) == (vectors.min(), vectors.max())


@pytest.mark.slow
def test_a_search_finds_its_way_between_tight_clusters(write):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(400, 64))[rng.integers(400, size=20_600)]
    queries, vectors = np.split(
        (vectors + 0.1 * rng.normal(size=vectors.shape)).astype("f4"), [600]
    )
    dataset = write(vectors)
    aliquot_lance.create_index(dataset, "v", "IVF_HNSW_FLAT")
    distances = [search(dataset, query, 1, 1, ef=20)["_distance"][0].as_py() for query in queries]
    assert np.mean(np.less(distances, 9)) > 0.99
