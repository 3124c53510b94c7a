"""The environment variables by which a process tells those that it starts to enable aliquot."""

import os
from collections.abc import Collection
from typing import NamedTuple

ENABLE = "ALIQUOT_ENABLE"
STRICT = "strict"
"""The value of `ENABLE` that makes it an error to leave a call alone."""

TARGETS = "_ALIQUOT_TARGETS"
"""What to patch. It spares each worker a search of the installed packages."""
RECORD = "_ALIQUOT_RECORD"
"""The id of the process that owns the record of calls, a colon, and the file for its workers."""
SUMMARY = "_ALIQUOT_SUMMARY"
"""The id of the process that prints the summary as it ends."""

_EXPORTED = ENABLE, TARGETS, RECORD


class Target(NamedTuple):
    """The modules of a host, and of the plugin that patches it."""

    host: str
    plugin: str


def installed_targets() -> list[Target]:
    """Return what the entry points in the group `aliquot.hosts` name, but for disabled plugins."""
    from importlib.metadata import entry_points

    points = entry_points()
    disabled = {each.value for each in points.select(group="aliquot") if is_disabled(each.name)}
    hosts = points.select(group="aliquot.hosts")
    return [Target(each.name, each.value) for each in hosts if each.value not in disabled]


def is_disabled(plugin: str) -> bool:
    return plugin in os.environ.get("ALIQUOT_DISABLED_PLUGINS", "").replace(",", " ").split()


def inherited_targets() -> list[Target]:
    targets = [Target(*each.split("=")) for each in os.environ.get(TARGETS, "").split()]
    if os.environ.get("ALIQUOT_DISABLED_PLUGINS"):  # the parent may not have had it
        return sorted({*targets} & {*installed_targets()})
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
    return {name: os.environ[name] for name in _EXPORTED if name in os.environ}
