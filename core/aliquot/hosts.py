"""What a plugin for a host library needs beside the algorithms, so that all behave alike."""

from aliquot._errors import check_choice, check_integer
from aliquot._files import atomic_write
from aliquot._jit.threads import limit_threads, thread_count
from aliquot._routing.call import Call
from aliquot._routing.patches import Patches

__all__ = [
    "Call",
    "Patches",
    "atomic_write",
    "check_choice",
    "check_integer",
    "limit_threads",
    "thread_count",
]
