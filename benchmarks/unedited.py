"""Whole programs that know nothing of aliquot, under `python` and under `aliquot run`.

python benchmarks/unedited.py [PROGRAM]...

Each run is a new process, with the kernels compiled. The programs are in `programs/`. Each prints
its score, and FLAML's also the trials that fitted into its time budget.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import corpus
import tables
from harness import print_machine, print_table

PROGRAMS = Path(__file__).with_name("programs")
SEARCHES = "grid_search", "optuna_search", "flaml_search", "autogluon_fit"
TABLES = {
    tables.voters: SEARCHES,
    tables.movies: SEARCHES,
    tables.flights: ("grid_search", "flaml_search"),  # stock takes too long over the others
}


def run(launcher: list[str], program: str, data: Path) -> tuple[float, str]:
    """Return a program's seconds, and the last line that it printed."""
    command = [sys.executable, *launcher, PROGRAMS / f"{program}.py", data]
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
        seconds = time.perf_counter() - started
    assert not launcher or "taken over" in ran.stderr, ran.stderr
    return seconds, ran.stdout.splitlines()[-1]


def compare(program: str, data: Path) -> list[str]:
    stock_seconds, stock_result = run([], program, data)
    seconds, result = run(["-m", "aliquot", "run"], program, data)
    times = f"{stock_seconds:.1f}", f"{seconds:.1f}", f"{stock_seconds / seconds:.1f}"
    return [program, data.stem, *times, stock_result, result]


def jobs(folder: Path):
    for table, programs in TABLES.items():
        problem = table()
        path = folder / f"{table.__name__}.parquet"
        pd.DataFrame(problem.x).assign(label=problem.y.astype(int)).to_parquet(path)
        yield from ((program, path) for program in programs)
    np.save(folder / "fashion.npy", corpus.fashion())
    yield "lancedb_ingest", folder / "fashion.npy"


def main() -> None:
    print_machine("aliquot", "lancedb", "optuna", "flaml", "autogluon.tabular")
    subprocess.run([sys.executable, "-m", "aliquot", "compile"], check=True)
    header = "program", "data", "stock, s", "aliquot, s", "speed-up", "stock", "aliquot"
    with tempfile.TemporaryDirectory() as folder:
        chosen = (job for job in jobs(Path(folder)) if job[0] in sys.argv[1:] or not sys.argv[1:])
        print_table(header, (compare(*job) for job in chosen))


if __name__ == "__main__":
    main()
