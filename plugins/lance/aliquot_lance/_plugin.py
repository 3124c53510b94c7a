"""The hooks through which the core reaches this plugin. Importing this does not import Lance."""

import os
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import aliquot
from aliquot_lance import _INSTALL

if TYPE_CHECKING:
    import click


@aliquot.hookimpl
def aliquot_requires() -> dict[str, str]:
    return {"lance": _INSTALL}


@aliquot.hookimpl
def aliquot_commands() -> "list[click.Command]":
    from aliquot_lance._commands import evaluate, index, tune

    return [index, evaluate, tune]


@aliquot.hookimpl
def aliquot_open_source(data: object) -> aliquot.sources.Source | None:
    if not _is_lance_table(data):
        return None
    from aliquot_lance._tables.column import open_dataset
    from aliquot_lance._tables.source import LanceSource

    return LanceSource(open_dataset(data, None))


@aliquot.hookimpl
def aliquot_enable(host: ModuleType, patches: aliquot.hosts.Patches) -> None:
    from aliquot_lance._routing.patch import patch_lance, patch_lancedb

    if host.__name__ == "lance":
        patch_lance(patches)
    else:
        patch_lancedb(patches)


def _is_lance_table(data: object) -> bool:
    """Return whether `data` is a Lance dataset, the path of one, or a LanceDB table."""
    if isinstance(data, str | os.PathLike):
        has_lance_suffix = os.fspath(data).rstrip("/").endswith(".lance")
        return has_lance_suffix or Path(data, "_versions").is_dir()
    return hasattr(type(data), "to_lance") or hasattr(type(data), "lance_schema")
