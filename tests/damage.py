"""Damaging stored files, and filling the disk."""

import time
import tracemalloc
from contextlib import contextmanager, suppress

import pytest

import aliquot


def opens_whole_or_not_at_all(stored, load):
    """Try every truncation and every flipped bit, each within 10 MB and 2 seconds of CPU."""
    expected, number = load(stored), int.from_bytes(stored)
    flipped = ((number ^ 1 << bit).to_bytes(len(stored)) for bit in range(8 * len(stored)))
    tracemalloc.start()
    try:
        for data in (*(stored[:length] for length in range(len(stored))), *flipped):
            started, _ = time.thread_time(), tracemalloc.reset_peak()
            before = tracemalloc.get_traced_memory()[0]
            with suppress(aliquot.AliquotError):
                assert load(data) == expected
            assert tracemalloc.get_traced_memory()[1] - before < 10e6
            assert time.thread_time() - started < 2
    finally:
        tracemalloc.stop()


@contextmanager
def full_disk(size):
    """Let no file of this process grow past `size` bytes."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
