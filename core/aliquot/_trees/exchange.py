"""The compiled halves of `shard` and `storage`: allreduce, and releasing the memory of pages."""

from typing import Any

from aliquot._jit.decorators import helper, routine
from aliquot._jit.pointers import address_of, int64
from aliquot._jit.tasks import call_c, run_task_range
from aliquot._jit.team import Team
from aliquot._trees.shard import Shard
from aliquot._trees.storage import Storage


@helper
def allreduce(shard: Shard, values: Any, n_words: int, is_float: bool) -> None:
    """Replace `n_words` int64 or float64 by their sums over the workers. It is for thread 0 only.

    After a failure each worker goes on with what it has, and Python then raises the error.
    """
    if shard.n_workers > 1 and not shard.has_failed:
        code = shard.float64_code if is_float else shard.int64_code
        arguments = address_of(values), int64(n_words), code, shard.sum_code
        shard.has_failed = call_c(shard.function, arguments) != 0


@helper
def release(storage: Storage) -> None:
    """Give back the memory of the page that has just been read."""
    for file in range(storage.n_files):
        mapping = storage.mappings + 2 * file
        address = mapping[0]
        n_bytes = mapping[1]
        call_c(storage.madvise, (address, n_bytes, storage.advice))


@routine
def run_in_pages(team: Team, storage: Storage, function: int, argument: int, n_tasks: int) -> None:
    """Run tasks that go through a table's rows in order, a page at a time."""
    n_pages = min(storage.n_pages, n_tasks)
    for page in range(n_pages):
        stop = n_tasks * (page + 1) // n_pages
        run_task_range(team, function, argument, n_tasks * page // n_pages, stop)
        release(storage)
