"""One plugin's changes to one host, and how they are undone."""

import functools
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from aliquot._errors import AliquotWarning
from aliquot._routing.call import Call
from aliquot._routing.imports import when_imported

Route = Callable[[Call], Any]


class Patches:
    """The hook `aliquot_enable` changes its host through this, so that `disable` can undo it."""

    def __init__(self, log: str = "aliquot") -> None:
        self.options: Mapping[str, Any] = {}
        self.is_strict = False
        self._logger_name = log
        self._logged_messages: set[str] = set()
        self._routed: set[Callable[..., Any]] = set()
        self._undo_stack = ExitStack()

    def route(self, owner: Any, attribute: str, name: str, route: Route | str) -> None:
        """Have each call of a function or method run `route(call)`, and record it under `name`.

        The route of a coroutine function must be a coroutine function too. A route may be given as
        the text `"module:function"`. Its module is then imported at the first call, so a program
        that makes no such call does not wait for the import.
        """
        import inspect
        import pkgutil

        stock = getattr(owner, attribute)

        def start(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Route, Call]:
            call = Call(name, stock, arguments, keywords, self.options, self.is_strict, self._say)
            function = pkgutil.resolve_name(route) if isinstance(route, str) else route
            return function, call

        def run(*arguments: Any, **keywords: Any) -> Any:
            if routed not in self._routed:  # the program has kept this function past `disable`
                return stock(*arguments, **keywords)
            function, call = start(arguments, keywords)
            with call.recording():
                return function(call)

        async def run_async(*arguments: Any, **keywords: Any) -> Any:
            if routed not in self._routed:
                return await stock(*arguments, **keywords)
            function, call = start(arguments, keywords)
            with call.recording():
                return await function(call)

        wrapper = run_async if inspect.iscoroutinefunction(stock) else run
        routed = functools.wraps(stock)(wrapper)
        self._routed.add(routed)
        is_static = isinstance(_stored(owner, attribute), staticmethod | classmethod)
        self.replace(owner, attribute, staticmethod(routed) if is_static else routed)

    def replace(self, owner: Any, attribute: str, value: Any) -> None:
        """Set an attribute. `undo` puts the old value back, unless it was replaced again since."""
        stock = _stored(owner, attribute)

        def put_back() -> None:
            if hasattr(owner, attribute) and _stored(owner, attribute) is value:
                setattr(owner, attribute, stock)

        setattr(owner, attribute, value)
        self._undo_stack.callback(put_back)

    def when_imported(self, module: str, action: Callable[[ModuleType], None]) -> None:
        """Call `action` with another module, now or once the program imports it.

        If the action fails, all these patches are undone with a warning, and the import goes on.
        """

        def guarded(imported: ModuleType) -> None:
            try:
                action(imported)
            except Exception as error:
                self.undo()
                message = f"{self._logger_name} could not patch {module}: {error!r}"
                warnings.warn(message, AliquotWarning, stacklevel=1)

        self._undo_stack.callback(when_imported(module, guarded))

    def undo(self) -> None:
        """Put back all that was replaced, and stop waiting for imports."""
        self._routed.clear()
        self._undo_stack.close()

    def _say(self, message: str) -> None:
        import logging

        if message not in self._logged_messages:
            self._logged_messages.add(message)
            logging.getLogger(self._logger_name).warning(message)


def _stored(owner: Any, attribute: str) -> Any:
    """Return an attribute as it is stored. `getattr` would unwrap a static or a class method."""
    own = getattr(owner, "__dict__", {})
    return own[attribute] if attribute in own else getattr(owner, attribute)
