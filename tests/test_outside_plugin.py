"""The plugin of the tutorial, installed as its users would, and used by name."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

PLUGIN = Path(__file__).parents[1] / "examples" / "recent-rows"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    pytest.importorskip("hatchling")
    site = tmp_path_factory.mktemp("site")
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"
    subprocess.check_call([sys.executable, "-m", "pip", "install", *offline, "-qt", site, PLUGIN])
    environment = {**os.environ, "PYTHONPATH": str(site)}
    return lambda *arguments: subprocess.check_output(
        [sys.executable, *map(str, arguments)], env=environment, cwd=site, text=True
    )


def test_it_is_short_and_the_tutorial_shows_all_of_it():
    texts = [
        (PLUGIN / name).read_text()
        for name in ("aliquot_recent.py", "test_recent.py", "pyproject.toml")
    ]
    assert sum(text.count("\n") for text in texts) < 100
    tutorial = (PLUGIN.parents[1] / "docs/guides/writing-a-plugin.md").read_text()
    assert all(text in tutorial for text in texts)


def test_its_own_tests_pass(python):
    own = PLUGIN / "test_recent.py"
    assert "2 passed" in python(
        "-m", "pytest", "-p", "no:cacheprovider", "--import-mode=importlib", own
    )


def test_the_command_line_lists_it_and_samples_with_it(python, tmp_path):
    assert "recent (aliquot-recent 1.0" in python("-m", "aliquot", "plugins")
    pq.write_table(pa.table({"id": np.arange(20_000)}), table := tmp_path / "all.parquet")
    options = "--rate", 0.2, "--sampler", "recent", "-o", (some := tmp_path / "some.parquet")
    python("-m", "aliquot", "sample", table, *options)
    assert np.mean(pq.read_table(some)["id"].to_numpy() >= 10_000) == pytest.approx(0.7, abs=0.03)


def test_lance_trains_on_it(python, tmp_path):
    lance = pytest.importorskip("lance")
    places = pa.FixedSizeListArray.from_arrays(np.repeat(np.linspace(0, 1, 20_000), 2), 2)
    lance.write_dataset(pa.table({"v": places}), tmp_path)
    options = "--index-type", "IVF_FLAT", "--num-partitions", 1, "--sample-rate", 4000
    python("-m", "aliquot", "index", tmp_path, "v", "--sampler", "recent", *options)
    (centroid,) = lance.dataset(tmp_path).centroids(index_name="v_idx").to_pylist()
    assert centroid[0] == pytest.approx(0.5 + 0.8 / 6, abs=0.02)


def test_xgboost_trains_on_it(python):
    pytest.importorskip("xgboost")
    code = (
        "import numpy as np, xgboost as xgb, aliquot_xgboost as ax; x = np.arange(2e4)[:, None];"
        "xgb.train({}, xgb.DMatrix(x, x), 1, callbacks=[c := ax.Subsample('recent', 0.2)]);"
        "print(np.mean(c.used() >= 10_000))"
    )
    assert float(python("-c", code)) == pytest.approx(0.7, abs=0.03)
