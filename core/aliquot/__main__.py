"""The `aliquot` command, and `python -m aliquot`."""

import sys
from contextlib import suppress

from aliquot._errors import AliquotError
from aliquot._routing.launch import launch, own_flags


def main() -> int:
    """Start `run` without loading the other commands, which takes a third of a second."""
    if sys.argv[1:2] == ["run"] and sys.argv[2:3] not in (["-h"], ["--help"]):
        with suppress(AliquotError):  # the command meets it again, and reports it
            launch(sys.argv[2:], own_flags())
    from aliquot import _cli

    return _cli.main()


if __name__ == "__main__":
    raise SystemExit(main())
