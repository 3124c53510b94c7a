"""Kernels whose tasks the threads share in compiled code."""

import multiprocessing
import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from aliquot.backends._cpu._parallel import parallel


@parallel
def _count(counts, room, task):
    counts[task] += np.ones(room if task == 2 else 1, np.uint8).sum()


def each_task_runs_once(calls=300):
    for tasks in range(calls):
        _count(tasks, counts := np.zeros(tasks + 1, np.uint64), 1)
        assert counts.tolist() == [1] * tasks + [0]


@pytest.fixture(autouse=True, params=["1", "2", "5"])
def _threads(request, monkeypatch):
    monkeypatch.setenv("ALIQUOT_NUM_THREADS", request.param)


def test_each_task_runs_once_though_callers_outnumber_the_workers():
    with ThreadPoolExecutor(7) as callers:
        list(callers.map(each_task_runs_once, [300] * 7))


def test_a_task_without_memory_fails_its_call_and_no_other():
    with pytest.raises(MemoryError):
        _count(9, np.zeros(9, np.uint64), 2**60)
    each_task_runs_once()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_does_not_wait_for_its_parents_workers():
    each_task_runs_once()
    with warnings.catch_warnings(action="ignore"), multiprocessing.get_context("fork").Pool(1) as p:
        p.apply_async(each_task_runs_once).get(60)
