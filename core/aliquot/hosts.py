"""What a plugin for a host library needs beside the algorithms, so that all behave alike."""

from aliquot._engines import Engine
from aliquot._errors import check_choice, check_integer, printable
from aliquot._files import atomic_write, check_writable, spilling, stored_arrays, writing
from aliquot._jit.threads import limit_threads, parallel_map, thread_count
from aliquot._routing.call import Call
from aliquot._routing.patches import Patches
from aliquot._scratch import temporary_folder

__all__ = [
    "Call",
    "Engine",
    "Patches",
    "atomic_write",
    "check_choice",
    "check_integer",
    "check_writable",
    "limit_threads",
    "parallel_map",
    "printable",
    "spilling",
    "stored_arrays",
    "temporary_folder",
    "thread_count",
    "writing",
]
