"""Running tasks on the machines of a cluster. Ray schedules them; those that die are retried."""

import importlib
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, TypeVar

from aliquot._errors import AliquotError, UnavailableError, check_choice

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_CPUS = 16  # for a task; beyond this, more tasks use a machine better than more threads do


class Engine:
    """The cluster that `engine="ray"` names: the one that Ray is connected to, or else finds.

    It never starts a cluster. With `gpus`, and if the cluster has any, each task is given one.
    """

    attempts = 4
    """How often a task is started before the death of its worker is an error."""

    def __init__(self, name: str, *, gpus: bool = False) -> None:
        check_choice("engine", name, ["ray"])
        self._ray = _join()
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        nodes = [node for node in nodes if node.get("CPU", 0) >= 1]
        if not nodes:
            raise UnavailableError("the Ray cluster has no node with a CPU to give")
        if gpus and (gpu_nodes := [node for node in nodes if node.get("GPU", 0) >= 1]):
            self._needs = {"CPU": max(min(n["CPU"] // n["GPU"] for n in gpu_nodes), 1), "GPU": 1}
        else:
            cpus = [node["CPU"] for node in nodes]
            self._needs = {"CPU": max(min(*cpus, sum(cpus) // 2, _MOST_CPUS), 1)}
        self.workers: int = sum(
            int(min(node.get(kind, 0) // amount for kind, amount in self._needs.items()))
            for node in nodes
        )
        """How many tasks can run at once."""

    def map(
        self, work: Callable[[Item], Result], items: Iterable[Item]
    ) -> Generator[Result, None, None]:
        """Yield `work(item)` for each item, in order, with few results waiting at once.

        `work` must be safe to run again. An error that it raises is raised here. Once the
        generator ends or is closed, none of its tasks is running.
        """
        ray, cpus, running, given = self._ray, int(self._needs["CPU"]), deque[Any](), deque[Item]()
        needs = {"num_cpus": cpus, "num_gpus": self._needs.get("GPU", 0)}
        # Ray would retry a task that runs out of memory for ever, so the retries are ours.
        task, shared = ray.remote(**needs, max_retries=0)(_run), ray.put(work)

        def oldest() -> Result:
            for attempts_left in reversed(range(self.attempts)):
                try:
                    result: Result = ray.get(running[0])
                    break
                except ray.exceptions.RayError as error:
                    final = ray.exceptions.RayTaskError, ray.exceptions.TaskCancelledError
                    if isinstance(error, final) or not attempts_left:
                        raise
                running[0] = task.remote(shared, given[0], cpus)
            running.popleft()
            given.popleft()
            return result

        try:
            for item in items:
                given.append(item)
                running.append(task.remote(shared, item, cpus))
                if len(running) > 2 * self.workers:
                    yield oldest()
            while running:
                yield oldest()
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        except ray.exceptions.RayError as error:
            raise AliquotError(f"Ray could not finish a task: {error}") from error
        finally:
            for unwanted in running:
                ray.cancel(unwanted, force=True)
            ray.wait(list(running), num_returns=len(running), fetch_local=False)


def _join() -> Any:
    try:
        ray = importlib.import_module("ray")
    except ImportError as error:
        raise UnavailableError(
            "engine='ray' needs Ray; install it with: pip install ray"
        ) from error
    if not ray.is_initialized():
        address = os.environ.get("RAY_ADDRESS") or "auto"
        try:
            ray.init("auto" if address == "local" else address, logging_level="error")
        except ConnectionError as error:
            raise UnavailableError(
                "no Ray cluster was found; call ray.init() first, or set RAY_ADDRESS"
            ) from error
    return ray


def _run(work: Callable[[Item], Result], item: Item, cpus: int) -> Result:
    """Run a task on the CPUs that it was given, unless the worker has a setting of its own."""
    if "ALIQUOT_NUM_THREADS" in os.environ:
        return work(item)
    os.environ["ALIQUOT_NUM_THREADS"] = str(cpus)
    try:
        return work(item)
    finally:
        del os.environ["ALIQUOT_NUM_THREADS"]
