import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import lance
import numpy as np
import pytest

import aliquot
import aliquot_lance
from aliquot_lance._build import memory
from damage import full_disk, opens_whole_or_not_at_all
from vector_data import clustered, indexed_ids


def listening(listen):
    """Return a registry that passes each event of a build to `listen`."""

    class Listener:
        @aliquot.hookimpl
        def aliquot_on_event(self, event):
            listen(event)

    return aliquot.Registry(Listener())


def files(dataset):
    """Return the path of everything in the dataset's folder."""
    return sorted(Path(dataset.uri).rglob("*"))


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"column": "w"}, ValueError, "no column 'w'; its vector columns are 'v'"),
        ({"column": "id"}, TypeError, "'id' .* int64.* vector columns are 'v'"),
        ({"index_type": "BTREE"}, ValueError, "'BTREE'; choose from IVF_PQ, IVF_FLAT"),
        ({"metric": "l1"}, ValueError, "'l1'; choose from l2, cosine, dot, hamming"),
        ({"metric": "hamming"}, ValueError, "float32 vectors, and hamming needs bits"),
        ({"index_type": "IVF_SQ", "num_bits": 4}, ValueError, "must be 8 for IVF_SQ"),
        ({"index_type": "IVF_RQ", "num_bits": 10}, ValueError, "from 1 to 9 for IVF_RQ"),
        ({"filter": "no > 1"}, ValueError, "bad filter"),
        ({"memory_limit": "1MB"}, ValueError, "memory_limit must be at least 36MB"),
        ({"start": np.ones((3, 16)), "num_partitions": 2}, ValueError, "start has 3 centroids"),
        ({"num_sub_vectors": 5}, ValueError, "choose from 1, 2, 4, 8, 16, not 5"),
        ({"num_sub_vectors": 1, "num_bits": 4}, ValueError, "be even; choose from 2, 4, 8, 16"),
        ({"num_bits": 6}, ValueError, "num_bits must be 8 or 4"),
        ({"num_partitions": 0}, ValueError, "num_partitions must be at least 1"),
        ({"num_partitions": 2.5}, TypeError, "num_partitions must be a whole number"),
        ({"num_partitions": 101, "num_bits": 4}, ValueError, "101 needs .* the dataset has 100"),
        ({}, ValueError, "at least 256 rows, but the dataset has 100; use num_bits=4.* IVF_FLAT"),
        ({"num_partition": 2}, TypeError, "did you mean 'num_partitions'"),
        ({"sampler": "best"}, ValueError, "unknown sampler 'best'; choose from"),
        ({"accelerator": "mps"}, ValueError, "unknown device 'mps'"),
        ({"fragment_ids": [0]}, ValueError, "for fragment_ids, call the dataset's own"),
        ({"index_file_version": "Legacy"}, ValueError, "must be V3"),
        ({"ivf_centroids": "a"}, TypeError, "ivf_centroids must be an array"),
        ({"num_bits": 4, "name": "n", "index_uuid": "../data"}, ValueError, "must be a UUID"),
        ({"train": False}, ValueError, "for train=False"),
        ({"ivf_centroids": np.ones((2, 3))}, ValueError, r"shape \(2, 16\), not \(2, 3\)"),
        ({"ivf_centroids": np.full((2, 16), np.nan)}, ValueError, "not finite"),
        ({"index_type": "IVF_FLAT"}, ValueError, "'v_idx' exists; pass replace=True"),
        ({"num_bits": 4, "name": "id_idx", "replace": True}, ValueError, "belongs to column 'id'"),
        ({"dataset": "/no/such.lance"}, ValueError, "cannot open a Lance dataset at '/no/such"),
        ({"dataset": np.ones(3)}, TypeError, "must be a LanceDataset"),
    ],
)
def test_a_mistake_is_refused_before_any_work(write, arguments, kind, message):
    dataset = write(clustered(100))
    heard = []
    dataset.create_index("v", "IVF_FLAT", num_partitions=1)
    dataset.create_scalar_index("id", "BTREE")
    call = {"dataset": dataset, "column": "v", "registry": listening(heard.append), **arguments}
    with pytest.raises(aliquot.AliquotError, match=message) as caught:
        aliquot_lance.create_index(**call)
    assert isinstance(caught.value, kind)
    assert not heard


