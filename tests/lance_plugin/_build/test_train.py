import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.cluster.vq import vq

import aliquot
import aliquot_lance
from aliquot_lance import Model
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.reader import VectorReader
from aliquot_lance._tables.row_filter import Population
from aliquot_lance._tables.sample_reader import SampleReader
from vector_data import clustered


@pytest.mark.slow
def test_the_model_depends_on_the_seed_and_not_on_threads_or_fragments(write, monkeypatch):
    vectors = clustered(90_000)
    one = write(vectors)
    many = write(vectors, name="many", max_rows_per_file=7001)

    def bits(dataset, threads, seed=3):
        monkeypatch.setenv("ALIQUOT_NUM_THREADS", threads)
        model = aliquot_lance.train(dataset, "v", num_partitions=120, seed=seed)
        return model.centroids.tobytes() + model.codebook.tobytes()

    assert bits(one, "1") == bits(one, "2") == bits(many, "7") != bits(one, "2", seed=4)
    assert one.version == 1


@pytest.mark.parametrize("sample_rate", [10, 2000])
def test_sorted_rows_are_sampled_fairly(write, sample_rate):
    vectors = np.random.default_rng(0).normal(size=(4000, 8)).astype(np.float32)
    vectors[2000:] += 100
    options = {"num_partitions": 2, "sample_rate": sample_rate}
    model = aliquot_lance.train(write(vectors), "v", "IVF_FLAT", **options)
    np.testing.assert_allclose(np.sort(model.centroids.mean(axis=1)), [0, 100], atol=0.5)


@pytest.mark.parametrize("sampler", ["chunked", "uniform", "bernoulli", lambda block: 0.5])
@pytest.mark.parametrize("nulls", ["95% at random", "95% together", "1%"])
def test_nulls_are_made_up_for_with_real_vectors(write, sampler, nulls):
    n = 40_000
    luck = np.arange(n) / n if "together" in nulls else np.random.default_rng(0).random(n)
    null = luck < (0.01 if nulls == "1%" else 0.95)
    vectors = np.where(null, 0, np.arange(1, n + 1)).astype(np.float32)[:, None]
    column = VectorColumn.find(write(vectors, null), "v")
    reader = VectorReader(column, aliquot.Registry.default().backend("cpu"), "l2")
    sampling = SampleReader(reader, Population(column.dataset), aliquot.rows.as_sampler(sampler), 0)
    values, row_ids = sampling.read(500)
    assert len(set(row_ids)) == 500
    np.testing.assert_array_equal(values[:, 0], row_ids + 1)
    assert stats.ks_2samp(row_ids.astype(int), np.flatnonzero(~null)).pvalue > 0.001


def test_a_sampler_decides_which_rows_train(write):
    vectors = clustered(2000)
    vectors[1000:] += 100
    recent = lambda block: np.arange(block.start, block.stop) >= 1000  # noqa: E731
    model = aliquot_lance.train(write(vectors), "v", "IVF_FLAT", num_partitions=4, sampler=recent)
    assert model.centroids.min() > 50


@pytest.mark.parametrize("index_type", ["IVF_PQ", "IVF_FLAT"])
def test_a_saved_model_loads_whole(write, tmp_path, index_type):
    model = aliquot_lance.train(write(clustered(300, dtype="f2")), "v", index_type, metric="dot")
    model.save(tmp_path / "model")
    np.testing.assert_equal(vars(Model.load(tmp_path / "model")), vars(model))
    assert {path.name for path in tmp_path.iterdir()} == {"data", "model"}


