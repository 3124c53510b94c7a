"""Running a build beside LanceDB's event loop, and as the job that `create_index_async` gives."""

import asyncio
import threading
import uuid
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import lancedb.exceptions

Result = TypeVar("Result")

_running: set[asyncio.Task[Any]] = set()  # the loop holds its tasks only weakly


async def on_thread(work: Callable[[], Result], cancelled: threading.Event) -> Result:
    """If this task is cancelled, tell the work through `cancelled`, and let it delete its files."""
    task = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        cancelled.set()
        with suppress(Exception):
            await task
        raise


class LocalJob:
    """What LanceDB's `AsyncJob` asks of a job that runs in this process."""

    id = None
    job_type = None
    attempt = 1
    _description = None

    def __init__(self, work: Coroutine[Any, Any, Any]) -> None:
        self.job_id = self.operation_id = str(uuid.uuid4())
        self._task = asyncio.ensure_future(work)
        _running.add(self._task)
        self._task.add_done_callback(_running.discard)

    @property
    def _state(self) -> str:
        if not self._task.done():
            return "running"
        if self._task.cancelled():
            return "cancelled"
        return "failed" if self._task.exception() else "finished"

    async def status(self) -> str:
        return self._state

    async def wait(self, progress: object = None) -> None:
        """A wait that times out leaves the job running."""
        await asyncio.wait([self._task])
        if self._task.cancelled():
            raise lancedb.exceptions.JobCancelledError("Job was cancelled")
        if error := self._task.exception():
            raise lancedb.exceptions.JobFailedError(f"Job failed: {error}") from error

    async def cancel(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def refresh(self) -> None:
        """Its state is never stale."""

    async def _only_on_servers(self, *arguments: Any, **keywords: Any) -> None:
        raise NotImplementedError("that is only available for server-side jobs")

    retry = events = stats = timeline = stack = _only_on_servers
    capture_profile = profile_status = wait_for_profile = profile_artifact = _only_on_servers
