"""A package whose names need a library that may not be installed."""

import importlib
import importlib.util
from collections.abc import Callable, Mapping
from typing import Any

from aliquot._errors import UnavailableError


def lazy_exports(
    package: str, homes: Mapping[str, str], host: str, install: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a package's `__getattr__` and `__dir__`, which import each name on first use.

    `homes` gives the module of the package that defines each name. While the module `host` is
    missing, a name is an `UnavailableError` that gives the command `install`.
    """

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if importlib.util.find_spec(host) is None:
            raise UnavailableError(f"{name} needs the module {host!r}; install it with: {install}")
        return getattr(importlib.import_module(f"{package}.{homes[name]}"), name)

    return find, lambda: list(homes) if importlib.util.find_spec(host) else []