@pytest.mark.parametrize(
    ("file", "shaping"), [("model-v1.npz", None), ("model-v1-shaped.npz", (False, -0.25, 1.5))]
)
def test_a_model_of_format_1_loads(file, shaping):
    model = Model.load(Path(__file__).with_name(file))
    assert model._shaping == shaping
    assert model.metric == "cosine"
    np.testing.assert_array_equal(model.centroids, np.arange(12, dtype="f4").reshape(3, 4))
    np.testing.assert_array_equal(model.codebook, np.arange(64, dtype="f4").reshape(2, 16, 2))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"aliquot_lance_model": 2}, "version 2; upgrade aliquot"),
        ({"centroids": np.array([{}], object)}, "allow_pickle"),
        ({"centroids": np.full((3, 4), np.nan)}, "not finite"),
        ({"codebook": np.ones((3, 16, 2))}, "do not fit together"),
        (None, "not a zip file"),
    ],
)
def test_a_file_that_is_no_model_is_refused(tmp_path, change, message):
    path = tmp_path / "model.npz"
    good = Path(__file__).with_name("model-v1.npz")
    if change is None:
        path.write_bytes(good.read_bytes()[:-40])
    else:
        with np.load(good) as parts:
            np.savez(path, **{**parts, **change})
    with pytest.raises(aliquot.InvalidValueError, match=message):
        Model.load(path)


def test_a_filter_limits_the_sample_and_not_the_index(write):
    vectors = clustered(2000)
    vectors[1000:] += 3
    dataset = write(vectors)
    options = {"index_type": "IVF_FLAT", "num_partitions": 1, "filter": "id >= 1000"}
    report = aliquot_lance.create_index(dataset, "v", **options)
    np.testing.assert_allclose(report.model.centroids[0], vectors[1000:].mean(axis=0), atol=1e-4)
    assert (report.rows_sampled, report.rows_indexed) == (1000, 2000)
    assert report.sample_reads > 0
    assert report.sample_bytes >= vectors[1000:].nbytes
    with pytest.raises(ValueError, match="that pass the filter number 0"):
        aliquot_lance.train(dataset, "v", filter="id < 0")


def test_retraining_from_a_start_keeps_its_partitions_or_adds_to_them(write):
    first, second = (write(part, name=str(len(part))) for part in np.split(clustered(9000), [4000]))
    old = aliquot_lance.train(first, "v", num_partitions=20)
    new = aliquot_lance.train(second, "v", start=old, seed=1)
    assert 0 < np.median(np.linalg.norm(new.centroids - old.centroids, axis=1)) < 1
    grown = aliquot_lance.create_index(second, "v", start=old.centroids, num_partitions=45)
    assert (len(grown.partition_sizes), grown.partition_sizes.min() > 0) == (45, True)


@pytest.mark.slow
def test_a_sample_larger_than_the_memory_limit_trains_under_it(write, scratch):
    vectors = clustered(250_000, dim=64)
    dataset = write(vectors)
    options = {"num_partitions": 250, "sample_rate": 900}
    free = aliquot_lance.create_index(dataset, "v", **options)
    tracemalloc.start()
    limited = aliquot_lance.create_index(dataset, "v", replace=True, memory_limit="40MB", **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6 < limited.rows_sampled * 64 * 4
    assert (limited.rows_sampled, limited.rows_indexed) == (225_000, 250_000)
    errors = [vq(vectors[::10], each.model.centroids)[1].mean() for each in (limited, free)]
    assert errors[0] < 1.02 * errors[1]
    assert not list(scratch.iterdir())


def test_a_model_or_its_file_brings_its_kind_of_index(write, tmp_path):
    dataset = write(clustered(600))
    shape = {"num_sub_vectors": 8, "num_bits": 4}
    path = tmp_path / "m.npz"
    aliquot_lance.train(dataset, "v", metric="cosine", **shape).save(path)
    again = aliquot_lance.train(dataset, "v", start=path)
    assert (again.index_type, again.metric, again.codebook.shape) == (
        "IVF_PQ",
        "cosine",
        (8, 16, 2),
    )
    plain = aliquot_lance.train(dataset, "v", "IVF_SQ", start=again)
    assert aliquot_lance.create_index(dataset, "v", model=plain).index_type == "IVF_SQ"
