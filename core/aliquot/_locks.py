"""Locks that a forked child does not inherit while another thread holds them."""

import os
import threading
import weakref
from typing import Any

_locks: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
_held: dict[int, list[Any]] = {}  # by the thread that forks


def hold_over_fork(lock: Any, innermost: bool = False) -> Any:
    """Make a fork wait for a reentrant lock. No other is ever taken inside the `innermost`."""
    _locks[lock] = innermost
    return lock


def _acquire() -> None:
    locks = filter(None, (reference() for reference in _locks.keyrefs()))
    held = _held[threading.get_ident()] = []
    for lock in sorted(locks, key=lambda lock: _locks[lock]):
        lock.acquire()
        held.append(lock)


def _release() -> None:
    for lock in reversed(_held.pop(threading.get_ident(), [])):
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)
