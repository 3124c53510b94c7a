"""The commands `aliquot index`, `aliquot evaluate` and `aliquot tune`."""

import contextlib
import json
import os
import shlex
import subprocess
import sys

import lance
import numpy as np
import pytest

from aliquot._cli import main
from vector_data import clustered, indexed_ids, table_of


def test_index_then_evaluate(write, tmp_path, capsys):
    vectors = clustered(900)
    dataset = write(vectors)
    assert main(["index", dataset.uri, "v", "--num-partitions", "3", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["rows_indexed"] == 900
    assert json.loads(out)["index_type"] == "IVF_PQ"
    assert err == ""
    dataset.checkout_latest()
    assert indexed_ids(dataset, vectors[0]) == list(range(900))

    queries = tmp_path / "q.npy"
    np.save(queries, vectors[:9])
    exhaustive = ["--nprobes", "3", "--refine-factor", "90"]
    assert main(["evaluate", dataset.uri, "v", "--queries", str(queries), *exhaustive]) == 0
    _, _, default, point, target, partitions, _, drift, verdict = (
        capsys.readouterr().out.splitlines()
    )
    assert [point.split()[at] for at in (0, 1, 2, 5)] == ["3", "900", "100.0%", "1.0000"]
    assert default.split()[:3] == ["default", "3", "900"]
    assert "0.95: nprobes=3, refine_factor=90 gives 1.0000" in target
    assert partitions.startswith("partitions  3, of ")
    assert drift.split() == ["drift", "none"]
    assert verdict.split() == ["verdict", "fine"]

    plot = tmp_path / "curve.png"
    assert main(["evaluate", dataset.uri, "v", "--num-queries", "5", "--plot", str(plot)]) == 0
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["index", "{}", "w"], "no column 'w'"),
        (["index", "{}/none", "v"], "none is there"),
        (["index", "{}", "v", "--seed", "x"], "'x' is not a valid integer"),
        (["index", "{}"], "COLUMN"),
        (["evaluate", "{}", "v", "--queries", __file__], "not a .npy file"),
        (["evaluate", "{}", "v", "--plot", "curve.doc"], "curve.doc"),
        (["index", "{}", "v", "--update", "--metric", "dot"], "--metric cannot go with it"),
        (["index", "{}", "v", "--update", "--retrain"], "--retrain cannot go with it"),
        (["index", "{}", "v", "--retrain"], "no index to retrain"),
        (["tune", "{}", "v", "--max-bytes", "1KB"], "no index fits"),
        (["indx"], "No such command"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(write, capsys, arguments, cause):
    uri = write(clustered(300)).uri
    assert main([argument.format(uri) for argument in arguments]) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert err.count("\n") == 1
    assert cause in err


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar_and_a_pipe_only_the_result(write):
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "aliquot", "index", write(clustered(900)).uri, "v", "--json"]
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as run:
        os.close(terminal)
        drawn = b""
        with contextlib.suppress(OSError):  # how Linux says that the terminal has closed
            while more := os.read(screen, 4096):
                drawn += more
        os.close(screen)
        assert json.load(run.stdout)["rows_indexed"] == 900
    assert b"aliquot: encode" in drawn
    assert b"100%" in drawn


def test_the_entry_point_imports_no_host():
    code = "import sys, aliquot._cli as c; c.main(['--help']); sys.exit('lance' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "Build a vector index" in done.stdout


def test_tune_update_retrain_and_a_replacement_of_another_kind(write, capsys):
    def run(command, *flags):
        assert main([command, dataset.uri, "v", *flags, "--json"]) == 0
        out, err = capsys.readouterr()
        return json.loads(out), err

    vectors = clustered(900)
    dataset = write(vectors[:800])
    choice, _ = run("tune", "--metric", "cosine", "--num-queries", "50")
    assert choice["build"]["metric"] == "cosine"
    run("index", "--index-type", "IVF_SQ", "--metric", "cosine")
    dataset.insert(table_of(vectors)[800:])
    assert run("index", "--update")[0]["rows_added"] == 100
    report, said = run("index", "--retrain")
    assert report["index_type"] == "IVF_SQ"
    assert report["metric"] == "cosine"
    assert said == ""
    said = run("index", "--replace")[1]
    assert "IVF_SQ under cosine, and becomes IVF_PQ under l2; --retrain" in said
    assert not run("index", "--replace", "--index-type", "IVF_FLAT")[1]


def test_tune_takes_the_metric_of_the_index_and_prints_a_command_that_replaces_it(write, capsys):
    dataset = write(clustered(900), name="it's mine; really")
    dataset.create_index("v", "IVF_FLAT", "-my index", "dot")
    assert main(["tune", dataset.uri, "v", "--num-queries", "50"]) == 0
    (line,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("command"))
    assert main(shlex.split(line)[2:]) == 0
    rebuilt = lance.dataset(dataset.uri)
    (index,) = rebuilt.describe_indices()
    assert index.name == "-my index"
    assert index.details["metric_type"] == "DOT"
    assert rebuilt.version == 3


def test_an_index_is_trained_for_a_file_of_queries_and_asks_for_them_again(write, tmp_path, capsys):
    command = ["index", write(clustered(2500)).uri, "v", "--index-type", "IVF_FLAT"]
    queries = tmp_path / "q.npy"
    np.save(queries, clustered(2048, seed=1))
    assert main([*command, "--num-partitions", "8", "--queries", str(queries)]) == 0
    assert main([*command, "--retrain"]) == 2
    assert "give them again as queries= (--queries)" in capsys.readouterr().err
    assert main([*command, "--retrain", "--queries", str(queries)]) == 0
