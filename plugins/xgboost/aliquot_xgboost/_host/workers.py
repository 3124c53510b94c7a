"""Distributed training: XGBoost's allreduce, and the calls that wait for all the workers."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

import xgboost as xgb

from aliquot._trees import Shard

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# These are the codes of the types in XGBoost's C interface.
_INT64 = 7
_FLOAT64 = 2


def apart_from_workers(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let one worker call a function without the others.

    Making a matrix, or configuring a booster, waits for all the workers. But each thread has its
    own communicator, and a new thread has none.
    """

    @functools.wraps(function)
    def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if xgb.collective.get_world_size() == 1:
            return function(*arguments, **keywords)
        configure = functools.partial(xgb.set_config, **xgb.get_config())
        with ThreadPoolExecutor(1, initializer=configure) as thread:
            return thread.submit(function, *arguments, **keywords).result()

    return run


class _Shard(Shard):
    """A shard that raises XGBoost's own error if an allreduce has failed in a kernel."""

    def check(self) -> None:
        core: Any = xgb.core
        core._check_call(-1 if self.has_failed else 0)


def shard_of(n_rows: int) -> Shard:
    """Return this worker's place among all the rows, with XGBoost's allreduce for the kernels."""
    core: Any = xgb.core
    shard = _Shard(
        n_rows=n_rows,
        rank=xgb.collective.get_rank(),
        n_workers=xgb.collective.get_world_size(),
        function=ctypes.cast(core._LIB.XGCommunicatorAllreduce, ctypes.c_void_p).value,
        int64_code=_INT64,
        float64_code=_FLOAT64,
        sum_code=xgb.collective.Op.SUM,
    )
    counts = shard.counts(n_rows)
    shard.first_row = int(counts[: shard.rank].sum())
    shard.n_all_rows = int(counts.sum())
    return shard
