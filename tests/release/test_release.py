"""Programs written against a release keep working. `record.py` made the folder of each."""

import json
import pickle
import re
import runpy
import shlex
from importlib.util import find_spec
from pathlib import Path

import griffe
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import aliquot
import promises
from aliquot._cli import main

RELEASE = Path(__file__).with_name("bc8d828")
FACTS = json.loads((RELEASE / "facts.json").read_text())


def unpickled(package):
    return pickle.loads((RELEASE / f"{package}.pickle").read_bytes())


def breaks(released):
    folders = (Path(find_spec(each.name).origin).parents[1] for each in released)
    return [
        found.explain()
        for pair in zip(released, promises.load_api(*folders), strict=True)
        for found in griffe.find_breaking_changes(*pair)
        if found.kind != griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE  # the stubs have no values
    ]


def test_griffe_finds_no_break_in_the_public_api():
    assert not breaks(promises.load_api(RELEASE / "api"))


def test_griffe_would_find_a_lost_argument_method_or_hook():
    core, lance, _ = released = promises.load_api(RELEASE / "api")
    lance["create_index"].parameters["replace"].default = "True"
    core["rows.Chunked"].set_member("gone", griffe.Function("gone"))
    core["hookspecs"].set_member("aliquot_gone", griffe.Function("aliquot_gone"))
    assert len(breaks(released)) == 3


def test_every_flag_is_still_there():
    today = promises.command_options()
    for command, flags in FACTS["options"].items():
        assert {*flags.split()} <= {*today[command].split()}


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted(RELEASE.glob("examples/*.py")), ids=lambda p: p.stem)
def test_the_documented_examples_run(example, tmp_path, monkeypatch):
    for host in re.findall(r"^import (lance|xgboost)", example.read_text(), re.MULTILINE):
        pytest.importorskip(host)
    monkeypatch.chdir(tmp_path)
    runpy.run_path(example)


@pytest.mark.slow
def test_the_documented_command_lines_run(tmp_path, monkeypatch):
    lance, rng = pytest.importorskip("lance"), np.random.default_rng(0)
    monkeypatch.chdir(tmp_path)
    events = pa.table({"x": rng.normal(size=12_000)})
    vectors = pa.FixedSizeListArray.from_arrays(rng.random(8 * 600, "f4"), 8)
    for name in "events", "january", "february":
        pyarrow.parquet.write_table(events, f"{name}.parquet")
        pyarrow.csv.write_csv(events, f"{name}.csv")
    for name in "photos", "vectors":
        lance.write_dataset(pa.table({"vector": vectors}), f"{name}.lance")
    assert main(["index", "vectors.lance", "vector"]) == 0
    for line in (RELEASE / "commands.sh").read_text().splitlines():
        assert main(shlex.split(line)[1:]) == 0, line


def test_samplers_draw_the_same_for_the_same_seed():
    assert promises.draws() == FACTS["draws"]


def test_pickled_samplers_and_sketches_go_on_as_they_would_have():
    objects = unpickled("aliquot")
    assert objects.pop("sketch").to_bytes() == promises.sketch().to_bytes()
    for name, sampler in objects.items():
        draw = promises.row_draws if name in promises.ROW_SAMPLERS else promises.candidate_draws
        assert draw(sampler) == FACTS["draws"][name]


def test_a_pickled_lance_sampler_and_model_load(tmp_path):
    lance = pytest.importorskip("lance")
    objects = unpickled("aliquot_lance")
    (batch,) = objects["sampler"](lance.write_dataset(pa.table({"id": range(999)}), tmp_path))
    np.testing.assert_array_equal(batch["id"], aliquot.sample(999, 40, seed=5).indices)
    np.testing.assert_array_equal(objects["model"].centroids, np.eye(2))


def test_a_pickled_callback_samples_the_same_rows():
    xgb = pytest.importorskip("xgboost")
    callback, label = unpickled("aliquot_xgboost")["callback"], promises.COLUMNS["grad"]
    xgb.train({"base_score": 0}, xgb.DMatrix(label[:, None], label), 1, callbacks=[callback])
    expected = aliquot.sample(len(label), None, "mvs", 5, rate=0.3, grad=-label)
    np.testing.assert_array_equal(callback.used(), expected.indices)
