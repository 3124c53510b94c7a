"""Importing and checking plugins. One that is broken is reported, and the rest go on."""

import importlib.util
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import pluggy

from aliquot import hookspecs
from aliquot._errors import AliquotWarning
from aliquot._routing.environment import is_disabled

BUILT_IN = "aliquot"
"""The core's own plugin has this as its origin."""


class Implementation(NamedTuple):
    """One function of a plugin that is marked as a hook."""

    hook: str
    found: pluggy.HookImpl
    """What pluggy found: the function, the names of its arguments, and its options."""

    @property
    def is_wrapper(self) -> bool:
        return self.found.wrapper or self.found.hookwrapper


@dataclass(eq=False)
class Plugin:
    """A plugin's hook implementations, and whatever keeps it from working."""

    name: str
    origin: str
    implementations: list[Implementation] = field(default_factory=list)
    missing: str | None = None
    """A message that names the modules which the plugin lacks, and how to install them."""
    faults: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, name: str, origin: str, loader: Callable[[], object]) -> "Plugin":
        """Import and check a plugin. One that fails comes back with a fault and no hooks."""
        plugin = cls(name, origin)
        # Each plugin is checked in a manager of its own, since pluggy keeps whatever a failed
        # registration had added so far.
        manager = new_manager()
        try:
            manager.register(loader(), name)
            plugin.implementations = _checked_implementations(manager)
        except Exception as error:
            plugin.report("could not be loaded", error)
            return plugin
        if not plugin.implementations:
            plugin.report("does nothing", LookupError("no function is marked aliquot.hookimpl"))
        try:
            requirements = ChainMap(*manager.hook.aliquot_requires())
            plugin.missing = _describe_missing(requirements)
        except Exception as error:
            plugin.report("failed in aliquot_requires", error)
        return plugin

    def report(self, what: str, error: Exception) -> None:
        """Warn of a fault, and keep it for `aliquot plugins`."""
        one_line = " ".join(str(error).split())
        fault = f"{what}: {type(error).__name__}: {one_line}"
        self.faults.append(fault)
        warnings.warn(f"plugin {self.name!r} {fault}", AliquotWarning, stacklevel=2)


def installed_plugins() -> Iterator[Plugin]:
    """Load the plugins that entry points name, in the order of their names."""
    from importlib.metadata import entry_points  # It is slow to import.

    for point in sorted(entry_points(group="aliquot"), key=lambda point: point.name):
        if not is_disabled(point.name):
            package = f"{point.dist.name} {point.dist.version}, " if point.dist else ""
            yield Plugin.load(point.name, package + point.value, point.load)


def new_manager() -> pluggy.PluginManager:
    """Return a manager that knows aliquot's hooks and has no plugins yet."""
    manager = pluggy.PluginManager("aliquot")
    manager.add_hookspecs(hookspecs)
    return manager


def _checked_implementations(manager: pluggy.PluginManager) -> list[Implementation]:
    manager.check_pending()
    implementations = [
        Implementation(hook, found)
        for hook, caller in vars(manager.hook).items()
        for found in caller.get_hookimpls()
    ]
    if any(each.hook == "aliquot_requires" and each.is_wrapper for each in implementations):
        raise TypeError("aliquot_requires cannot have a wrapper")
    return implementations


def _describe_missing(requirements: Mapping[str, str]) -> str | None:
    messages = [
        f"needs the module {module!r}; install it with: {command}"
        for module, command in requirements.items()
        if importlib.util.find_spec(module.partition(".")[0]) is None
    ]
    return "; ".join(messages) or None
