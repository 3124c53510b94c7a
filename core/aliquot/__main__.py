"""The `aliquot` command, and `python -m aliquot`."""

import sys
from contextlib import suppress

from aliquot._errors import AliquotError
from aliquot._routing.launch import launch, own_flags


def main() -> int:
    """Run the command line, and return its exit status.

    `aliquot run` starts without loading the other commands, which takes a third of a second.
    """
    is_run = sys.argv[1:2] == ["run"]
    asks_for_help = sys.argv[2:3] in (["-h"], ["--help"])
    if is_run and not asks_for_help:
        with suppress(AliquotError):  # `_cli` then meets the same error, and reports it
            launch(sys.argv[2:], own_flags())
    from aliquot import _cli

    return _cli.main()


if __name__ == "__main__":
    raise SystemExit(main())