@pytest.mark.parametrize("usable", [0, 100])
def test_too_few_usable_vectors_are_an_error(write, usable):
    dataset = write(clustered(1000), np.arange(1000) >= usable)
    with pytest.raises(ValueError, match=f"at least 256 rows, but the usable .* {usable};"):
        aliquot_lance.create_index(dataset, "v")


@pytest.fixture
def interruptible():
    """Handle Ctrl-C as in a terminal: a shell's background jobs are started ignoring it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("index_type", ["IVF_PQ", "IVF_FLAT"])
@pytest.mark.parametrize("moment", ["sample", "cluster", "encode", "write", "inside Lance"])
def test_ctrl_c_leaves_everything_as_it_was(write, scratch, index_type, moment):
    vectors = clustered(2000)
    dataset = write(vectors)
    dataset.create_index("v", "IVF_FLAT", num_partitions=2)
    before = files(dataset)
    sent = []

    def interrupt_once(now):
        if now and not sent:
            sent.append(True)
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        aliquot_lance.create_index(
            dataset,
            "v",
            index_type,
            replace=True,
            registry=listening(lambda event: interrupt_once(event.phase == moment)),
            progress_callback=interrupt_once if moment == "inside Lance" else None,
            writer="lance" if moment == "inside Lance" else None,
        )
    assert files(dataset) == before
    assert not list(scratch.iterdir())
    assert indexed_ids(lance.dataset(dataset.uri), vectors[0]) == list(range(2000))


def test_a_commit_whose_answer_is_lost_keeps_its_files(write, monkeypatch):
    vectors = clustered(600)
    dataset = write(vectors)
    commit = lance.LanceDataset.commit_existing_index_segments

    def time_out(*arguments):
        raise TimeoutError

    def commit_and_lose_the_store(self, *arguments):
        commit(lance.dataset(self.uri), *arguments)
        patch.setattr(lance.LanceDataset, "checkout_latest", time_out)
        time_out()

    with monkeypatch.context() as patch:
        patch.setattr(lance.LanceDataset, commit.__name__, commit_and_lose_the_store)
        with pytest.raises(TimeoutError):
            aliquot_lance.create_index(dataset, "v", "IVF_FLAT")
    assert indexed_ids(lance.dataset(dataset.uri), vectors[0]) == list(range(600))


def test_a_commit_that_fails_leaves_no_files(write, scratch):
    dataset = write(clustered(600))
    after = []

    def overwrite(event):
        if (event.phase, event.kind) == ("write", "start"):
            after.extend(files(write(clustered(10), mode="overwrite")))

    with pytest.raises(aliquot.AliquotError, match="a later write conflicts"):
        aliquot_lance.create_index(dataset, "v", registry=listening(overwrite))
    assert [file for file in files(dataset) if file.suffix != ".txn"] == [
        file for file in after if file.suffix != ".txn"
    ]
    assert not list(scratch.iterdir())


def test_writes_that_land_during_a_build_are_kept(write):
    vectors = clustered(700)
    dataset = write(vectors[:600])

    def change(event):
        if (event.phase, event.kind) == ("encode", "start"):
            dataset.delete("id = 5")
            write(vectors[600:], mode="append")

    aliquot_lance.create_index(dataset, "v", registry=listening(change))
    assert indexed_ids(dataset, vectors[0]) == [*range(5), *range(6, 600)]
    assert dataset.stats.index_stats("v_idx")["num_unindexed_rows"] == 100


def test_the_id_of_an_older_index_is_refused_however_it_is_spelt(write):
    dataset = write(clustered(300))
    aliquot_lance.create_index(dataset, "v")
    older = dataset.describe_indices()[0].segments[0].uuid
    aliquot_lance.create_index(dataset, "v", replace=True)
    with pytest.raises(ValueError, match="is in use"):
        aliquot_lance.create_index(dataset, "v", replace=True, index_uuid=older.upper())


def test_a_sampler_that_has_no_more_rows_to_give_is_not_asked_for_ever(write):
    dataset = write(clustered(200_000, dim=4), null=np.arange(200_000) < 10)

    def first_rows(block):
        return np.arange(block.start, block.stop) < 500

    report = aliquot_lance.create_index(
        dataset, "v", "IVF_FLAT", num_partitions=2, sampler=first_rows
    )
    assert (report.rows_sampled, report.rows_indexed) == (490, 199_990)


@pytest.mark.slow
def test_a_damaged_model_is_the_same_or_an_error(tmp_path):
    parts = {"centroids": np.ones((1, 1), "f2"), "codebook": np.ones((1, 16, 1), "f2")}
    path = tmp_path / "m.npz"
    aliquot_lance.Model(index_type="IVF_PQ", metric="l2", **parts).save(path)

    def load(data):
        path.write_bytes(data)
        return pickle.dumps(vars(aliquot_lance.Model.load(path)))

    opens_whole_or_not_at_all(path.read_bytes(), load)


def test_a_temporary_directory_that_is_missing_or_full_is_named(write, scratch, monkeypatch):
    dataset = write(clustered(9000))
    before = files(dataset)
    with full_disk(5000), pytest.raises(aliquot.StorageError, match="scratch"):
        aliquot_lance.create_index(dataset, "v", writer="lance")
    monkeypatch.setattr(memory, "_MOST_HELD", 50_000)
    with full_disk(5000), pytest.raises(aliquot.StorageError, match="scratch"):
        aliquot_lance.create_index(dataset, "v")
    scratch.rmdir()
    with pytest.raises(aliquot.StorageError, match="scratch"):
        aliquot_lance.create_index(dataset, "v", registry=listening(lambda _: pytest.fail("began")))
    assert files(dataset) == before


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="there, a process is ended outright")
def test_sigterm_ends_the_command_as_ctrl_c_does(write, scratch):
    code = """if True:
        import os, signal, sys, aliquot, aliquot._cli
        class Listener:
            @aliquot.hookimpl
            def aliquot_on_event(self, event):
                if (event.phase, event.kind) == ("encode", "progress"):
                    os.kill(os.getpid(), signal.SIGTERM)
        sys.exit(aliquot._cli.main(["index", sys.argv[1], "v"], aliquot.Registry(Listener())))"""
    dataset = write(clustered(900))
    before = files(dataset)
    environment = {**os.environ, "TMPDIR": str(scratch)}
    status = subprocess.call([sys.executable, "-c", code, dataset.uri], env=environment)
    assert (status, files(dataset), [*scratch.iterdir()]) == (143, before, [])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it has no locks on folders")
def test_a_later_build_removes_what_a_killed_one_left_and_spares_a_live_one(write, scratch):
    code = """if True:
        import sys, aliquot, aliquot_lance
        from aliquot_lance._build import memory
        memory._MOST_HELD = 20_000
        class Listener:
            @aliquot.hookimpl
            def aliquot_on_event(self, event):
                if (event.phase, event.kind) == ("write", "end"):
                    print(flush=True)
                    input()
        registry = aliquot.Registry(Listener())
        aliquot_lance.create_index(sys.argv[1], "v", "IVF_FLAT", registry=registry)"""
    dataset = write(clustered(900))
    other = write(clustered(300), name="other")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = {**os.environ, "TMPDIR": str(scratch)}

    def leftovers():
        used = {segment.uuid for index in dataset.describe_indices() for segment in index.segments}
        unused = {folder.name for folder in Path(dataset.uri).glob("_indices/*")} - used
        return len(unused), len([*scratch.glob("*/flat")])

    with subprocess.Popen(
        [sys.executable, "-c", code, dataset.uri], env=environment, **pipes
    ) as run:
        run.stdout.readline()
        aliquot_lance.create_index(dataset, "v", "IVF_FLAT", "first")
        assert leftovers() == (1, 1)
        run.kill()
    aliquot_lance.create_index(other, "v", "IVF_FLAT")
    assert leftovers() == (1, 0)
    aliquot_lance.create_index(dataset, "v", "IVF_FLAT", "second")
    assert (leftovers(), [*scratch.iterdir()]) == ((0, 0), [])
