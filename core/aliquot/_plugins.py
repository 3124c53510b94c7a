"""Loading one plugin and calling its hooks, so that its faults stay its own."""

import importlib.util
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pluggy

from aliquot import hookspecs
from aliquot._errors import AliquotError, AliquotWarning

BUILT_IN = "aliquot"
"""The origin of the core's own plugin."""

Answer = TypeVar("Answer")


@dataclass
class Plugin:
    """A plugin's hook implementations, and whatever keeps it from working."""

    name: str
    origin: str
    hooks: dict[str, pluggy.HookImpl] = field(default_factory=dict)
    missing: str | None = None
    """The modules that it needs and lacks, and how to install them."""
    faults: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, name: str, origin: str, loader: Callable[[], object]) -> "Plugin":
        """Import and check a plugin. One that fails comes back with a fault and no hooks."""
        plugin = cls(name, origin)
        # A manager of its own, since pluggy keeps what a failed registration had added so far.
        manager = pluggy.PluginManager("aliquot")
        manager.add_hookspecs(hookspecs)
        try:
            manager.register(loader(), name)
            manager.check_pending()
        except Exception as error:
            plugin._report("could not be loaded", error)
            return plugin
        for hook, caller in vars(manager.hook).items():
            plugin.hooks.update((hook, found) for found in caller.get_hookimpls())
        if not plugin.hooks:
            plugin._report("does nothing", LookupError("no function is marked aliquot.hookimpl"))
        plugin.missing = plugin.ask("aliquot_requires", _find_missing)
        return plugin

    def ask(self, hook: str, read: Callable[[Any], Answer], **arguments: Any) -> Answer | None:
        """Call a hook, and `read` its answer. If either fails, report that and give `None`.

        A hook that fails is dropped, unless its answer depends on the data that it is asked about.
        """
        if (found := self.hooks.get(hook)) is None:
            return None
        try:
            answer = found.function(*(arguments[name] for name in found.argnames))
            return None if answer is None else read(answer)
        except Exception as error:
            if hook != "aliquot_open_source":
                self.hooks.pop(hook, None)
            elif isinstance(error, AliquotError) or self.origin == BUILT_IN:
                raise  # the fault lies with this data, or with the user's code that makes it
            self._report(f"failed in {hook}", error)
            return None

    def _report(self, what: str, error: Exception) -> None:
        self.faults.append(f"{what}: {type(error).__name__}: {' '.join(str(error).split())}")
        warnings.warn(f"plugin {self.name!r} {self.faults[-1]}", AliquotWarning, stacklevel=2)


def _find_missing(requires: dict[str, str]) -> str | None:
    lacks = [
        f"needs the module {module!r}; install it with: {command}"
        for module, command in requires.items()
        if importlib.util.find_spec(module.partition(".")[0]) is None
    ]
    return "; ".join(lacks) or None
