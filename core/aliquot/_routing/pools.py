"""Pools whose workers do not get the environment that their parent has when it asks for them."""

import os
import sys
from typing import Any

from aliquot._routing import environment
from aliquot._routing.patches import Patches


def patch_joblib(patches: Patches, joblib: Any) -> None:
    """joblib keeps its workers for the next job, unless the variables that it gives them change."""
    backend = joblib.parallel.LokyBackend
    stock = backend._prepare_worker_env

    def prepare(*arguments: Any, **keywords: Any) -> Any:
        return stock(*arguments, **keywords) | environment.exported()

    patches.replace(backend, "_prepare_worker_env", prepare)


def patch_spawn(patches: Patches, spawn: Any) -> None:
    """A fork server keeps its first environment. So each child gets ours in its first message."""
    stock = spawn.get_preparation_data

    def get_preparation_data(name: str) -> Any:
        return stock(name) | {"aliquot": _Startup()}

    patches.replace(spawn, "get_preparation_data", get_preparation_data)


def is_starting_fork_server() -> bool:
    is_server = any("from multiprocessing.forkserver import" in each for each in sys.orig_argv)
    return is_server and "multiprocessing.forkserver" not in sys.modules


class _Startup:
    """Unpickling this enables aliquot."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _start_with, (environment.exported(),)


def _start_with(variables: dict[str, str]) -> None:
    os.environ.update(variables)
    # This is what `aliquot.pth` does. That module imports this one, so it is named by text.
    __import__("aliquot._routing.startup", fromlist=["start"]).start()
