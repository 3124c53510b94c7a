"""Running a build without blocking LanceDB's event loop, or as a job of `create_index_async`."""

import asyncio
import threading
import uuid
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import lancedb.exceptions

Result = TypeVar("Result")

_running: set[asyncio.Task[Any]] = set()  # The event loop holds its tasks only weakly.


async def on_thread(work: Callable[[], Result], cancelled: threading.Event) -> Result:
    """Run `work` on another thread, and return its result.

    If the caller is cancelled, this sets `cancelled` and waits for `work` to delete its files.
    """
    task = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        cancelled.set()
        with suppress(Exception):
            await task
        raise


class LocalJob:
    """A job that runs in this process, with the interface that LanceDB's `AsyncJob` expects."""

    id = None
    job_type = None
    attempt = 1
    _description = None

    def __init__(self, work: Coroutine[Any, Any, Any]) -> None:
        self.job_id = str(uuid.uuid4())
        self.operation_id = self.job_id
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
        """Wait for the job to end. If the wait times out, the job keeps running."""
        await asyncio.wait([self._task])
        if self._task.cancelled():
            raise lancedb.exceptions.JobCancelledError("Job was cancelled")
        error = self._task.exception()
        if error is not None:
            raise lancedb.exceptions.JobFailedError(f"Job failed: {error}") from error

    async def cancel(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def refresh(self) -> None:
        """Do nothing, since the state of a local job is never stale."""

    async def _only_on_servers(self, *arguments: Any, **keywords: Any) -> None:
        raise NotImplementedError("this method is only available for server-side jobs")

    retry = events = stats = timeline = stack = _only_on_servers
    capture_profile = profile_status = wait_for_profile = profile_artifact = _only_on_servers
