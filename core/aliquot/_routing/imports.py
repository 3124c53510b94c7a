"""Acting on a module once the program has imported it."""

import importlib.util
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[ModuleType], None]


def when_imported(name: str, action: Action) -> Callable[[], None]:
    """Call `action` with a module, now or once it is imported. Return a function to cancel that."""
    if sys.modules.get(name):
        action(importlib.import_module(name))  # another thread may still be importing it
        return lambda: None
    watcher = _Watcher(name, action)
    sys.meta_path.insert(0, watcher)
    return watcher.cancel


class _Watcher:
    """An import finder that lets the other finders find a module, and then wraps its loader."""

    def __init__(self, name: str, action: Action) -> None:
        self._name = name
        self._action = action
        # This flag needs no lock, since Python holds its import lock while it asks a finder.
        self._is_finding = False

    def cancel(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        if spec is None or spec.loader is None:
            return None
        spec.loader = _Loader(spec.loader, self._on_import)
        return spec  # type: ignore[no-any-return]

    def _on_import(self, module: ModuleType) -> None:
        if self in sys.meta_path:
            self.cancel()
            self._action(module)


class _Loader:
    """A loader that runs a module's own loader and then an action, and leaves no trace."""

    def __init__(self, own_loader: Any, action: Action) -> None:
        self._own_loader = own_loader
        self._action = action

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own_loader, name)

    def exec_module(self, module: Any) -> None:
        module.__spec__.loader = self._own_loader
        module.__loader__ = self._own_loader
        self._own_loader.exec_module(module)
        self._action(module)
