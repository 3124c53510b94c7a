"""What threads share, what a fork inherits, and how many threads there are."""

import io
import multiprocessing
import os
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import aliquot
from aliquot._jit import cpu_limits
from aliquot._jit import threads as pools
from aliquot._trees import Encoder, Shard, find_cuts, layout, survey_dense


def test_threads_that_share_a_sketch_lose_no_row():
    sketch = aliquot.QuantileSketch(eps=0)
    other = aliquot.QuantileSketch(eps=0)
    other.update([-1.0])

    def add(part):
        sketch.update(part)
        sketch.merge(other)
        stored = sketch
        if part[0] % 9 == 0:
            stored = aliquot.QuantileSketch.from_bytes(sketch.to_bytes())
        assert stored.missing_count[0] == 0

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, np.arange(200_000.0).reshape(200, -1)))
    assert (sketch.n_rows, sketch.count[0]) == (200_200, 200_200)
    assert sketch.quantiles(0.5)[0] == 99_899


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_can_use_what_another_thread_was_using_at_the_fork(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    sketch = aliquot.QuantileSketch()
    learned = aliquot.candidates.LearnedUnigram(9)
    stop = threading.Event()

    def work():
        aliquot.sketch(np.ones(9), sketcher=sketch)
        learned.update([1])

    def busy():
        while not stop.is_set():
            work()

    work()
    thread = threading.Thread(target=busy)
    thread.start()
    try:
        for _ in range(30):
            child = multiprocessing.get_context("fork").Process(target=work)
            with warnings.catch_warnings(action="ignore"):
                child.start()
            child.join(60)
            status = child.exitcode
            child.kill()
            assert status == 0
    finally:
        stop.set()
        thread.join()


def write_line(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


@pytest.mark.parametrize(
    ("groups", "files", "threads"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("4:cpu,cpuacct:/docker/x", {"cpu,cpuacct/cpu.cfs_quota_us": "50000"}, 1),
        ("4:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, 64),
    ],
)
def test_a_containers_quota_limits_the_threads(tmp_path, monkeypatch, groups, files, threads):
    for name, text in {"cpu,cpuacct/cpu.cfs_period_us": "100000", **files}.items():
        write_line(tmp_path / "sys/fs/cgroup" / name, text)
    write_line(tmp_path / "proc/self/cgroup", groups)
    monkeypatch.setattr(cpu_limits, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("ALIQUOT_NUM_THREADS", raising=False)
    assert aliquot.hosts.thread_count() == threads


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_can_lay_out_histograms_though_another_thread_was_at_the_fork(monkeypatch):
    values = np.arange(200, dtype="f4").reshape(100, 2)
    shard = Shard.alone(100)
    cuts = find_cuts(survey_dense([values], shard, 2, 16, None), np.zeros(2, bool), 16, {})
    matrix = Encoder(cuts, shard, is_training=True).encode_dense([values])
    build_layout = layout._build_layout
    has_begun = threading.Event()
    has_forked = threading.Event()

    def build_slowly(*arguments):
        if not has_begun.is_set():
            has_begun.set()
            has_forked.wait()
        return build_layout(*arguments)

    def lay_out():
        layout.layout_of(matrix, layout.Search.EXACT)

    monkeypatch.setattr(layout, "_build_layout", build_slowly)
    thread = threading.Thread(target=lay_out)
    child = multiprocessing.get_context("fork").Process(target=lay_out)
    thread.start()
    has_begun.wait()
    try:
        with warnings.catch_warnings(action="ignore"):
            child.start()
    finally:
        has_forked.set()
        thread.join()
    child.join(60)
    status = child.exitcode
    child.kill()
    assert status == 0


def test_a_loop_that_the_pool_was_too_busy_for_keeps_no_array_alive(monkeypatch):
    monkeypatch.setenv("ALIQUOT_NUM_THREADS", "2")
    may_end = threading.Event()
    for _ in range(2):
        pools.pool(2).submit(may_end.wait)
    try:
        values = np.zeros(8)
        reference = weakref.ref(values)
        pools.parallel_for(lambda low, high, values=values: values[low:high].fill(1), 8, cycles=1e9)
        assert values.all()
        del values
        assert reference() is None
    finally:
        may_end.set()
