"""Writing a file so that a failure leaves what was there."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aliquot._errors import InvalidValueError


@contextmanager
def whole_or_not_at_all(output: Path) -> Iterator[Path]:
    """Yield a path to write to, which becomes `output` only if all goes well."""
    check_writable(output)
    with tempfile.TemporaryDirectory(prefix=".aliquot-", dir=output.parent) as folder:
        yield (draft := Path(folder, output.name))
        draft.replace(output)


def check_writable(output: Path) -> None:
    if not output.parent.is_dir() or (output.exists() and not output.is_file()):
        raise InvalidValueError(f"{output} must be a file in a folder that exists")
