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
"""The hooks that register things by name."""


class Registry:
    """The built-ins, the installed plugins, and any `plugins` given here as modules or objects.

    Calls use `Registry.default()` unless they are passed a `registry=`. A registry never gains or
    loses a plugin, so a test or an application builds its own and patches nothing.

    `installed=False` leaves out installed plugins. So does naming them, separated by commas, in
    the environment variable `ALIQUOT_DISABLED_PLUGINS`.
    """

    def __init__(self, *plugins: object, installed: bool = True) -> None:
        # By name, as any plugin is loaded, since it imports the algorithms.
        builtin = functools.partial(importlib.import_module, "aliquot._plugins.builtins")
        self._plugins = [
            *(Plugin.load(_name_of(p), "given", functools.partial(_same, p)) for p in plugins),
            *(installed_plugins() if installed else ()),
            Plugin.load("builtin", BUILT_IN, builtin),
        ]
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
        backend = self._make("device", name, *([int(index)] if colon else []))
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
        for name, kind in self._ranked_backends if data is not None else ():
            if (index := kind.device_of(data)) is not None:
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
        offered = [(n, c.offer) for n, claims in self._offers("device").items() for c in claims]
        kinds = [(name, kind) for name, kind in offered if hasattr(kind, "priority")]
        return sorted(kinds, key=lambda each: -each[1].priority)

    def _offers(self, noun: str) -> dict[str, list[Claim]]:
        if noun not in self._claims:
            self._claims[noun] = self._hooks.offers(OFFERS[noun])
        return self._claims[noun]

    def _find(self, noun: str, name: str) -> Claim:
        offers = self._offers(noun)
        claims = offers[check_choice(noun, name, offers)]
        if not (working := [claim for claim in claims if not claim.plugin.missing]):
            raise UnavailableError(f"the {noun} {name!r} {claims[0].plugin.missing}")
        if len(working) == 1:
            return working[0]
        first = max(claim.precedence for claim in working)
        if len(working := [claim for claim in working if claim.precedence == first]) > 1:
            rivals = " and ".join(f"{plugin.name!r} ({plugin.origin})" for plugin, *_ in working)
            raise PluginError(
                f"the plugins {rivals} each claim the {noun} {name!r}; "
                "mark one's hook tryfirst, or name an installed one in ALIQUOT_DISABLED_PLUGINS"
            )
        return working[0]

    def _make(self, noun: str, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        plugin, factory, _ = self._find(noun, name)
        try:
            return factory(*arguments, **keywords)
        except AliquotError:
            raise
        except Exception as error:
            message = f"plugin {plugin.name!r} could not make the {noun} {name!r}: {error!r}"
            raise PluginError(message) from error


@contextmanager
def _warning_if_faulty() -> Iterator[None]:
    try:
        yield
    except FaultyDeviceError as error:
        warnings.warn(f"{error}; the CPU is used in its place", AliquotWarning, stacklevel=2)


def _same(value: object) -> object:
    return value


def _name_of(plugin: object) -> str:
    return str(getattr(plugin, "__name__", type(plugin).__name__))
