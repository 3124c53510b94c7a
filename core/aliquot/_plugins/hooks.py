"""Joining the plugins' hooks in one pluggy manager, so that the faults of each stay its own."""

import functools
from collections.abc import Callable, Generator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import pluggy

from aliquot import hookspecs
from aliquot._errors import AliquotError, PluginError
from aliquot._plugins.loading import BUILT_IN, Plugin, is_wrapper, new_manager

_SOURCE, _EVENT = "aliquot_open_source", "aliquot_on_event"  # the other hooks offer things by name


class Claim(NamedTuple):
    """One plugin's offer under some name."""

    plugin: Plugin
    offer: Any
    precedence: int = 0
    """1 for `tryfirst`, and -1 for `trylast`."""


class Hooks:
    """Unless a hook says otherwise, the plugins are asked in the order given."""

    def __init__(self, plugins: Sequence[Plugin]) -> None:
        manager, every = new_manager(), [(one, *each) for one in plugins for each in one.hooks]
        # pluggy calls the latest to be registered first, but among those marked `trylast`, last.
        every = [e for e in every[::-1] if not e[2].trylast] + [e for e in every if e[2].trylast]
        for plugin, hook, found in every:
            if not (plugin.missing and (hook in (_SOURCE, _EVENT) or is_wrapper(found))):
                guard = self._checked_wrapper if is_wrapper(found) else self._guarded
                function = functools.wraps(getattr(hookspecs, hook))(guard(plugin, hook, found))
                function = hookspecs.hookimpl(function, **found.opts | {"specname": None})
                manager.register(SimpleNamespace(owner=plugin, **{hook: function}))
        self.call: Any = manager.hook
        # By hook, name and the offer's id, since a wrapper may rebuild the answers that hold it.
        self._claims: dict[tuple[str, str, int], list[Claim]] = {}

    def offers(self, hook: str) -> dict[str, list[Claim]]:
        """Return, for each name that the hook offers, who offers what."""
        caller, found = getattr(self.call, hook), dict[str, list[Claim]]()
        offered = {(name, id(o)): o for answer in caller() for name, o in _by_name(answer).items()}
        for (name, identity), offer in offered.items():
            forced = [Claim(caller.get_hookimpls()[-1].plugin.owner, offer)]  # by a `hookwrapper`
            found.setdefault(name, []).extend(self._claims.get((hook, name, identity), forced))
        return dict(sorted(found.items()))

    def _guarded(self, plugin: Plugin, hook: str, found: pluggy.HookImpl) -> Callable[..., Any]:
        """Return an implementation that reports its faults, and gives `None` in their place.

        It is not called again after one, unless its answer depends on the data it is asked about.
        """
        broken = False

        def call(*values: Any) -> Any:
            nonlocal broken
            try:
                answer = None if broken else _call(hook, found, values)
                if answer is None or hook in (_SOURCE, _EVENT):
                    return _source(answer) if hook == _SOURCE else None
                for name, offer in (answer := _by_name(answer)).items():
                    claims = self._claims.setdefault((hook, name, id(offer)), [])
                    claim = Claim(plugin, offer, found.tryfirst - found.trylast)
                    claims += [claim] * (claim not in claims)
                return answer
            except Exception as error:
                broken = hook != _SOURCE
                if not broken and (isinstance(error, AliquotError) or plugin.origin == BUILT_IN):
                    raise  # the fault lies with this data, or with the user's code that makes it
                plugin.report(f"failed in {hook}", error)
                return None

        return call

    def _checked_wrapper(self, plugin: Plugin, hook: str, found: pluggy.HookImpl) -> Any:
        def call(*values: Any) -> Generator[None, Any, Any]:
            result = yield from _call(hook, found, values)
            if found.hookwrapper or hook == _EVENT:
                return result
            try:
                if hook == _SOURCE:
                    return _source(result)
                for name, offer in (item for each in result for item in _by_name(each).items()):
                    self._claims.setdefault((hook, name, id(offer)), [Claim(plugin, offer)])
            except (AttributeError, TypeError) as error:
                message = f"the wrapper of {hook} in plugin {plugin.name!r} must return a result"
                raise PluginError(f"{message} like the one it is given, not {result!r}") from error
            return result

        return call


def _call(hook: str, found: pluggy.HookImpl, values: tuple[Any, ...]) -> Any:
    given = dict(zip(getattr(hookspecs, hook).__code__.co_varnames, values, strict=False))
    return found.function(*map(given.get, found.argnames))


def _source(answer: Any) -> Any:
    if answer is not None and not hasattr(answer, "batches"):
        raise TypeError(f"it gave a {type(answer).__name__}, not a Source")
    return answer


def _by_name(answer: Any) -> dict[str, Any]:
    """Return a mapping of factories, or a list of commands, as a dictionary."""
    named = (each if isinstance(each, tuple) else (each.name, each) for each in answer)
    pairs = answer.items() if hasattr(answer, "keys") else named
    return {str(name): offer for name, offer in pairs}
