"""What a plugin for a host library needs beside the algorithms, so that all behave alike."""

from aliquot._engines import Engine
from aliquot._errors import check_choice, check_integer
from aliquot._files import atomic_write, stored_arrays
from aliquot._files import atomic_write as whole_or_not_at_all  # its first name
from aliquot._lazy import lazy_exports
from aliquot.backends._threads import limit_threads

__all__ = [
    "Engine",
    "atomic_write",
    "check_choice",
    "check_integer",
    "lazy_exports",
    "limit_threads",
    "stored_arrays",
    "whole_or_not_at_all",
]
