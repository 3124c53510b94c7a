"""Helper processes that compile the usual kernels while the first job after an install runs.

Numba compiles on one thread. The helpers start from the end of `_compiling.native.USUAL` and the
job from its beginning. Each skips the kernels that it finds in the cache, so no locks are needed.
"""

import atexit
import functools
import os
import sys
from contextlib import suppress

from aliquot._jit.cache import writable_folder
from aliquot._jit.threads import thread_count

_MAX_HELPERS = 5  # each takes 200 MB, and more would only wait for the slowest kernel


@functools.cache
def compile_ahead() -> None:
    """Start a helper for each spare core. If that fails, the job compiles everything itself."""
    import subprocess

    is_python = os.path.basename(sys.executable or "").startswith("python")  # noqa: PTH119
    if not is_python or writable_folder() is None:
        return
    n_helpers = min(thread_count() - 1, _MAX_HELPERS)
    for number in range(n_helpers):
        command = [sys.executable, "-P", "-m", "aliquot._compiling", str(number), str(n_helpers)]
        silent = subprocess.DEVNULL
        with suppress(OSError):
            helper = subprocess.Popen(command, stdin=silent, stdout=silent, stderr=silent)
            # Exit handlers run in reverse order, so the helper is ended and then waited for.
            atexit.register(helper.wait)
            atexit.register(helper.terminate)
