"""The entry point. It imports no host."""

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
    from aliquot_lance._commands import evaluate, index

    return [index, evaluate]
