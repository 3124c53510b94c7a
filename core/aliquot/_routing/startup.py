"""What `aliquot.pth` runs before any program, if `ALIQUOT_ENABLE` is set."""

import atexit
import functools
import os
import sys
from contextlib import suppress

from aliquot._routing import environment
from aliquot._routing.pools import is_starting_fork_server
from aliquot._routing.summary import summary
from aliquot._routing.switch import switch_on

_ON = ("1", "true", "yes", "on", environment.STRICT)
_OFF = ("0", "false", "no", "off", "")


def start() -> None:
    """Enable aliquot in this process, if `ALIQUOT_ENABLE` says so."""
    if is_starting_fork_server():
        del os.environ[environment.ENABLE]  # `patch_spawn` tells each of the server's children
    elif environment.ENABLE in os.environ:
        _enable_once()


@functools.cache  # Python runs the `.pth` files of a virtual environment twice
def _enable_once() -> None:
    value = environment.enable_setting()
    if value in _OFF:
        return
    if value not in _ON:
        message = f"{environment.ENABLE} must be 1, strict or 0, not {value!r}, so it is ignored"
        print(f"aliquot: warning: {message}", file=sys.stderr)
        return
    is_inherited = os.environ.get(environment.TARGETS)
    targets = environment.inherited_targets() if is_inherited else environment.installed_targets()
    switch_on(targets, is_strict=value == environment.STRICT)
    atexit.register(_print_summary)


def _print_summary() -> None:
    """Print the summary, if this is the process that `aliquot run` started.

    Import nothing here. Defining a `NamedTuple` runs `eval`, which resets Ctrl-C's exit status.
    """
    if os.environ.get(environment.SUMMARY) == str(os.getpid()) and sys.__stderr__:
        with suppress(OSError, ValueError):  # the program has closed the stream
            print(summary(), file=sys.__stderr__)
