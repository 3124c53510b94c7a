"""Each release's two promises: its manual's programs run, and what it stored opens.

`record.py` made the folder of each release. The fixture of each stored format, such as
`sketch-v1.bin`, lies beside the tests of that format.
"""

import json
import pickle
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import aliquot
import promises
from aliquot._cli import main

HERE = Path(__file__).parent
RELEASES = ["bc8d828", "4fcaca9"]
EXAMPLES = [page for release in RELEASES for page in sorted(HERE.glob(f"{release}/examples/*.py"))]
each_release = pytest.mark.parametrize("release", RELEASES)


def unpickled(release, name):
    return pickle.loads((HERE / release / f"{name}.pickle").read_bytes())


def recorded(release, fact):
    return json.loads((HERE / release / "facts.json").read_text())[fact]


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_the_documented_examples_run(example, tmp_path, monkeypatch):
    for host in re.findall(r"^import (lance|xgboost|optuna)", example.read_text(), re.MULTILINE):
        pytest.importorskip(host)
    monkeypatch.chdir(tmp_path)
    runpy.run_path(example)


@pytest.mark.slow
@each_release
def test_the_documented_command_lines_run(release, tmp_path, monkeypatch):
    lance = pytest.importorskip("lance")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(HERE.parents[1] / "examples" / "recent-rows")
    registry = aliquot.Registry(pytest.importorskip("aliquot_recent"))
    rng = np.random.default_rng(0)
    events = pa.table({"x": rng.normal(size=12_000)})
    for name in "events", "january", "february":
        pyarrow.parquet.write_table(events, f"{name}.parquet")
        pyarrow.csv.write_csv(events, f"{name}.csv")
    vectors = pa.table({"vector": pa.FixedSizeListArray.from_arrays(rng.random(8 * 600, "f4"), 8)})
    for line in (HERE / release / "commands.sh").read_text().splitlines():
        arguments = shlex.split(line)[1:]
        for name in (each for each in arguments if each.endswith(".lance")):
            lance.write_dataset(vectors, name, mode="overwrite")
            if arguments[0] == "evaluate" or "--update" in arguments:
                assert main(["index", name, "vector"]) == 0
        assert main(arguments, registry) == 0, line


@each_release
def test_samplers_draw_the_same_for_the_same_seed(release):
    assert promises.draws() == recorded(release, "draws")


@each_release
def test_pickled_samplers_and_sketches_go_on_as_they_would_have(release):
    objects = unpickled(release, "aliquot")
    assert objects.pop("sketch").to_bytes() == promises.sketch().to_bytes()
    for name, sampler in objects.items():
        draw = promises.row_draws if name in promises.ROW_SAMPLERS else promises.candidate_draws
        assert draw(sampler) == recorded(release, "draws")[name]


@each_release
def test_a_pickled_lance_sampler_samples_the_same_rows(release, tmp_path):
    lance = pytest.importorskip("lance")
    sampler = unpickled(release, "aliquot_lance")["sampler"]
    (batch,) = sampler(lance.write_dataset(pa.table({"id": range(999)}), tmp_path))
    np.testing.assert_array_equal(batch["id"], aliquot.sample(999, 40, seed=5).indices)


@each_release
def test_a_pickled_callback_samples_the_same_rows(release):
    xgb = pytest.importorskip("xgboost")
    callback = unpickled(release, "aliquot_xgboost")["callback"]
    label = promises.COLUMNS["grad"]
    xgb.train({"base_score": 0}, xgb.DMatrix(label[:, None], label), 1, callbacks=[callback])
    expected = aliquot.sample(len(label), None, "mvs", 5, rate=0.3, grad=-label)
    np.testing.assert_array_equal(callback.used(), expected.indices)


@pytest.mark.filterwarnings("ignore:(?s).*older version of XGBoost")
@pytest.mark.parametrize("name", ["classifier", "regressor", "ranker"])
def test_a_pickled_estimator_predicts_the_same(name):
    pytest.importorskip("xgboost")
    found = promises.predictions(unpickled("4fcaca9", "estimators")[name])
    assert found == pytest.approx(recorded("4fcaca9", "predictions")[name])
