"""The set of plugins that a call draws on."""

from __future__ import annotations

import functools
import importlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from aliquot._errors import (
    AliquotError,
    AliquotWarning,
    FaultyDeviceError,
    InvalidTypeError,
    InvalidValueError,
    PluginError,
    UnavailableError,
    check_choice,
)
from aliquot._plugins.events import Phase
from aliquot._plugins.hooks import Claim, Hooks
from aliquot._plugins.loading import BUILT_IN, Plugin, installed_plugins
from aliquot.backends import Backend

if TYPE_CHECKING:
    from aliquot.candidates._protocol import CandidateSampler
    from aliquot.cluster._protocol import Clusterer
    from aliquot.rows._protocol import RowSampler


OFFERS = {
    "device": "aliquot_backends",
    "sampler": "aliquot_row_samplers",
    "candidate sampler": "aliquot_candidate_samplers",
    "sketcher": "aliquot_sketchers",
    "clusterer": "aliquot_clusterers",
    "command": "aliquot_commands",
}
"""For each kind of thing that plugins offer by name, this gives the hook that offers it."""


class Registry:
    """The built-ins, the installed plugins, and any `plugins` given here as modules or objects.

    Calls use `Registry.default()` unless they are passed a `registry=`. A registry never gains or
    loses a plugin, so a test or an application builds its own and patches nothing.

    `installed=False` leaves out installed plugins. So does naming them, separated by commas, in
    the environment variable `ALIQUOT_DISABLED_PLUGINS`.
    """

    def __init__(self, *plugins: object, installed: bool = True) -> None:
        self._plugins = [_load_given(plugin) for plugin in plugins]
        if installed:
            self._plugins.extend(installed_plugins())
        self._plugins.append(Plugin.load("builtin", BUILT_IN, _import_builtins))
        self._hooks = Hooks(self._plugins)
        self._claims: dict[str, dict[str, list[Claim]]] = {}

    @staticmethod
    @functools.cache
    def default() -> Registry:
        """Return the registry of what is installed, which is loaded once."""
        return Registry()

    def backend(self, device: str | Backend = "auto", data: object = None) -> Backend:
        """Return the backend that `device` names, such as `"cpu"` or `"cuda:1"`.

        `"auto"` is the device that the array `data` is on. Without `data`, it is the one of
        highest `Backend.priority` that works: a GPU, and else the CPU.
        """
        if isinstance(device, Backend):
            return device
        if not isinstance(device, str):
            raise InvalidTypeError(f"device must be a name or a Backend, not {device!r}")
        if device == "auto":
            return self._automatic(data)
        name, colon, index = device.partition(":")
        if colon and not index.isdecimal():
            raise InvalidValueError(f"device {device!r} must end in a number, as 'cuda:1' does")
        arguments = [int(index)] if colon else []
        backend = self._make("device", name, *arguments)
        if not isinstance(backend, Backend):
            owner = self._find("device", name).plugin.name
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

    def clusterer(self, name: str) -> Clusterer:
        """Return a new instance of the clusterer registered as `name`."""
        clusterer: Clusterer = self._make("clusterer", name)
        return clusterer

    def phase(self, name: str) -> Phase:
        """Return a context manager that times a phase of work and reports it to the listeners."""
        return Phase(name, lambda event: self._hooks.call.aliquot_on_event(event=event))

    def _automatic(self, data: object) -> Backend:
        """Return the backend of the device that `data` is on, or else the best one that works."""
        if data is not None:
            for name, kind in self._ranked_backends:
                index = kind.device_of(data)
                if index is not None:
                    with _warning_if_faulty():
                        return self.backend(f"{name}:{index}")
        for name, kind in self._ranked_backends:
            if kind.priority == 0:
                return self.backend(name)
            if kind.priority > 0 and data is None:
                with suppress(UnavailableError), _warning_if_faulty():
                    return self.backend(name)
        raise UnavailableError("no plugin offers a device for 'auto'; see `aliquot plugins`")

    @functools.cached_property
    def _ranked_backends(self) -> list[tuple[str, type[Backend]]]:
        """List the names and classes of the backends, with the highest priority first."""
        kinds = [
            (name, claim.offer)
            for name, claims in self._offers("device").items()
            for claim in claims
            if hasattr(claim.offer, "priority")
        ]
        return sorted(kinds, key=lambda named: -named[1].priority)

    def _offers(self, noun: str) -> dict[str, list[Claim]]:
        if noun not in self._claims:
            self._claims[noun] = self._hooks.offers(OFFERS[noun])
        return self._claims[noun]

    def _find(self, noun: str, name: str) -> Claim:
        """Return the one claim that has a name, or raise an error that says why none has."""
        offers = self._offers(noun)
        claims = offers[check_choice(noun, name, offers)]
        working = [claim for claim in claims if not claim.plugin.missing]
        if not working:
            raise UnavailableError(f"the {noun} {name!r} {claims[0].plugin.missing}")
        highest = max(claim.precedence for claim in working)
        winners = [claim for claim in working if claim.precedence == highest]
        if len(winners) > 1:
            rivals = " and ".join(
                f"{each.plugin.name!r} ({each.plugin.origin})" for each in winners
            )
            raise PluginError(
                f"the plugins {rivals} each claim the {noun} {name!r}; "
                "mark one's hook tryfirst, or name an installed one in ALIQUOT_DISABLED_PLUGINS"
            )
        return winners[0]

    def _make(self, noun: str, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        """Call the factory that is offered under a name, and blame its plugin for a failure."""
        claim = self._find(noun, name)
        try:
            return claim.offer(*arguments, **keywords)
        except AliquotError:
            raise
        except Exception as error:
            message = f"plugin {claim.plugin.name!r} could not make the {noun} {name!r}: {error!r}"
            raise PluginError(message) from error


@contextmanager
def _warning_if_faulty() -> Iterator[None]:
    try:
        yield
    except FaultyDeviceError as error:
        warnings.warn(f"{error}; the CPU is used in its place", AliquotWarning, stacklevel=2)


def _load_given(plugin: object) -> Plugin:
    name = str(getattr(plugin, "__name__", type(plugin).__name__))
    return Plugin.load(name, "given", lambda: plugin)


def _import_builtins() -> object:
    """The built-ins are loaded by name, as any plugin is, since they import the algorithms."""
    return importlib.import_module("aliquot._plugins.builtins")
