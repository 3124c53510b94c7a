"""Running tasks on the machines of a cluster. Ray schedules them; those that die are retried."""

import importlib
import os
import threading
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple, TypeVar

from aliquot._errors import AliquotError, UnavailableError, check_choice

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_CPUS = 16  # for a task; beyond this, more tasks use a machine better than more threads do
_WATCH_SECONDS = 0.5
_NAMESPACE = b"aliquot"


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
        ray = self._ray
        cpus = int(self._needs["CPU"])
        # Ray would retry a task that runs out of memory for ever, so the retries are ours.
        remote = ray.remote(num_cpus=cpus, num_gpus=self._needs.get("GPU", 0), max_retries=0)(_run)
        shared = ray.put(work)
        switch = _Switch(uuid.uuid4().hex)
        tasks = deque[_Task]()

        def start(item: Item) -> _Task:
            name = uuid.uuid4().hex
            return _Task(item, name, remote.remote(shared, item, cpus, switch, name))

        def oldest() -> Result:
            for attempts_left in reversed(range(self.attempts)):
                try:
                    result: Result = ray.get(tasks[0].result)
                    break
                except ray.exceptions.RayError as error:
                    final = ray.exceptions.RayTaskError, ray.exceptions.TaskCancelledError
                    if isinstance(error, final) or not attempts_left:
                        raise
                tasks[0] = start(tasks[0].item)
            tasks.popleft()
            return result

        switch.turn_on()
        try:
            for item in items:
                tasks.append(start(item))
                if len(tasks) > 2 * self.workers:
                    yield oldest()
            while tasks:
                yield oldest()
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        except ray.exceptions.RayError as error:
            raise AliquotError(f"Ray could not finish a task: {error}") from error
        finally:
            begun = switch.turn_off()
            stopping = [task.result for task in tasks if task.name in begun]
            ray.wait(stopping, num_returns=len(stopping), fetch_local=False)


class _Task(NamedTuple):
    item: Any
    name: str
    result: Any
    """Ray's reference to it."""


class _Switch(NamedTuple):
    """Says, in Ray's key-value store, whether the tasks of one call are still wanted.

    `ray.cancel` would be simpler, but it aborts the driver if it races with a task's dispatch.
    """

    name: str

    def turn_on(self) -> None:
        _store()._internal_kv_put(self._key("on"), "", namespace=_NAMESPACE)

    def is_on(self) -> bool:
        return bool(_store()._internal_kv_exists(self._key("on"), namespace=_NAMESPACE))

    def turn_off(self) -> set[str]:
        """Return the names of the tasks that have begun. No other will do any work."""
        store = _store()
        store._internal_kv_del(self._key("on"), namespace=_NAMESPACE)
        keys = store._internal_kv_list(self._key(""), namespace=_NAMESPACE)
        store._internal_kv_del(self._key(""), del_by_prefix=True, namespace=_NAMESPACE)
        return {key.decode().removeprefix(self._key("")) for key in keys}

    def begin(self, task: str) -> bool:
        """Note that a task has begun, and return whether it may go on."""
        _store()._internal_kv_put(self._key(task), "", namespace=_NAMESPACE)
        if not (is_on := self.is_on()):
            _store()._internal_kv_del(self._key(task), namespace=_NAMESPACE)
        return is_on

    def _key(self, word: str) -> str:
        return f"{self.name}/{word}"


def _store() -> Any:
    return importlib.import_module("ray.experimental.internal_kv")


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


def _run(work: Callable[[Item], Result], item: Item, cpus: int, switch: _Switch, name: str) -> Any:
    """Run a task, and end the worker's process if the task stops being wanted."""
    if not switch.begin(name):
        return None
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_WATCH_SECONDS):
            if not switch.is_on():
                os._exit(1)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        return _on_cpus(work, item, cpus)
    finally:
        done.set()
        watcher.join()  # the process may be given another's task next


def _on_cpus(work: Callable[[Item], Result], item: Item, cpus: int) -> Result:
    """Work on the CPUs that the task was given, unless the worker has a setting of its own."""
    if "ALIQUOT_NUM_THREADS" in os.environ:
        return work(item)
    os.environ["ALIQUOT_NUM_THREADS"] = str(cpus)
    try:
        return work(item)
    finally:
        del os.environ["ALIQUOT_NUM_THREADS"]
