"""Calling the plugins' hooks through pluggy, so that the faults of each plugin stay its own.

pluggy finds and checks each plugin's hooks, and it runs the calls. But we register every hook again
behind a guard, since the manual promises three things that pluggy does not give:

- A hook that raises is reported, and the other plugins are still asked. pluggy ends the call.
- An offer is known by its plugin, for errors and for contested names. pluggy returns bare answers.
- Hooks marked `trylast` keep the plugins' order, so the built-in sources always come last.
"""

import functools
from collections.abc import Callable, Generator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from aliquot import hookspecs
from aliquot._errors import AliquotError, PluginError
from aliquot._plugins.loading import BUILT_IN, Implementation, Plugin, new_manager

# All the other hooks that are called through a registry offer things by name.
_OPEN_SOURCE = "aliquot_open_source"
_ON_EVENT = "aliquot_on_event"


class Claim(NamedTuple):
    """One plugin's offer under some name."""

    plugin: Plugin
    offer: Any
    precedence: int = 0
    """The precedence is 1 for a hook marked `tryfirst`, and -1 for one marked `trylast`."""


class _OfferKey(NamedTuple):
    """An offer is known by its identity, since a wrapper may rebuild the answers that hold it."""

    hook: str
    name: str
    identity: int


class Hooks:
    """The hooks of several plugins, which are asked in the order given unless one is marked."""

    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self._manager = new_manager()
        self._claims: dict[_OfferKey, list[Claim]] = {}
        self.call: Any = self._manager.hook
        usable = [
            (plugin, implementation)
            for plugin in plugins
            for implementation in plugin.implementations
            if _is_usable(plugin, implementation)
        ]
        # pluggy calls the latest to be registered first, unless it is marked `trylast`.
        for plugin, implementation in reversed(usable):
            if not implementation.found.trylast:
                self._register(plugin, implementation)
        for plugin, implementation in usable:
            if implementation.found.trylast:
                self._register(plugin, implementation)

    def offers(self, hook: str) -> dict[str, list[Claim]]:
        """Call a hook, and return the claims to each name that it offers, sorted by name."""
        caller = getattr(self.call, hook)
        offered = {}
        for answer in caller():
            for name, offer in _by_name(answer).items():
                offered[_OfferKey(hook, name, id(offer))] = offer
        claims: dict[str, list[Claim]] = {}
        for key, offer in offered.items():
            # No guard sees an offer that an old-style `hookwrapper` has forced into the result.
            outermost = caller.get_hookimpls()[-1].plugin.owner
            known = self._claims.get(key, [Claim(outermost, offer)])
            claims.setdefault(key.name, []).extend(known)
        return dict(sorted(claims.items()))

    def _register(self, plugin: Plugin, implementation: Implementation) -> None:
        hook = implementation.hook
        make_guard = self._guarded_wrapper if implementation.is_wrapper else self._guarded
        guard = make_guard(plugin, implementation)
        # With the signature of the specification, the guard is given all the hook's arguments.
        functools.update_wrapper(guard, getattr(hookspecs, hook))
        options = implementation.found.opts | {"specname": None}
        marked = hookspecs.hookimpl(guard, **options)
        self._manager.register(SimpleNamespace(owner=plugin, **{hook: marked}))

    def _guarded(self, plugin: Plugin, implementation: Implementation) -> Callable[..., Any]:
        """Return a function that calls a hook, and answers `None` after reporting a fault.

        A hook that has failed is not called again, unless its answer depends on the data.
        """
        hook = implementation.hook
        has_failed = False

        def guard(*values: Any) -> Any:
            nonlocal has_failed
            if has_failed:
                return None
            try:
                answer = self._invoke(implementation, values)
                if answer is None or hook == _ON_EVENT:
                    return None
                if hook == _OPEN_SOURCE:
                    return _checked_source(answer)
                return self._record_offers(plugin, implementation, answer)
            except Exception as error:
                if hook != _OPEN_SOURCE:
                    has_failed = True
                elif isinstance(error, AliquotError) or plugin.origin == BUILT_IN:
                    raise  # The fault lies with this data, or with the user's code that makes it.
                plugin.report(f"failed in {hook}", error)
                return None

        return guard

    def _guarded_wrapper(self, plugin: Plugin, implementation: Implementation) -> Any:
        """Return a wrapper that runs a plugin's wrapper, and names it if its result is unusable."""
        hook = implementation.hook

        def guard(*values: Any) -> Generator[None, Any, Any]:
            result = yield from self._invoke(implementation, values)
            if implementation.found.hookwrapper or hook == _ON_EVENT:
                return result
            try:
                if hook == _OPEN_SOURCE:
                    return _checked_source(result)
                self._record_added_offers(plugin, hook, result)
            except (AttributeError, TypeError) as error:
                raise PluginError(
                    f"the wrapper of {hook} in plugin {plugin.name!r} must return a result like "
                    f"the one it is given, not {result!r}"
                ) from error
            return result

        return guard

    def _invoke(self, implementation: Implementation, values: tuple[Any, ...]) -> Any:
        """Call an implementation with those of the hook's arguments that it takes."""
        names = getattr(self.call, implementation.hook).spec.argnames
        arguments = dict(zip(names, values, strict=True))
        found = implementation.found
        return found.function(*(arguments[name] for name in found.argnames))

    def _record_offers(
        self, plugin: Plugin, implementation: Implementation, answer: Any
    ) -> dict[str, Any]:
        """Note who has made each offer of an answer, and return the offers by name."""
        offers = _by_name(answer)
        precedence = implementation.found.tryfirst - implementation.found.trylast
        for name, offer in offers.items():
            claims = self._claims.setdefault(_OfferKey(implementation.hook, name, id(offer)), [])
            claim = Claim(plugin, offer, precedence)
            if claim not in claims:
                claims.append(claim)
        return offers

    def _record_added_offers(self, plugin: Plugin, hook: str, answers: Any) -> None:
        """Give a wrapper's plugin the offers in its result that no other plugin has made."""
        for answer in answers:
            for name, offer in _by_name(answer).items():
                self._claims.setdefault(_OfferKey(hook, name, id(offer)), [Claim(plugin, offer)])


def _is_usable(plugin: Plugin, implementation: Implementation) -> bool:
    """A plugin that lacks a module only makes offers, so that an error can say what to install."""
    makes_offers = implementation.hook not in (_OPEN_SOURCE, _ON_EVENT)
    return not plugin.missing or (makes_offers and not implementation.is_wrapper)


def _checked_source(answer: Any) -> Any:
    if answer is not None and not hasattr(answer, "batches"):
        raise TypeError(f"it gave a {type(answer).__name__}, not a Source")
    return answer


def _by_name(answer: Any) -> dict[str, Any]:
    """Return a mapping of factories, or a list of commands or of pairs, as a dictionary."""
    if hasattr(answer, "keys"):
        return {str(name): offer for name, offer in answer.items()}
    pairs = (each if isinstance(each, tuple) else (each.name, each) for each in answer)
    return {str(name): offer for name, offer in pairs}
