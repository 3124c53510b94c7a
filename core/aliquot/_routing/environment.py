"""The environment variables by which a process tells those that it starts to enable aliquot."""

import os
from collections.abc import Collection
from typing import NamedTuple

ENABLE = "ALIQUOT_ENABLE"
STRICT = "strict"
"""The value of `ENABLE` that makes it an error to leave a call alone."""

TARGETS = "_ALIQUOT_TARGETS"
"""A list of `host=plugin` to patch, which spares each worker a search of the installed packages."""
RECORD = "_ALIQUOT_RECORD"
"""The id of the process that owns the record of calls, a colon, and the file for its workers."""
SUMMARY = "_ALIQUOT_SUMMARY"
"""The id of the process that prints the summary as it ends."""

_EXPORTED = ENABLE, TARGETS, RECORD


class Target(NamedTuple):
    """The name of a host's module, and that of the plugin module that patches it."""

    host: str
    plugin: str


def enable_setting() -> str:
    """Return the value of `ENABLE` in lower case, or "" if it is not set."""
    return os.environ.get(ENABLE, "").strip().lower()


def installed_targets() -> list[Target]:
    """Return the entry points of the group `aliquot.hosts`, except those of disabled plugins."""
    from importlib.metadata import entry_points

    points = entry_points()
    plugins = points.select(group="aliquot")
    disabled_modules = {plugin.value for plugin in plugins if is_disabled(plugin.name)}
    targets = [Target(host.name, host.value) for host in points.select(group="aliquot.hosts")]
    return [target for target in targets if target.plugin not in disabled_modules]


def is_disabled(plugin: str) -> bool:
    """Return whether `ALIQUOT_DISABLED_PLUGINS` lists this name, among commas or spaces."""
    listed = os.environ.get("ALIQUOT_DISABLED_PLUGINS", "")
    return plugin in listed.replace(",", " ").split()


def inherited_targets() -> list[Target]:
    """Return the targets that the parent process has exported."""
    pairs = os.environ.get(TARGETS, "").split()
    targets = [Target(*pair.split("=")) for pair in pairs]
    if os.environ.get("ALIQUOT_DISABLED_PLUGINS"):  # it may have been set for this process alone
        return sorted(set(targets) & set(installed_targets()))
    return targets


def export(targets: Collection[Target], is_strict: bool, record: str) -> None:
    """Have the processes that start from now on patch these targets, and no others."""
    if not targets:
        for name in _EXPORTED:
            os.environ.pop(name, None)
        return
    os.environ[ENABLE] = STRICT if is_strict else "1"
    os.environ[TARGETS] = " ".join(sorted(f"{each.host}={each.plugin}" for each in targets))
    os.environ[RECORD] = record


def exported() -> dict[str, str]:
    """Return the variables that `export` has set."""
    return {name: os.environ[name] for name in _EXPORTED if name in os.environ}
