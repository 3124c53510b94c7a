"""Two devices, with their memory, streams and events."""

import threading
import weakref
from types import SimpleNamespace

import numpy as np


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    status = 1


class Machine:
    """What tests set and read."""

    def __init__(self):
        self.used = 0
        self.lock = threading.RLock()
        self.reset()

    def reset(self):
        self.capacity = 1 << 34
        self.peak = self.used
        self.downloaded = 0
        self.launches = set()

    def hold(self, data):
        with self.lock:
            if self.used + data.nbytes > self.capacity:
                raise OutOfMemoryError(f"Out of memory allocating {data.nbytes:,} bytes")
            self._count(data.nbytes)
        weakref.finalize(data, self._count, -data.nbytes)

    def _count(self, change):
        with self.lock:
            self.used += change
            self.peak = max(self.peak, self.used)


class Current(threading.local):
    def __init__(self):
        self.devices = [0]
        self.streams = [], []


machine = Machine()
current = Current()


class Device:
    compute_capability = "90"

    def __init__(self, id):
        self.id = id

    def __eq__(self, other):
        return self.id == getattr(other, "id", None)

    def __enter__(self):
        current.devices.append(self.id)

    def __exit__(self, *error):
        current.devices.pop()


class Event:
    def synchronize(self):
        self.stream.synchronize()


class Stream:
    """A copy that is put in a stream happens only once something waits for it."""

    def __init__(self, non_blocking=False, ptr=None):
        self.ptr = id(self) if ptr is None else ptr
        self.waiting = []

    def __enter__(self):
        current.streams[current.devices[-1]].append(self)

    def __exit__(self, *error):
        current.streams[current.devices[-1]].pop()

    def synchronize(self):
        while self.waiting:
            self.waiting.pop(0)()

    def record(self, event=None):
        event = event or Event()
        event.stream = self
        return event

    def wait_event(self, event):
        event.synchronize()


Stream.null = Stream(ptr=0)
Stream.ptds = Stream(ptr=2)


def current_stream():
    return [Stream.null, *current.streams[current.devices[-1]]][-1]


cuda = SimpleNamespace(
    Device=Device,
    Stream=Stream,
    get_current_stream=current_stream,
    alloc_pinned_memory=lambda size: np.empty(size + 512, np.uint8).data,
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        getDevice=lambda: current.devices[-1],
        getDeviceCount=lambda: 2,
        memGetInfo=lambda: (machine.capacity - machine.peak, machine.capacity),
    ),
)

pool = SimpleNamespace(
    free_bytes=lambda: machine.peak - machine.used,
    get_limit=lambda: 0,
    total_bytes=lambda: machine.peak,
)
