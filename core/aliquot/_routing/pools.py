"""Reaching the workers of joblib and of a fork server.

Other workers inherit their parent's current environment, which tells them to enable aliquot. These
two kinds may have been started earlier, or from a process that was.
"""

import os
import sys
from typing import Any

from aliquot._routing import environment
from aliquot._routing.patches import Patches


def patch_joblib(patches: Patches, joblib: Any) -> None:
    """Add aliquot's variables to those that joblib gives its workers.

    joblib keeps its workers for the next job, unless those variables change.
    """
    backend = joblib.parallel.LokyBackend
    stock = backend._prepare_worker_env

    def prepare(*arguments: Any, **keywords: Any) -> Any:
        return stock(*arguments, **keywords) | environment.exported()

    patches.replace(backend, "_prepare_worker_env", prepare)


def patch_spawn(patches: Patches, spawn: Any) -> None:
    """Send aliquot's variables to each child of `multiprocessing`, in its first message.

    A fork server's children would otherwise have the environment that the server started with.
    """
    stock = spawn.get_preparation_data

    def get_preparation_data(name: str) -> Any:
        return stock(name) | {"aliquot": _Startup()}

    patches.replace(spawn, "get_preparation_data", get_preparation_data)


def is_starting_fork_server() -> bool:
    """Return whether this process is a fork server that has not yet begun to serve."""
    is_server = any("from multiprocessing.forkserver import" in each for each in sys.orig_argv)
    return is_server and "multiprocessing.forkserver" not in sys.modules


class _Startup:
    """An object that enables aliquot in the process that unpickles it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _start_with, (environment.exported(),)


def _start_with(variables: dict[str, str]) -> None:
    os.environ.update(variables)
    # This is what `aliquot.pth` does. That module imports this one, so it is named by text.
    __import__("aliquot._routing.startup", fromlist=["start"]).start()
