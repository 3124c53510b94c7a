"""The set of plugins that a call draws on."""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from aliquot._errors import (
    AliquotError,
    InvalidTypeError,
    InvalidValueError,
    PluginError,
    UnavailableError,
    check_choice,
)
from aliquot._events import Event, Phase
from aliquot._plugins import BUILT_IN, Plugin
from aliquot.backends import Backend

if TYPE_CHECKING:
    from aliquot.candidates import CandidateSampler
    from aliquot.rows import RowSampler

_Claims = dict[str, list[tuple[Plugin, Any]]]

_DLPACK_CUDA = (2, 13)  # device memory, and managed memory

# What each hook that registers things by name gives, and how its answer is read.
OFFERS: dict[str, tuple[str, Callable[[Any], dict[str, Any]]]] = {
    "device": ("aliquot_backends", dict),
    "sampler": ("aliquot_row_samplers", dict),
    "candidate sampler": ("aliquot_candidate_samplers", dict),
    "sketcher": ("aliquot_sketchers", dict),
    "command": ("aliquot_commands", lambda commands: {c.name: c for c in commands}),
}


class Registry:
    """The built-ins, the installed plugins, and any `plugins` given here as modules or objects.

    Calls use `Registry.default()` unless they are passed a `registry=`. A registry never gains or
    loses a plugin, so a test or an application builds its own and patches nothing.

    `installed=False` leaves out installed plugins. So does naming them, separated by commas, in
    the environment variable `ALIQUOT_DISABLED_PLUGINS`.
    """

    def __init__(self, *plugins: object, installed: bool = True) -> None:
        builtin = functools.partial(importlib.import_module, "aliquot._builtin")
        self._plugins = [
            *(Plugin.load(_name_of(p), "given", functools.partial(_same, p)) for p in plugins),
            *(_installed() if installed else ()),
            Plugin.load("builtin", BUILT_IN, builtin),
        ]
        self._claims: dict[str, _Claims] = {}

    @staticmethod
    @functools.cache
    def default() -> Registry:
        """Return the registry of what is installed, which is loaded once."""
        return Registry()

    def backend(self, device: str | Backend = "auto", data: object = None) -> Backend:
        """Return the backend that `device` names, such as `"cpu"` or `"cuda:1"`.

        `"auto"` is the device that the array `data` is on. Without `data`, it is a GPU if a
        plugin offers one that works, and else the CPU.
        """
        if isinstance(device, Backend):
            return device
        if not isinstance(device, str):
            raise InvalidTypeError(f"device must be a name or a Backend, not {device!r}")
        if device == "auto":
            if data is None and "cuda" in self._offers("device"):
                with suppress(UnavailableError):
                    return self.backend("cuda")
            kind, number = getattr(data, "__dlpack_device__", lambda: (1, 0))()
            return self.backend(f"cuda:{number}" if kind in _DLPACK_CUDA else "cpu")
        name, colon, index = device.partition(":")
        if colon and not index.isdecimal():
            raise InvalidValueError(f"device {device!r} must end in a number, as 'cuda:1' does")
        backend = self._make("device", name, *([int(index)] if colon else []))
        if not isinstance(backend, Backend):
            owner = self._find("device", name)[0].name
            raise PluginError(f"plugin {owner!r} made {backend!r} for {name!r}, not a Backend")
        return backend

    def row_sampler(self, name: str) -> RowSampler:
        """Return a new instance of the row sampler registered as `name`."""
        sampler: RowSampler = self._make("sampler", name)
        return sampler

    def candidate_sampler(self, name: str, /, *arguments: Any, **keywords: Any) -> CandidateSampler:
        """Return the candidate sampler registered as `name`, made with these arguments."""
        sampler: CandidateSampler = self._make("candidate sampler", name, *arguments, **keywords)
        return sampler

    def phase(self, name: str) -> Phase:
        """Return a context manager that times a phase of work and reports it to the listeners."""
        return Phase(name, self._tell)

    def _tell(self, event: Event) -> None:
        for plugin in self._plugins:
            if not plugin.missing:
                plugin.ask("aliquot_on_event", _same, event=event)

    def _first(self, hook: str, read: Callable[[Any], Any], **arguments: Any) -> Any:
        answers = (p.ask(hook, read, **arguments) for p in self._plugins if not p.missing)
        return next((answer for answer in answers if answer is not None), None)

    def _offers(self, noun: str) -> _Claims:
        if noun not in self._claims:
            claims: _Claims = {}
            for plugin in self._plugins:
                for name, offer in (plugin.ask(*OFFERS[noun]) or {}).items():
                    claims.setdefault(str(name), []).append((plugin, offer))
            self._claims[noun] = dict(sorted(claims.items()))
        return self._claims[noun]

    def _find(self, noun: str, name: str) -> tuple[Plugin, Any]:
        offers = self._offers(noun)
        claims = offers[check_choice(noun, name, offers)]
        working = [claim for claim in claims if not claim[0].missing]
        if not working:
            raise UnavailableError(f"the {noun} {name!r} {claims[0][0].missing}")
        if len(working) > 1:
            rivals = " and ".join(f"{plugin.name!r} ({plugin.origin})" for plugin, _ in working)
            raise PluginError(
                f"the plugins {rivals} each claim the {noun} {name!r}; "
                "uninstall one, or name it in ALIQUOT_DISABLED_PLUGINS"
            )
        return working[0]

    def _make(self, noun: str, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        plugin, factory = self._find(noun, name)
        try:
            return factory(*arguments, **keywords)
        except AliquotError:
            raise
        except Exception as error:
            message = f"plugin {plugin.name!r} could not make the {noun} {name!r}: {error!r}"
            raise PluginError(message) from error


def _same(value: object) -> object:
    return value


def _name_of(plugin: object) -> str:
    return str(getattr(plugin, "__name__", type(plugin).__name__))


def _installed() -> Iterator[Plugin]:
    from importlib.metadata import entry_points  # slow to import

    disabled = os.environ.get("ALIQUOT_DISABLED_PLUGINS", "").replace(",", " ").split()
    for point in sorted(entry_points(group="aliquot"), key=lambda point: point.name):
        if point.name not in disabled:
            package = f"{point.dist.name} {point.dist.version}, " if point.dist else ""
            yield Plugin.load(point.name, package + point.value, point.load)
