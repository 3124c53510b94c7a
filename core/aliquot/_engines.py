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

_MAX_TASK_CPUS = 16  # beyond this, more tasks use a machine better than more threads do
_WATCH_SECONDS = 0.5  # how often a running task checks that it is still wanted
_NAMESPACE = b"aliquot"

_Resources = dict[str, float]
"""Amounts of Ray's resources, such as `{"CPU": 4, "GPU": 1}`."""


class Engine:
    """The cluster that `engine="ray"` names: the one that Ray is connected to, or else finds.

    It never starts a cluster. With `gpus`, and if the cluster has any, each task is given one.
    """

    attempts = 4
    """How often a task is started before the death of its worker is an error."""

    def __init__(self, name: str, *, gpus: bool = False) -> None:
        check_choice("engine", name, ["ray"])
        self._ray = _connect_to_ray()
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        nodes = [node for node in nodes if node.get("CPU", 0) >= 1]
        if not nodes:
            raise UnavailableError("the Ray cluster has no node with a CPU to give")
        self._task_needs = _needs_of_a_task(nodes, gpus)
        self.workers: int = sum(_tasks_that_fit(node, self._task_needs) for node in nodes)
        """How many tasks can run at once."""

    def map(
        self, work: Callable[[Item], Result], items: Iterable[Item]
    ) -> Generator[Result, None, None]:
        """Yield `work(item)` for each item, in order, with few results waiting at once.

        `work` must be safe to run again. An error that it raises is raised here. Once the
        generator ends or is closed, none of its tasks is running.
        """
        exceptions = self._ray.exceptions
        tasks = _TaskQueue(self._ray, work, self._task_needs)
        try:
            for item in items:
                tasks.add(item)
                if len(tasks) > 2 * self.workers:
                    yield tasks.pop_result(self.attempts)
            while tasks:
                yield tasks.pop_result(self.attempts)
        except exceptions.RayTaskError as error:
            raise error.cause from error
        except exceptions.RayError as error:
            raise AliquotError(f"Ray could not finish a task: {error}") from error
        finally:
            tasks.stop()


