"""What the benchmarks share: a process for each measurement, a clock, and tables."""

import multiprocessing
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version
from pathlib import Path

TIME_LIMIT = 1800


def isolated(function: Callable, *arguments, environment: Mapping[str, str] | None = None):
    """Call `function` in a new process, with every core and a time limit."""
    before = dict(os.environ)
    os.environ.update(LANCE_CPU_THREADS=str(os.cpu_count()), LANCE_LOG="error", **environment or {})
    try:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply_async(function, arguments).get(TIME_LIMIT)
    finally:
        os.environ.clear()
        os.environ.update(before)


def timed(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def alternate(calls: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Return each call's median seconds, after a round to warm up, taking them in turn."""
    rounds = [{name: timed(call) for name, call in calls.items()} for _ in range(repeats + 1)]
    return {name: statistics.median(times[name] for times in rounds[1:]) for name in calls}


def print_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    header = list(header)
    print("", f"| {' | '.join(header)} |", "|---" * len(header) + "|", sep="\n")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def print_machine(*packages: str) -> None:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    print(
        f"{os.cpu_count()} cores of {names[0] if names else platform.processor()};",
        f"Python {platform.python_version()},",
        ", ".join(f"{package} {version(package)}" for package in packages),
    )
