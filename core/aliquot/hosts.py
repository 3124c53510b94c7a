"""What a plugin for a host library needs beside the algorithms, so that all behave alike."""

from aliquot._engines import Engine
from aliquot._errors import check_choice, check_integer
from aliquot._lazy import lazy_exports
from aliquot._storing import stored_arrays, whole_or_not_at_all
from aliquot.backends._threads import limit_threads

__all__ = [
    "Engine",
    "check_choice",
    "check_integer",
    "lazy_exports",
    "limit_threads",
    "stored_arrays",
    "whole_or_not_at_all",
]