def _needs_of_a_task(nodes: list[_Resources], wants_gpu: bool) -> _Resources:
    """Return what each task reserves: a GPU with its share of the CPUs, or else CPUs alone."""
    gpu_nodes = [node for node in nodes if node.get("GPU", 0) >= 1]
    if wants_gpu and gpu_nodes:
        cpus_per_gpu = min(node["CPU"] // node["GPU"] for node in gpu_nodes)
        return {"CPU": max(cpus_per_gpu, 1), "GPU": 1}
    smallest_node = min(node["CPU"] for node in nodes)
    half_the_cluster = sum(node["CPU"] for node in nodes) // 2
    n_cpus = min(smallest_node, half_the_cluster, _MAX_TASK_CPUS)
    return {"CPU": max(n_cpus, 1)}


def _tasks_that_fit(node: _Resources, needs: _Resources) -> int:
    return int(min(node.get(resource, 0) // amount for resource, amount in needs.items()))


class _Task(NamedTuple):
    item: Any
    name: str
    reference: Any
    """Ray's reference to the task's result."""


class _TaskQueue:
    """The tasks of one call of `Engine.map` whose results have not been taken, oldest first."""

    def __init__(self, ray: Any, work: Callable[[Any], Any], needs: _Resources) -> None:
        self._ray = ray
        self._n_cpus = int(needs["CPU"])
        # Ray would retry a task that runs out of memory for ever, so `pop_result` does the retries.
        as_remote = ray.remote(num_cpus=self._n_cpus, num_gpus=needs.get("GPU", 0), max_retries=0)
        self._run_task = as_remote(_run_task)
        self._work = ray.put(work)
        self._tasks = deque[_Task]()
        self._switch = _Switch(uuid.uuid4().hex)
        self._switch.turn_on()

    def __len__(self) -> int:
        return len(self._tasks)

    def add(self, item: Any) -> None:
        self._tasks.append(self._start(item))

    def pop_result(self, attempts: int) -> Any:
        """Wait for the oldest task, and return its result. If its worker dies, start it again."""
        exceptions = self._ray.exceptions
        for attempts_left in reversed(range(attempts)):
            oldest = self._tasks[0]
            try:
                result = self._ray.get(oldest.reference)
                break
            except (exceptions.RayTaskError, exceptions.TaskCancelledError):
                raise
            except exceptions.RayError:
                if not attempts_left:
                    raise
            self._tasks[0] = self._start(oldest.item)
        self._tasks.popleft()
        return result

    def stop(self) -> None:
        """Keep the waiting tasks from working, and wait until those that have begun are gone."""
        begun = self._switch.turn_off()
        stopping = [task.reference for task in self._tasks if task.name in begun]
        self._ray.wait(stopping, num_returns=len(stopping), fetch_local=False)

    def _start(self, item: Any) -> _Task:
        name = uuid.uuid4().hex
        reference = self._run_task.remote(self._work, item, self._n_cpus, self._switch, name)
        return _Task(item, name, reference)


class _Switch(NamedTuple):
    """A flag in Ray's key-value store, which says whether the tasks of one call are still wanted.

    `ray.cancel` would be simpler, but it aborts the driver if it races with a task's dispatch.
    """

    name: str

    def turn_on(self) -> None:
        _store()._internal_kv_put(self._key("on"), "", namespace=_NAMESPACE)

    def is_on(self) -> bool:
        return bool(_store()._internal_kv_exists(self._key("on"), namespace=_NAMESPACE))

    def turn_off(self) -> set[str]:
        """Turn the flag off, and return the names of the tasks that have already begun."""
        store = _store()
        prefix = self._key("")
        store._internal_kv_del(self._key("on"), namespace=_NAMESPACE)
        keys = store._internal_kv_list(prefix, namespace=_NAMESPACE)
        store._internal_kv_del(prefix, del_by_prefix=True, namespace=_NAMESPACE)
        return {key.decode().removeprefix(prefix) for key in keys}

    def begin(self, task: str) -> bool:
        """Note that a task has begun, and return whether it may go on.

        The note is written before the flag is read, so `turn_off` sees every task that goes on.
        """
        _store()._internal_kv_put(self._key(task), "", namespace=_NAMESPACE)
        if self.is_on():
            return True
        _store()._internal_kv_del(self._key(task), namespace=_NAMESPACE)
        return False

    def _key(self, word: str) -> str:
        return f"{self.name}/{word}"


def _store() -> Any:
    return importlib.import_module("ray.experimental.internal_kv")


def _connect_to_ray() -> Any:
    """Return the module `ray`, connected to a cluster that is already running."""
    try:
        ray = importlib.import_module("ray")
    except ImportError as error:
        raise UnavailableError(
            "engine='ray' needs Ray; install it with: pip install ray"
        ) from error
    if not ray.is_initialized():
        address = os.environ.get("RAY_ADDRESS") or "auto"
        if address == "local":  # that address would have Ray start a cluster
            address = "auto"
        try:
            ray.init(address, logging_level="error")
        except ConnectionError as error:
            raise UnavailableError(
                "no Ray cluster was found; call ray.init() first, or set RAY_ADDRESS"
            ) from error
    return ray


def _run_task(work: Callable[[Any], Any], item: Any, cpus: int, switch: _Switch, name: str) -> Any:
    """Run a task in a worker, and end the worker's process if the task stops being wanted."""
    if not switch.begin(name):
        return None
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_WATCH_SECONDS):
            if not switch.is_on():
                os._exit(1)

    # The watcher only sleeps and polls, so it must neither take nor wait for a thread of the pool.
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        return _work_on_cpus(work, item, cpus)
    finally:
        done.set()
        watcher.join()  # Ray may next give this process a task of another call


def _work_on_cpus(work: Callable[[Item], Result], item: Item, cpus: int) -> Result:
    """Call `work` with one thread for each CPU, unless the worker sets a number of its own."""
    if "ALIQUOT_NUM_THREADS" in os.environ:
        return work(item)
    os.environ["ALIQUOT_NUM_THREADS"] = str(cpus)
    try:
        return work(item)
    finally:
        del os.environ["ALIQUOT_NUM_THREADS"]
