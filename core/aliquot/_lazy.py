"""The names of a plugin's package, which need a host library that may not be installed."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import lazy_loader

from aliquot._errors import UnavailableError


def lazy_exports(
    package: str, file: str, host: str, install: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """Return `__getattr__`, `__dir__` and `__all__` for the names in a package's `__init__.pyi`.

    While the module `host` is missing, asking for a name is an `UnavailableError` that gives the
    command `install`, and `dir` lists no names, so that tools which inspect the package still work.
    """
    import_name, _, names = lazy_loader.attach_stub(package, file)

    def find(name: str) -> Any:
        if name in names and find_spec(host) is None:
            raise UnavailableError(f"{name} needs the module {host!r}; install it with: {install}")
        return import_name(name)

    def list_names() -> list[str]:
        return names if find_spec(host) else []

    return find, list_names, names
