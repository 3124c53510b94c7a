"""The files, threads and engines that the core shares with our own plugins, but not with others."""

from aliquot._engines import Engine
from aliquot._errors import printable
from aliquot._files import check_writable, spilling, stored_arrays, writing
from aliquot._jit.threads import parallel_map
from aliquot._scratch import temporary_folder
from aliquot.sources._source import as_bytes

__all__ = [
    "Engine",
    "as_bytes",
    "check_writable",
    "parallel_map",
    "printable",
    "spilling",
    "stored_arrays",
    "temporary_folder",
    "writing",
]
