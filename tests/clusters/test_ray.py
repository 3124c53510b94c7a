import contextlib
import importlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import aliquot
import aliquot.testing
from aliquot._plumbing import Engine
from vector_data import INDEX_TYPES, bits_of, clustered, indexed_ids, multivectors, search, table_of

lance = pytest.importorskip("lance")

import aliquot_lance  # noqa: E402
from aliquot_lance._build import ray as on_ray  # noqa: E402
from aliquot_lance._segments.store import committed_segments  # noqa: E402

pytestmark = pytest.mark.usefixtures("ray")

VECTORS = clustered(3000)


@pytest.fixture
def dataset(tmp_path):
    return lance.write_dataset(table_of(VECTORS), tmp_path / "d.lance", max_rows_per_file=700)


def build(dataset, *arguments, **options):
    options = {"num_partitions": 8, "sample_rate": 100, "engine": "ray", **options}
    return aliquot_lance.create_index(dataset, "v", *arguments, **options)


def folders(dataset):
    return {path.parent.name for path in Path(dataset.uri).glob("_indices/*/*")}


@pytest.mark.parametrize("index_type", INDEX_TYPES)
def test_workers_build_what_one_machine_does(dataset, index_type):
    dataset.delete("id % 7 = 0")
    version, found = dataset.version, []
    for engine in "ray", None:
        report = build(dataset, index_type, engine=engine, replace=True)
        recall = aliquot_lance.evaluate(dataset, "v", VECTORS[:700:7], nprobes=3).points[0].recall
        found.append((report, recall, len(dataset.describe_indices()[0].segments)))
    (ours, recall, segments), (expected, expected_recall, _) = found
    np.testing.assert_equal(vars(ours.model), vars(expected.model))
    np.testing.assert_array_equal(ours.partition_sizes, expected.partition_sizes)
    assert (ours.version, segments, ours.rows_indexed) == (version + 1, 2, 2571)
    assert ours.sample_reads > 0
    assert recall >= expected_recall - (
        0.005 if index_type in ("IVF_PQ", "IVF_FLAT", "IVF_RQ") else 0.03
    )


@pytest.mark.parametrize("index_type", ["IVF_PQ", "IVF_SQ", "IVF_RQ"])
def test_the_segments_take_appends_compaction_and_merging(dataset, index_type):
    build(dataset, index_type)
    more = table_of(clustered(100, seed=1)).set_column(0, "id", [np.arange(3000, 3100)])
    dataset = lance.write_dataset(more, dataset.uri, mode="append")
    dataset.optimize.optimize_indices()
    dataset.optimize.compact_files()
    dataset.optimize.optimize_indices(num_indices_to_merge=9)
    assert len(dataset.describe_indices()[0].segments) == 1
    assert indexed_ids(dataset, VECTORS[0]) == list(range(3100))
    assert search(dataset, VECTORS[2999], 1, 8, refine_factor=50)["id"].to_pylist() == [2999]


def test_a_worker_whose_rows_are_all_null_and_other_columns_work(tmp_path):
    tables = {
        "IVF_PQ": table_of(VECTORS, np.arange(3000) < 1500),
        "IVF_FLAT": table_of(bits_of(VECTORS)),
        "IVF_SQ": multivectors(VECTORS, [2] * 1500),
    }
    for (index_type, table), indexed in zip(tables.items(), (1500, 3000, 1500), strict=True):
        options = {"max_rows_per_file": 750, "enable_stable_row_ids": True}
        report = build(lance.write_dataset(table, tmp_path / index_type, **options), index_type)
        assert report.rows_indexed == indexed
    assert indexed_ids(lance.dataset(tmp_path / "IVF_PQ"), VECTORS[0]) == list(range(1500, 3000))


def troubled(monkeypatch, trouble):
    """Have `trouble` befall the second worker, once it has written its segment."""

    def write_shard(*arguments):
        done = importlib.import_module("aliquot_lance._build.ray")._write_shard(*arguments)
        if arguments[-1].first_row:
            trouble()
        return done

    monkeypatch.setattr(on_ray, "_write_shard", write_shard)


def test_a_killed_worker_is_retried_and_no_row_is_lost_or_doubled(dataset, tmp_path, monkeypatch):
    def die_once(mark=tmp_path / "died"):
        if not mark.exists():
            mark.touch()
            os.kill(os.getpid(), 9)

    troubled(monkeypatch, die_once)
    assert build(dataset).rows_indexed == 3000
    assert (tmp_path / "died").exists()
    assert indexed_ids(dataset, VECTORS[0]) == list(range(3000))
    assert folders(dataset) == committed_segments(dataset)


