"""`aliquot run`, which replaces its own process by a Python that runs the user's program.

So the program has the same process, streams, signals, exit status and `__main__` as under `python`.
"""

import os
import site
import sys
from collections.abc import Sequence
from typing import NoReturn

from aliquot._errors import InvalidValueError, UnavailableError
from aliquot._routing import environment

HELP = """Run a Python program with aliquot enabled, and then list its calls.

What follows `run` is given to Python as it is: a script, -m and a module, or
-c and a program, and then their arguments. The program's workers are enabled
too. With --strict, a call that would be left to its host is an error."""
USAGE = "[--strict] (SCRIPT | -m MODULE | -c PROGRAM) [ARGUMENT]..."


def launch(arguments: Sequence[str], flags: Sequence[str] = ()) -> NoReturn:
    """Run what follows `aliquot run`. The `flags` are those that this Python was given."""
    has_strict_flag = "--strict" in arguments[:1]
    program = arguments[1:] if has_strict_flag else arguments
    is_strict = has_strict_flag or environment.enable_setting() == environment.STRICT
    if not program:
        raise InvalidValueError(f"no program is given; the usage is: aliquot run {USAGE}")
    if sys.platform == "win32":
        raise UnavailableError("Windows cannot replace a process; set ALIQUOT_ENABLE=1 instead")
    folders = *site.getsitepackages(), site.getusersitepackages()
    if not any(os.path.exists(f"{folder}/aliquot.pth") for folder in folders):
        raise UnavailableError(
            f"aliquot.pth is not in the site-packages of {sys.executable}, so Python would not "
            "enable aliquot; install aliquot there, or call aliquot.enable() in the program"
        )
    environment.export(environment.installed_targets(), is_strict, record="")
    os.environ[environment.SUMMARY] = str(os.getpid())
    os.execv(sys.executable, [sys.executable, *flags, *program])


def own_flags() -> list[str]:
    """Return this Python's options, such as the `-u` of `python -u -m aliquot run`."""
    flags = sys.orig_argv[1 : -len(sys.argv)]
    # The `m` that named this module is dropped, and with it a `-` that then has no letters.
    if flags and flags[-1].startswith("-") and flags[-1].endswith("m"):
        flags[-1] = flags[-1].removesuffix("m")
    return [flag for flag in flags if flag != "-"]
