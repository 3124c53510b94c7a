"""Locks that are safe across a fork.

A child has only the thread that forked, so a lock that another thread held would stay locked for
ever. Hence the forking thread takes all these locks first, and both processes then release them.
"""

import os
import threading
import weakref
from typing import Any

_is_innermost: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
"""Its keys are all the locks that a fork waits for."""

_held_by_thread: dict[int, list[Any]] = {}


def hold_over_fork(lock: Any, innermost: bool = False) -> Any:
    """Make every fork wait for a reentrant lock, and return that lock.

    A lock is `innermost` if no other is ever taken while it is held. A fork takes it last.
    """
    _is_innermost[lock] = innermost
    return lock


def _acquire_all() -> None:
    # `keyrefs` makes a copy, so other threads may add locks meanwhile.
    referents = [reference() for reference in _is_innermost.keyrefs()]
    locks = [lock for lock in referents if lock is not None]
    locks.sort(key=lambda lock: _is_innermost[lock])
    held: list[Any] = []
    _held_by_thread[threading.get_ident()] = held
    for lock in locks:
        lock.acquire()
        held.append(lock)


def _release_all() -> None:
    held = _held_by_thread.pop(threading.get_ident(), [])
    for lock in reversed(held):
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all
    )