@pytest.mark.parametrize(
    ("trouble", "error"),
    [(lambda: 1 / 0, ZeroDivisionError), (lambda: os.kill(os.getpid(), 9), aliquot.AliquotError)],
)
def test_a_failed_build_commits_nothing_and_leaves_nothing(dataset, monkeypatch, trouble, error):
    troubled(monkeypatch, trouble)
    with pytest.raises(error):
        build(dataset)
    assert (dataset.latest_version, folders(dataset)) == (1, set())


def test_what_cannot_go_to_a_worker_is_refused(dataset):
    for options in {"progress_callback": print}, {"device": aliquot.backends.Backend()}:
        with pytest.raises(aliquot.InvalidValueError, match="cannot go with engine"):
            build(dataset, **options)
    with pytest.raises(aliquot.InvalidValueError, match="unknown engine"):
        build(dataset, engine="spark")
    with pytest.raises(aliquot.InvalidTypeError, match="files or a Lance dataset"):
        aliquot.sketch(VECTORS, engine="ray")


def test_a_task_asks_for_a_gpu_where_the_cluster_has_some(ray, monkeypatch):
    nodes = [{"CPU": 64.0}, {"CPU": 32.0, "GPU": 4.0}, {"CPU": 12.0, "GPU": 1.0}]
    monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": True, "Resources": n} for n in nodes])
    assert [Engine("ray", gpus=gpus).workers for gpus in (True, False)] == [5, 8]


def test_the_command_line_joins_the_cluster(dataset):
    command = [sys.executable, "-m", "aliquot", "index", dataset.uri, "v", "--ray", "--json"]
    assert json.loads(subprocess.check_output(command))["rows_indexed"] == 3000
    assert len(lance.dataset(dataset.uri).describe_indices()[0].segments) == 2


WRITERS = {
    "parquet": pq.write_table,
    "csv": pyarrow.csv.write_csv,
    "npy": lambda table, path: np.save(path, np.column_stack(table.columns)),
    "lance": lambda table, path: lance.write_dataset(
        table, path.parent, mode="create" if path.stem == "0" else "append"
    ),
}


@pytest.mark.parametrize("format", WRITERS)
def test_files_and_fragments_are_sketched_apart_and_merged(format, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    table = pa.table({"f0": rng.standard_cauchy(90_000), "f1": rng.integers(1, 4, 90_000) / 1})
    (folder := tmp_path / "data").mkdir()
    for number, part in enumerate(table.to_batches(30_000)):
        WRITERS[format](pa.table(part), folder / f"{number}.{format}")
    monkeypatch.chdir(tmp_path)
    aliquot.testing.check_source("data")
    kept = None if format == "npy" else pc.field("f1") < 3
    ours, again = (aliquot.sketch("data", weight="f1", filter=kept, engine="ray") for _ in "12")
    values, weights = (table if kept is None else table.filter(kept)).to_pandas().to_numpy().T
    ranks = [weights[values <= q].sum() / weights.sum() for q in ours.quantiles([0.1, 0.5, 0.9])]
    assert ranks == pytest.approx([0.1, 0.5, 0.9], abs=ours.rank_error + 1e-4)
    assert (ours.n_rows, ours.maximum[0]) == (len(values), values.max())
    assert ours.to_bytes() == again.to_bytes()


@pytest.mark.filterwarnings("ignore")
def test_ray_train_grows_the_model_of_one_process_and_saves_it_every_round(ray, tmp_path):
    import xgboost as xgb
    from ray.train import RunConfig, ScalingConfig
    from ray.train.xgboost import RayTrainReportCallback, XGBoostTrainer

    import aliquot_xgboost
    import shared_training

    x, y = shared_training.table()
    matrix = xgb.DMatrix(x, y, enable_categorical=True)
    alone = aliquot_xgboost.train(shared_training.FIXED_INTERCEPT, matrix, shared_training.ROUNDS)
    result = XGBoostTrainer(
        shared_training.ray_train_loop,
        scaling_config=ScalingConfig(num_workers=2),
        run_config=RunConfig(storage_path=str(tmp_path)),
    ).fit()
    saved = RayTrainReportCallback.get_model(result.checkpoint)
    assert saved.get_dump() == alone.get_dump()
    errors = alone.inplace_predict(x) - y
    assert result.metrics["train-rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)


def test_tasks_that_are_no_longer_wanted_stop_or_never_start(tmp_path):
    def work(number):
        (tmp_path / str(number)).write_text(str(os.getpid()))
        if number:
            time.sleep(600)
        while not (tmp_path / "1").exists():
            time.sleep(0.01)

    engine = Engine("ray")
    with contextlib.closing(engine.map(work, range(9))) as results:
        next(results)
    begun = sorted(tmp_path.iterdir())
    assert list(engine.map(abs, [-1, -2, -3])) == [1, 2, 3]  # so the cluster's CPUs are free
    assert sorted(tmp_path.iterdir()) == begun
    assert 2 <= len(begun) <= 3
