"""Importing and checking plugins. One that is broken is reported, and the rest go on."""

import importlib.util
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import pluggy

from aliquot import hookspecs
from aliquot._errors import AliquotWarning
from aliquot._routing.environment import is_disabled

BUILT_IN = "aliquot"
"""The origin of the core's own plugin."""


@dataclass(eq=False)
class Plugin:
    """A plugin's hook implementations, and whatever keeps it from working."""

    name: str
    origin: str
    hooks: list[tuple[str, pluggy.HookImpl]] = field(default_factory=list)
    missing: str | None = None
    """The modules that it needs and lacks, and how to install them."""
    faults: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, name: str, origin: str, loader: Callable[[], object]) -> "Plugin":
        """Import and check a plugin. One that fails comes back with a fault and no hooks."""
        # A manager of its own, since pluggy keeps what a failed registration had added so far.
        plugin, manager = cls(name, origin), new_manager()
        try:
            manager.register(loader(), name)
            manager.check_pending()
            if any(map(is_wrapper, manager.hook.aliquot_requires.get_hookimpls())):
                raise TypeError("aliquot_requires cannot have a wrapper")
        except Exception as error:
            plugin.report("could not be loaded", error)
            return plugin
        callers = vars(manager.hook).items()
        plugin.hooks = [(hook, found) for hook, each in callers for found in each.get_hookimpls()]
        if not plugin.hooks:
            plugin.report("does nothing", LookupError("no function is marked aliquot.hookimpl"))
        try:
            plugin.missing = _find_missing(dict(ChainMap(*manager.hook.aliquot_requires())))
        except Exception as error:
            plugin.report("failed in aliquot_requires", error)
        return plugin

    def report(self, what: str, error: Exception) -> None:
        self.faults.append(f"{what}: {type(error).__name__}: {' '.join(str(error).split())}")
        warnings.warn(f"plugin {self.name!r} {self.faults[-1]}", AliquotWarning, stacklevel=2)


def installed_plugins() -> Iterator[Plugin]:
    from importlib.metadata import entry_points  # slow to import

    for point in sorted(entry_points(group="aliquot"), key=lambda point: point.name):
        if not is_disabled(point.name):
            package = f"{point.dist.name} {point.dist.version}, " if point.dist else ""
            yield Plugin.load(point.name, package + point.value, point.load)


def new_manager() -> pluggy.PluginManager:
    (manager := pluggy.PluginManager("aliquot")).add_hookspecs(hookspecs)
    return manager


def is_wrapper(found: pluggy.HookImpl) -> bool:
    return found.wrapper or found.hookwrapper


def _find_missing(requires: dict[str, str]) -> str | None:
    lacks = [
        f"needs the module {module!r}; install it with: {command}"
        for module, command in requires.items()
        if importlib.util.find_spec(module.partition(".")[0]) is None
    ]
    return "; ".join(lacks) or None
